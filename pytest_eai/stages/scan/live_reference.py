"""Asks a live reference the requests that an endpoint missed, until it is clear who fails them.

The reference is production. So it gets a capped number of them, and none that broke the endpoint.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_eai.records.reply import Exchange
from pytest_eai.stages.scan import rates
from pytest_eai.stages.scan.asking import Case, Outcome
from pytest_eai.stages.scan.blame import is_stray
from pytest_eai.stages.scan.follow_up import FollowUp, Found, cost
from pytest_eai.stages.scan.misses import Miss, Strength
from pytest_eai.stages.scan.rates import ALPHA, excess_p_value
from pytest_eai.stages.scan.scope import ABOUT_AS_LONG

LIKE_RATE = 0.8  # of the endpoint's
MOST_TRIES = 400  # that a reference is sent for one endpoint, beyond its own scan
_FIRST_TRIES = 4
_ROUNDS = (4, 4, 8, 16)  # of tries on each side
_MOST_DOUBTED = 12
_MOST_RETESTED = 6  # kinds of miss
_RETESTS = (3, 5, 8, 16, 32, 64, 64, 64, 96)  # tries that are sent at once
_RETESTS_AT_LOAD = (32, 64, 96, 96, 96)
_DECISIVE = 12  # misses, against none at the reference
_SEVERAL = 3
_FAIR_TRIAL = 16  # tries
_HARDLY_EVER = 0.01
_OFTEN = 0.15


class LiveReference:
    """A reference's scan, as one endpoint's may use it."""

    def __init__(self, own: FollowUp, endpoint: FollowUp) -> None:
        self._own = own
        self.api = own.asker.client.endpoint.api
        self.first, self.missed = own.first, own.missed
        # Nothing tells which request it was that an endpoint never recovered from.
        is_down = endpoint.has_broken_down or endpoint.asker.client.was_stopped
        self._left = 0 if is_down else MOST_TRIES
        self._harmful = endpoint.harmful

    async def attempts(self, cases: Iterable[Case]) -> list[Outcome]:
        allowed = [case for case in cases if repr(case) not in self._harmful][: self._left]
        self._left -= len(allowed)
        return await self._own.attempts(allowed)


async def ask_reference(found: Found, endpoint: FollowUp, reference: LiveReference) -> None:
    """Notes whether the reference has a steady finding too, if its replies tell. Where only the
    endpoint fails a request, that becomes the finding's first example."""
    if found.repeatable and found.basis != "unsupported" and not found.outcomes[0].case.shows_once:
        found.shared, found.at_reference = await _is_shared(found, endpoint, reference)


async def takes(found: Found, endpoint: FollowUp, reference: LiveReference) -> bool:
    """Says whether the reference, on the same API, answers the smallest request that is refused."""
    if endpoint.asker.client.endpoint.api != reference.api:
        return False
    case = found.outcomes[0].case
    # A reference is asked without what it lacks, and need not be pressed to stream if it does.
    return any(
        each.case == case.shaped(insisted="") and (reply.streamed or "insisted" not in case.shape)
        for each in await reference.attempts([case])
        if (reply := each.exchange.reply)
    )


async def _is_shared(
    found: Found, endpoint: FollowUp, reference: LiveReference
) -> tuple[bool | None, Exchange | None]:
    miss, case = found.miss, found.outcomes[0].case
    asked, tries = 1, await reference.attempts([case])
    if not (miss.certain and (miss.tokens or case.length or _sorted_out(tries, miss)[0])):
        asked, tries = _FIRST_TRIES, tries + await reference.attempts([case] * (_FIRST_TRIES - 1))
    failing, right = _sorted_out(tries, miss)
    if not failing and 2 * len(right) < asked:
        return None, None
    if not failing and not any(each.miss.key == miss.key for each in reference.missed):
        return False, right[0].exchange
    doubted = [(found.outcomes[0], right[0])] if right else []
    if failing:
        doubted = await _failed_here_only(found, endpoint, reference) + doubted
    cases = [own.case for own, _ in doubted]
    is_worse = bool(cases) and await _fails_more(cases, miss, endpoint, reference)
    if is_worse:
        found.outcomes.insert(0, doubted[0][0])
        return False, doubted[0][1].exchange
    return None if is_worse is None else True, failing[0].exchange if failing else None


