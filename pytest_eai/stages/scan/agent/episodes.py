"""Gathers an agent run's misses by where they begin, and asks those turns again on both sides.

A long turn can be asked again only once or twice within the run's tokens. So the turns after it
count as its tries, and nothing is shrunk.
"""

import asyncio
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_eai.records import false_alarms
from pytest_eai.records.probes import AgentTurn
from pytest_eai.records.words import commonest
from pytest_eai.stages.scan.agent.run import LONG_TURN, AgentRun
from pytest_eai.stages.scan.agent.turn import (
    COLLAPSED,
    SLIP,
    Turn,
    group_of,
    miss_of,
    record_of,
    turn_of,
)
from pytest_eai.stages.scan.asking import Outcome
from pytest_eai.stages.scan.rates import excess_p_value
from pytest_eai.stages.scan.scope import ABOUT_AS_LONG

STEADY = 3  # misses

_ALPHA = false_alarms.SCAN / 10
# For turns so long that only a few tries can be paid for, all of which must miss. Such counts are
# coarse: a model that slips there half of the time, the worst case, meets this in 0.5% of runs.
_ALPHA_OF_FEW = 0.02
_ROUNDS = (1, 1, 2, 4)  # of tries on the same prefix, and as many on a fresh one


@dataclass
class Episode:
    """The turns in which one kind of miss gathers, and its further tries."""

    group: str
    turns: list[Outcome]
    kind: str = ""  # of step, if it keeps to one
    warm: list[Outcome] = field(default_factory=list)
    fresh: list[Outcome] = field(default_factory=list)
    alone: list[Outcome] = field(default_factory=list)
    theirs: list[Outcome] = field(default_factory=list)  # at a live reference

    def __post_init__(self) -> None:
        self.turns = list(filter(self._tells, self.turns))

    def hits(self, tries: Sequence[Outcome]) -> list[Outcome]:
        return [each for each in tries if _is_hit(each, self.group)]

    def count(self, tries: Sequence[Outcome]) -> tuple[int, int]:
        return len(self.hits(tries)), len(tries)

    @property
    def is_stray(self) -> bool:
        """Says whether it is of one sign that any reply is read for, and no mere slip."""
        return self.group != SLIP and miss_of(self.first).anywhere

    @property
    def first(self) -> Outcome:
        return self.hits(self.turns)[0]

    @property
    def turn(self) -> Turn:
        return turn_of(self.first)

    @property
    def shown(self) -> Outcome:
        """Picks the first try with its usual sign."""
        hits = self.hits([*self.turns, *self.warm])
        sign = commonest(miss_of(each).sign for each in hits)
        return next(each for each in hits if miss_of(each).sign == sign)

    @property
    def tries(self) -> list[Outcome]:
        """Lists the tries under the conditions that it needs."""
        others = (each for each in (self.fresh, self.alone) if not self.is_gone_in(each))
        return [*self.turns, *self.warm, *(one for each in others for one in each)]

    @property
    def turned(self) -> Turn | None:
        """Gives a plain turn that it hits, and that was answered rightly before."""
        turns = map(turn_of, self.hits(self.turns))
        return next((each for each in turns if each.part == "warm" and not each.step.kinds), None)

    @property
    def is_repeated(self) -> bool:
        """Says whether it has come often enough to be no accident. Where the run's tokens paid for
        no more tries, two long turns of two are all that can be had."""
        hits, tries = self.count(self.tries)
        is_all = self.turn.length > LONG_TURN and not self.warm and hits == tries
        return hits >= STEADY - is_all

    @property
    def recurs(self) -> bool:
        """Says whether it comes again where it began, and not at the reference. The later turns do
        not show that: a model that has once fallen into a habit may keep to it."""
        hits, tries = self.count(self.tries[len(self.turns) :])
        their_hits, their_tries = self.count(self.theirs)
        return 3 * hits >= tries and 2 * their_hits * tries <= hits * their_tries

    @property
    def weight(self) -> tuple[float, int]:
        hits, turns = self.count(self.turns)
        return hits - (turns - hits - self.is_stray) / 2, -turns

    def is_gone_in(self, tries: Sequence[Outcome]) -> bool:
        """Says whether those tries are mostly right, where the others mostly miss."""
        right = sum(not (each.counted or self.hits([each])) for each in tries)
        hits, usual = self.count([*self.turns, *self.warm])
        return bool(tries) and 3 * right >= 2 * len(tries) and 2 * hits >= usual

    def is_more_than(self, misses: int, tries: int) -> bool:
        own = self.count(self.tries)
        if not (self.recurs or self.is_stray):
            return False
        is_few = (self.turn.length > LONG_TURN or self.first.inconclusive) and own[0] == own[1]
        return excess_p_value(*own, misses, tries) < (_ALPHA_OF_FEW if is_few else _ALPHA)

    async def ask_again(self, run: AgentRun) -> None:
        turn = self.turned or self.turn
        anew = replace(turn, code="")  # so that neither a cached reply nor a slip is repeated
        same = turn if turn.part == "warm" else anew

        async def ask(tries: list[Outcome], case: Turn, count: int, **how: bool) -> None:
            beside = [run.sibling(turn)] if count and not how else []
            outcomes = await asyncio.gather(
                *beside, *(run.attempt(case, **how) for _ in range(count))
            )
            tries += (each for each in outcomes[len(beside) :] if each and self._tells(each))

        # Where little can be paid for, the try that tells most goes first.
        is_sure = self.is_repeated
        for n, count in enumerate(self._rounds):
            await ask(self.warm, same, 0 if is_sure else count)
            misses = self.count([*self.turns, *self.warm])[0]
            if n >= self.is_stray and (misses == 1 or (n > 1 and not self.recurs)):
                break
            if misses > 1 and turn.part != "cold":
                await ask(self.fresh, anew, count, fresh=True)
            if misses > 1 and run.is_crowded(turn) and self.hits(self.fresh) and not self.alone:
                await ask(self.alone, anew, 1, alone=True)
            await ask(self.warm, same, count if is_sure else 0)
        run.again += self.warm

    async def ask_reference(self, reference: AgentRun) -> None:
        """Sends the reference this very conversation, since a model may be led astray by its own
        earlier replies. One that refuses another's replies tries its own form of the turn."""
        turn = self.turned or self.turn
        own = map(turn_of, reference.first)
        alike = [each for each in own if (each.part, each.step) == (turn.part, turn.step)][:1]
        unsigned = [{k: v for k, v in m.items() if k != "reasoning_details"} for m in turn.history]
        forms = [replace(turn, history=unsigned, least_count=0), *alike]
        if not self.count_in(reference.turns)[1]:
            return  # its own run did not get so far, and so its window may not
        due = max(len(self.tries) + 1 - self.count_in(reference.turns)[1], STEADY - 1)
        while forms and len(self.theirs) < min(due, sum(self._rounds) + 1):
            if (outcome := await reference.attempt(replace(forms[0], code=""))) is None:
                break
            if outcome.exchange.failure:
                del forms[0]
            else:
                self.theirs.append(outcome)
                reference.again.append(outcome)

    def count_in(self, theirs: Sequence[AgentTurn]) -> tuple[int, int]:
        """Counts a reference's misses and tries in the same steps, where they were as long."""
        lengths = {(each.part, each.step): each.tokens for each in map(record_of, self.turns)}
        alike = [
            each
            for each in theirs
            if (tokens := lengths.get((each.part, each.step)))
            and (tokens <= LONG_TURN or ABOUT_AS_LONG * each.tokens >= tokens)
        ]
        if self.group == COLLAPSED:  # it may have reasoned too little throughout to fall off
            return sum(3 * each.thought < self.turn.usual_thought for each in alike), len(alike)
        if self.group == SLIP:
            return sum(each.is_wrong for each in alike), len(alike)
        # A reply that is wrong in another way does not show that this one could be right.
        told = [each for each in alike if each.miss == self.group or not each.is_wrong]
        return sum(each.miss == self.group for each in told), len(told)

    def by_sign(self) -> Iterator["Episode"]:
        """Yields the strays among its wrong replies, each sign as an episode with these tries."""
        groups = map(group_of, self.hits(self.turns) if self.group == SLIP else ())
        for group in dict.fromkeys(each for each in groups if each != SLIP):
            start = [group_of(each) for each in self.turns].index(group)
            own = Episode(group, self.turns[start:], self.kind, theirs=self.theirs)
            if not start or own.hits(self.warm + self.fresh):  # or they are of an earlier turn
                others = self.warm, self.fresh, self.alone
                own.warm, own.fresh, own.alone = (list(filter(own._tells, e)) for e in others)
            yield own

    @property
    def _rounds(self) -> Sequence[int]:
        """Gives few for endless thinking, which is dear, and for an error, which has retries."""
        return _ROUNDS[
            : 1 if self.first.inconclusive else 2 if self.first.exchange.failure else None
        ]

    def _tells(self, outcome: Outcome) -> bool:
        """Says whether a try could have shown it. A graver miss hides a lesser one."""
        if not outcome.misses:
            return not outcome.inconclusive
        is_hidden = outcome.counted or outcome.exchange.failure
        return _is_hit(outcome, self.group) or group_of(outcome) == SLIP or not is_hidden


