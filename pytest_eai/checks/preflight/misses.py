"""Asks until a miss can be told from bad luck, and from the model's own weakness."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from pytest_eai.checks.client import NoReply, ProbeClient, Question
from pytest_eai.records.probes import Status
from pytest_eai.records.reply import Exchange, Failure, Reply
from pytest_eai.records.values import JsonObject

TRIES = 4


class Weight(IntEnum):
    HABIT = 0  # sound models do it too: it fails only against a reference that does not
    SLIP = 1  # a wrong answer: it fails if every try has one
    SIGN = 2  # mostly the server's doing: it fails if seen twice
    PROOF = 3  # only the server can do it: it fails at once


# One miss as heavy as the endpoint's, in this many tries at the reference, is an excuse.
_REFERENCE_TRIES = {Weight.HABIT: TRIES, Weight.SLIP: TRIES, Weight.SIGN: 8, Weight.PROOF: 1}


@dataclass(frozen=True)
class Miss:
    weight: Weight
    what: str
    remedy: str = ""


@dataclass(frozen=True)
class ProbeFinding:
    status: Status
    detail: str
    request: JsonObject | None = None  # shows the failure


@dataclass(frozen=True)
class Trial:
    question: Question
    inspect: Callable[[Reply], Miss | None]

    def miss_in(self, exchange: Exchange) -> Miss | None:
        if exchange.failure:
            return _refusal(exchange.failure)
        assert exchange.reply is not None
        return self.inspect(exchange.reply)


@dataclass(frozen=True)
class Tried:
    trial: Trial
    exchange: Exchange  # the one that decided
    miss: Miss | None = None
    misses: int = 0
    tries: int = 1


async def attempt(client: ProbeClient, trial: Trial, first: Exchange | None = None) -> Tried:
    """`first` is a reply to the trial's question that is already at hand."""
    missed: list[tuple[Miss, Exchange]] = []
    passed: Exchange | None = None
    for tries in range(1, TRIES + 1):
        exchange = first if first and tries == 1 else await client.ask(trial.question)
        if miss := trial.miss_in(exchange):
            missed.append((miss, exchange))
        else:
            passed = exchange
        signs = sum(earlier.weight >= Weight.SIGN for earlier, _ in missed)
        if miss and (miss.weight == Weight.PROOF or signs > 1):
            return Tried(trial, exchange, miss, len(missed), tries)
        if passed and not signs:
            break
    if passed:
        return Tried(trial, passed, None, len(missed), tries)
    # The lightest miss speaks for them all: a heavier one has not been seen twice.
    miss, exchange = min(missed, key=lambda pair: pair[0].weight)
    return Tried(trial, exchange, miss, len(missed), tries)


async def weigh(tried: Tried, reference: ProbeClient | None, passing: str) -> ProbeFinding:
    """Sends a failed question to the reference, to see whose fault it is."""
    miss = tried.miss
    if miss is None:
        luck = f" ({tried.misses} of {tried.tries} tries missed)" if tried.misses else ""
        return ProbeFinding("passed", passing + luck)
    what = miss.what + (f" ({tried.misses} of {tried.tries} tries)" if tried.tries > 1 else "")
    shared = await _misses_too(reference, tried.trial, miss.weight) if reference else None
    if shared:
        return ProbeFinding("excused", f"{what}. The reference misses this too")
    if shared is None and miss.weight == Weight.HABIT:
        return ProbeFinding(
            "skipped", f"{what}. Some models do that: only a live reference can tell"
        )
    if shared is not None:
        what += "; the reference gets it right"
    elif miss.weight == Weight.SLIP:
        what += "; this may be the model's own weakness"
    return ProbeFinding(
        "failed", ". ".join(filter(None, (what, miss.remedy))), tried.exchange.request
    )


async def _misses_too(reference: ProbeClient, trial: Trial, weight: Weight) -> bool | None:
    """None if the reference gave no reply."""
    least = weight if weight >= Weight.SIGN else Weight.HABIT
    try:
        for _ in range(_REFERENCE_TRIES[weight]):
            miss = trial.miss_in(await reference.ask(trial.question))
            if miss and miss.weight >= least:
                return True
    except NoReply:
        return None
    return False


def _refusal(failure: Failure) -> Miss:
    what = str(failure).rstrip(".")
    if failure.cause == "context-limit":
        return Miss(Weight.PROOF, what, "Raise the server's context length")
    # These two depend on what the model happened to write.
    chance = failure.cause in ("tool-arguments", "filtered")
    return Miss(Weight.SIGN if chance else Weight.PROOF, what)