async def retest(endpoint: FollowUp, reference: LiveReference) -> list[Found]:
    """Finds faults among the misses that could be the model's own, were there no reference."""
    # An excused finding speaks only for the value that the reference was asked.
    unasked = [
        e for f in endpoint.found if f.shared for e in f.explains if e.miss.key != f.miss.key
    ]
    groups = defaultdict(list)
    for each in (*endpoint.unexplained, *unasked):
        if _is_contested(miss := each.miss, each.case):
            is_narrow = miss.suspected or each in unasked
            is_plain = miss.is_counted or (miss.anywhere and not miss.rare)
            groups[miss.key if is_narrow else miss.sign, is_plain].append(each)
    contests = (_Contest(group, endpoint, reference) for group in groups.values())
    doubtful = sorted((each for each in contests if each.is_doubtful), key=lambda c: c.p_value)
    decided = await asyncio.gather(*(each.decide() for each in doubtful[:_MOST_RETESTED]))
    if any(decided):
        return list(filter(None, decided))
    # Noise shows in many ways, of which each may be too rare to be decided.
    there = {repr(each.case) for each in reference.missed}
    left = [each for each in endpoint.unexplained if repr(each.case) not in there]
    left = [each for each in left if _is_contested(each.miss, each.case)]
    if len({each.miss.sign for each in left}) < 2:
        return []
    pooled = _PooledContest(left, endpoint, reference)
    return list(filter(None, [await pooled.decide()])) if pooled.is_doubtful else []


def _is_contested(miss: Miss, case: Case) -> bool:
    return case.is_cheap and not (miss.tokens or miss.tolerated or miss.code == "errors")


class _Contest:
    """One kind of miss, counted on both sides over the same requests."""

    def __init__(self, missed: list[Outcome], endpoint: FollowUp, reference: LiveReference) -> None:
        self._endpoint, self._reference = endpoint, reference
        self._found = found = rates.gathered(missed)
        self._keys = {each.miss.key for each in missed}
        self._known = {each.miss.key for each in endpoint.explained} - self._keys
        self._exposed = rates.exposed(found, endpoint.first)
        there = rates.exposed(found, reference.first)
        replies = {id(each.exchange) for each in missed}
        shown = sum(self._shows(each) for each in endpoint.first if id(each.exchange) in replies)
        self._ours = [shown, max(len(replies), len(self._exposed))]
        self._theirs = [sum(map(self._shows, there)), len(there)]
        # Such a miss is worth more tries than one that is just like the model's other slips.
        is_exact = sum(bool(each.counted) for each in there) < _HARDLY_EVER * len(there)
        miss = found.miss
        self._stands_out = is_exact or miss.sign == "loop" or is_stray(miss.sign, miss.strength)

    def _shows(self, outcome: Outcome) -> bool:
        miss = self._found.miss
        keys = {each.key for each in outcome.misses if each.sign == miss.sign}
        if miss.suspected:  # a reply that quotes no code says nothing of any one part
            return bool(keys & self._keys) and all(
                m.strength > Strength.SLIP for m in outcome.misses
            )
        return bool(keys - self._known)

    @property
    def p_value(self) -> float:
        return excess_p_value(self._ours[0], self._ours[1], self._theirs[0], self._theirs[1])

    @property
    def is_doubtful(self) -> bool:
        miss, (ours, _), (theirs, tries) = self._found.miss, self._ours, self._theirs
        is_slip = miss.strength == Strength.SLIP and not self._stands_out
        fewest = _SEVERAL if miss.suspected else 2 if is_slip else 1
        return bool(tries) and ours >= fewest + 2 * theirs

    async def decide(self) -> Found | None:
        found, (first, exposed) = self._found, self._ours
        cases = itertools.cycle(each.case for each in found.outcomes)
        # The first round ran at full load, and several misses in it may have needed that.
        are_several = first >= (2 if self._stands_out else _SEVERAL)
        batches = _RETESTS_AT_LOAD if are_several and not self._theirs[0] else _RETESTS
        left, weight = sum(batches), min(10 if first >= _SEVERAL else 2, exposed)
        unsent: list[Case] = []
        for count in batches:
            batch = list(itertools.islice(cases, count))
            self._add(self._ours, await self._endpoint.attempts(batch))
            left, unsent = left - count, [*unsent, *batch]
            misses, tries = self._ours[0] - first, self._ours[1] - exposed
            rate = (misses + weight * first / exposed) / (tries + weight)
            is_early = self._stands_out and tries < max(_FAIR_TRIAL, 2 * batches[0])
            if self._ours[0] + rate * left < _DECISIVE + 3 * self._theirs[0] and not is_early:
                return None  # it is too rare to be decided
            if first < _SEVERAL and rate < _OFTEN and not self._stands_out:
                return None  # a fault that hit so few requests would hit those often
            if misses < 2:
                continue
            theirs, unsent = await self._reference.attempts(unsent), []
            self._add(self._theirs, theirs)
            if not theirs or self._ours[0] < 2 * self._theirs[0]:
                return None
            if self.p_value < ALPHA:
                return self._finding(next((e for e in theirs if not self._shows(e)), theirs[0]))
        return None

    def _add(self, counts: list[int], tries: Sequence[Outcome]) -> None:
        counts[0] += sum(map(self._shows, tries))
        counts[1] += len(tries)

    def _finding(self, right: Outcome) -> Found:
        found, (misses, tries) = self._found, self._theirs
        found.misses, found.tries = self._ours
        found.miss = replace(found.miss, may_be_sound=False)
        found.tried = f"At the reference it happened in {misses} of {tries} tries."
        found.shared, found.at_reference = False, right.exchange
        rates.find_triggers(found, self._exposed)
        self._endpoint.explained.update(found.explains)
        return found