def episodes(every: Sequence[Outcome], done: Container[Outcome]) -> Iterator[Episode]:
    """Yields each way to account for the misses that are not `done`: from some turn on, or by a
    kind of step or of try. One fault may spoil replies in several ways."""
    for each in (each for each in every if each.misses and each not in done):
        turn = turn_of(each)
        for group in dict.fromkeys([group_of(each), *[SLIP] * _is_hit(each, SLIP)]):
            first = [one for one in every if not (one in done and _is_hit(one, group))]
            later = first[first.index(each) :]
            if each.exchange.failure:  # the run was shortened for it, so later turns say nothing
                yield Episode(group, [one for one in later if _is_hit(one, group)])
                continue
            alike = [one for one in later if turn_of(one).part == turn.part]
            found = [Episode(group, turns) for turns in ([each], alike, later)]
            for kind in turn.step.kinds:
                having = [one for one in first if kind in turn_of(one).step.kinds]
                found.append(Episode(group, having, kind))
            # One slip in a long turn could never be told from the model's own, nor one habit.
            is_faint = turn.length > LONG_TURN or not each.counted
            yield from (e for e in found if e.is_stray or e.count(e.turns)[0] > is_faint)


def _is_hit(outcome: Outcome, group: str) -> bool:
    is_wrong = bool(outcome.counted) and outcome.exchange.failure is None
    return is_wrong if group == SLIP else group_of(outcome) == group
