"""How fast an endpoint was, and what a task cost there. Neither ever gates."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median, quantiles

from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.probes import ProbeSet
from pytest_eai.records.run import Measurement
from pytest_eai.records.summary import Speed, Spread
from pytest_eai.scoring.eval_results import GRADED
from pytest_eai.scoring.spend import tokens_of


def speed_of(measurement: Measurement) -> Speed:
    """Of its attempts. Only where there are none, of the scan's requests, which are smaller."""
    timed: list[AttemptResult | ProbeSet] = [r for r in measurement.results if r.evidence.requests]
    timed = timed or list(filter(None, [measurement.probes]))
    return Speed(
        _spread([value for each in timed for value in each.first_token_seconds]),
        _spread([value for each in timed for value in each.tokens_per_second]),
    )


def dollars_per_task(measurement: Measurement) -> float | None:
    by_task = defaultdict(list)
    if price := measurement.price:
        for result in (each for each in measurement.results if each.outcome in GRADED):
            by_task[result.key[1:3]].append(price.of(*tokens_of(result)))
    return fmean(map(fmean, by_task.values())) if by_task else None


def _spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    highest = quantiles(values, n=20, method="inclusive")[-1] if values[1:] else values[0]
    return Spread(median(values), highest, len(values))
