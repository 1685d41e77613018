"""Tokens and dollars. Where a server reported no usage, they are counted from lengths."""

from collections.abc import Iterable

from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.endpoint import Price
from pytest_eai.records.probes import Probed
from pytest_eai.records.run import Measurement, Run
from pytest_eai.records.summary import Spend
from pytest_eai.records.values import CHARS_PER_TOKEN


def tokens_of(result: AttemptResult) -> tuple[int, int]:
    """Input and output tokens at the endpoint."""
    evidence = result.evidence
    return (
        _counted(evidence.input_tokens, evidence.input_chars),
        _counted(evidence.output_tokens, evidence.output_chars),
    )


def spend_of(
    results: Iterable[AttemptResult], price: Price | None, probed: Probed | None = None
) -> Spend:
    parts = [part for part in (probed.drift, probed.probes, probed.tests) if part] if probed else []
    sent = sum(part.input_tokens for part in parts)
    received = sum(part.output_tokens for part in parts)
    cancelled = probed.cancelled_tokens if probed else (0, 0)
    sent, received, estimated = sent + cancelled[0], received + cancelled[1], any(cancelled)
    for result in results:
        input_tokens, output_tokens = tokens_of(result)
        sent += input_tokens
        received += output_tokens
        unreported = None in (result.evidence.input_tokens, result.evidence.output_tokens)
        estimated |= unreported and input_tokens + output_tokens > 0
    return Spend(sent, received, price.of(sent, received) if price else None, estimated)


def whole_spend_of(side: Measurement) -> Spend:
    """Adds the requests that left no result, such as negotiation's and those that were retried.
    A sitting that was killed has stored its results, and not its meter."""
    kept, (read, written) = spend_of(side.results, None, side.probed), side.metered_tokens
    read, written = max(read, kept.input_tokens), max(written, kept.output_tokens)
    return Spend(
        read, written, side.price.of(read, written) if side.price else None, kept.estimated
    )


def judge_spend_of(run: Run) -> Spend | None:
    """None if no eval is judged."""
    if not any(info.judged for info in run.suite.evals):
        return None
    results, price = [result for side in run.live for result in side.results], run.judge_price
    sent = sum(result.judge_input_tokens for result in results)
    received = sum(result.judge_output_tokens for result in results)
    return Spend(sent, received, price.of(sent, received) if price else None)


def _counted(tokens: int | None, chars: int) -> int:
    return chars // CHARS_PER_TOKEN if tokens is None else tokens