class _PooledContest(_Contest):
    """Every kind of miss together, on the requests that only one side missed at first."""

    def __init__(self, missed: list[Outcome], endpoint: FollowUp, reference: LiveReference) -> None:
        super().__init__(missed, endpoint, reference)
        here = {repr(each.case) for each in endpoint.missed}
        there = {id(each.exchange) for each in reference.missed if repr(each.case) not in here}
        miss = self._found.miss
        what = f"replies go wrong in several ways. In one, {miss.what}"
        self._found.miss = replace(miss, what=what)
        self._exposed = endpoint.first
        self._ours = [len(self._found.outcomes), len(endpoint.first)]
        self._theirs = [len(there), len(reference.first)]

    def _shows(self, outcome: Outcome) -> bool:
        new = (miss for miss in outcome.misses if miss.key not in self._known)
        return any(_is_contested(miss, outcome.case) for miss in new)


def _sorted_out(outcomes: Sequence[Outcome], miss: Miss) -> tuple[list[Outcome], list[Outcome]]:
    """Picks the tries that have a miss, and those that are free of it or have it far later."""
    failing, right = [], []
    for each in outcomes:
        shown = each.showing(miss)
        is_later = shown and miss.tokens and (shown.tokens or 0) > ABOUT_AS_LONG * miss.tokens
        if is_later or each.rules_out(miss):
            right.append(each)
        elif shown:
            failing.append(each)
    return failing, right


async def _failed_here_only(
    found: Found, endpoint: FollowUp, reference: LiveReference
) -> list[tuple[Outcome, Outcome]]:
    """Finds the requests that a finding explains and that the reference gets right, twice. Each
    comes with the two sides' outcomes. A wider fault has the same smallest request as these."""
    miss, right = found.miss, {repr(e.case) for e in _sorted_out(reference.first, found.miss)[1]}
    doubted = [each for each in sorted(found.explains, key=cost) if repr(each.case) in right]

    async def asked_again(case: Case) -> list[tuple[Outcome, Outcome]]:
        ours, theirs = await asyncio.gather(endpoint.attempts([case]), reference.attempts([case]))
        return list(zip(_sorted_out(ours, miss)[0], _sorted_out(theirs, miss)[1], strict=False))

    again = (asked_again(each.case.focused_on(miss)) for each in doubted[:_MOST_DOUBTED])
    return [pair for pairs in await asyncio.gather(*again) for pair in pairs]


async def _fails_more(
    cases: Sequence[Case], miss: Miss, endpoint: FollowUp, reference: LiveReference
) -> bool | None:
    """Says whether the endpoint fails some cases clearly more often, or gives None if too few
    replies tell. Both sides are asked afresh, since the cases were chosen for failing at one."""
    turns, ours, theirs = itertools.cycle(cases), [], []
    for count in _ROUNDS:
        batch = list(itertools.islice(turns, count))
        more = await asyncio.gather(endpoint.attempts(batch), reference.attempts(batch))
        ours += more[0]
        theirs += more[1]
        misses, hits = map(len, _sorted_out(ours, miss))
        other_misses, other_hits = map(len, _sorted_out(theirs, miss))
        tries, other_tries = misses + hits, other_misses + other_hits
        if miss.certain and miss.tokens and misses == other_hits == len(ours):
            return True  # a limit on length is costly to show, and has no luck in it
        if excess_p_value(misses, tries, other_misses, other_tries) < ALPHA:
            return True
        if len(ours) > count and other_misses * tries >= LIKE_RATE * misses * other_tries:
            break
    return False if min(tries, other_tries) >= _FIRST_TRIES else None
