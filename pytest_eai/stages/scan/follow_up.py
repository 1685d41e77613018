"""From first misses to findings: asks again, and shrinks a request to what triggers its miss."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pytest_eai.records.probes import Basis
from pytest_eai.records.reply import Exchange
from pytest_eai.stages.scan import scope
from pytest_eai.stages.scan.asking import Asker, Case, Outcome, Unmeasured, Untested
from pytest_eai.stages.scan.blame import Facts, Rule, Shows, blame
from pytest_eai.stages.scan.causes import UNBATCHED, Cause
from pytest_eai.stages.scan.changes import traits
from pytest_eai.stages.scan.client import NoReply
from pytest_eai.stages.scan.misses import (
    BREAKS,
    MISPLACED,
    REFUSED,
    REFUSED_ONCE,
    RETRIED,
    Miss,
    Strength,
)
from pytest_eai.stages.scan.shapes import DRAWN, RARE_VALUES, is_optional

EASY_PROBES = ("request parts", "dictated calls", "copied text")  # they show how able a model is
_OF_ODD_VALUES = (DRAWN, RARE_VALUES)
_WEAK_SHARE = 0.2
_SERVERS_SIGNS = 2
_CONFIRMING = 5  # tries; with the three that lead up to them, luck is out of the question
_CONFIRMING_AGAIN = 3  # for a kind of miss that is confirmed already
_STEADYING = 16  # tries, to tell always from mostly
_MOST_FINDINGS = 8  # of one sign and subject
_ONE_SIDED = 5  # misses that are all streamed, or all not
_BUDGET = 500  # requests beyond the first round, after which nothing more is shrunk


@dataclass(eq=False)
class Found:
    """A finding, with the replies behind it."""

    miss: Miss
    outcomes: list[Outcome]  # the smallest first
    explains: list[Outcome] = field(default_factory=list)  # of the first misses
    basis: Basis = "fault"
    triggers: Sequence[str] = ()
    features: Sequence[str] = ()  # what its requests had besides, which may or may not matter
    misses: int = 1
    tries: int = 1
    repeatable: bool = True  # its smallest request shows it on every try
    shared: bool | None = None  # whether the reference has it too, where its replies tell
    at_reference: Exchange | None = None  # one of those
    tried: str = ""  # a sentence on the experiments
    shown: Sequence[Cause] = ()  # by them
    likely: Sequence[str] = ()  # the features that it probably needs, which hint at the cause
    cause: Cause | None = None

    def is_shown_by(self, outcome: Outcome) -> bool:
        """Says whether a try has its miss. With no subject, an intermittent one has any."""
        if self.miss.sign in (RETRIED, REFUSED_ONCE):
            return outcome.setback == self.miss.sign
        if self.repeatable or self.miss.subject:
            return bool(outcome.showing(self.miss))
        return any(miss.sign == self.miss.sign for miss in outcome.misses)

    def is_within(self, other: "Found") -> bool:
        kinds = {(e.basis, e.miss.rare, _apart(e.outcomes[0].case)) for e in (self, other)}
        return len(kinds) == 1 and other.reaches(self.miss, [*self.triggers, *self.features])

    def explains_away(self, other: Miss, case: Case) -> bool:
        # Rare values are told apart only until an ordinary one shows the same.
        is_odd = case.probe in _OF_ODD_VALUES and not (self.miss.rare and other.rare)
        if is_odd and _is_alike(self.miss, other):
            other = replace(other, subject=self.miss.subject)
        return self.reaches(other, case.features)

    def reaches(self, other: Miss, features: Iterable[str]) -> bool:
        """Says whether this accounts for a miss in a request with those features."""
        miss = self.miss
        length = scope.at_length(miss.tokens) if miss.certain else []
        is_of_any_text = miss.code == "garbled-output" and other.code != "tool-arguments"
        return (
            other.key == miss.key
            # A code goes by the length of the prompt, or by the channel that a value takes.
            and (other.code == miss.code or miss.sign == "dropped" or is_of_any_text)
            and scope.all_hold(
                [*self.triggers, *self.features, *length],
                [*features, *scope.at_length(other.tokens)],
            )
        )


class FollowUp:
    def __init__(self, asker: Asker, first: Iterable[Outcome], easy: Sequence[Outcome]) -> None:
        """`easy` are replies that serve only to show how able the model is."""
        self.asker = asker
        self._easy = easy
        self.first: list[Outcome] = []
        self.missed: list[Outcome] = []  # one for each miss of a first try
        self.explained: set[Outcome] = set()
        self.found: list[Found] = []
        self.harmful: set[str] = set()  # the cases that the server has failed on, as their repr
        self.may_be_weak = True  # unless its replies are worse than any model's
        self.has_broken_down = False  # requests that passed at first now fail
        self._retries: dict[tuple[int, int], asyncio.Task[Outcome | None]] = {}
        self._unsteady: set[str] = set()  # signs that a request showed once, and then did not
        self._add(first)
        self._last_request = asker.client.requests + _BUDGET

    def _add(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self.first.append(self._noted(outcome))
            self.missed += [replace(outcome, misses=[miss]) for miss in outcome.misses]

    def _noted(self, outcome: Outcome) -> Outcome:
        if outcome.setback == RETRIED or any(miss.sign in BREAKS for miss in outcome.misses):
            self.harmful.add(repr(outcome.case))
        return outcome

    @property
    def has_budget(self) -> bool:
        return self.asker.client.requests < self._last_request

    @property
    def unexplained(self) -> list[Outcome]:
        return [each for each in self.missed if each not in self.explained]

    async def attempt(
        self, case: Case, asker: Asker | None = None, turn: int | None = None
    ) -> Outcome | None:
        with suppress(NoReply, Untested, Unmeasured):
            return self._noted(await (asker or self.asker).attempt(case, turn))
        return None

    async def attempts(self, cases: Iterable[Case]) -> list[Outcome]:
        return list(filter(None, await asyncio.gather(*map(self.attempt, cases))))

    def is_weak(self, probe: str) -> bool:
        """Says whether the model gets too much wrong for its misses in a probe to be the server's.
        A server's fault stays within its probe, or has a sign or two. A weak model slips in the
        other probes too, or in many ways."""
        slipped, signs = [], []
        for each in (each for each in (*self.first, *self._easy) if each.case.probe in EASY_PROBES):
            misses = [miss for miss in each.misses if not miss.may_be_sound]
            if each.case.probe == probe:
                signs.append({miss.sign for miss in misses if miss.strength < Strength.PROOF})
            else:
                slipped.append(any(miss.strength == Strength.SLIP for miss in misses))
        usual = dict(Counter(s for each in signs for s in each).most_common(_SERVERS_SIGNS))
        varied = [bool(each - usual.keys()) for each in signs]
        is_often = (sum(bad) > _WEAK_SHARE * len(bad) for bad in (slipped, varied))
        return self.may_be_weak and any(is_often)

    def blame(self, miss: Miss, case: Case, shows: Shows, replies: int = 1) -> Rule:
        """Looks a miss up in the table, with what is known before any reference is asked."""
        is_error = miss.code == "errors" and miss.sign != "tools-refused"
        optional = is_error and shows in ("always", "in one mode") and case.is_optional(miss)
        of_miss = miss.sign, miss.strength, shows, replies, miss.may_be_sound, miss.rare
        return blame(Facts(*of_miss, optional, case.is_basic, self.is_weak(case.probe)))

    async def run(self) -> None:
        await self._follow_refusals()
        # Odd values come last: most of their misses are more of a fault that has a name by then.
        odd = [each for each in self.missed if each.case.probe in _OF_ODD_VALUES]
        await self._follow_signs(each for each in self.missed if each not in odd)
        for found in self.found:
            self._explain(found, odd)
        await self._follow_signs(each for each in odd if not self._takes_a_reference(each))
        await self._follow_signs(await self._hidden_by_slips())
        await asyncio.gather(*map(self._test_steadiness, self.found))

    async def follow_new(self, is_new: Callable[[Outcome], bool]) -> list[Found]:
        """Follows up the misses that were left until a reference could say which are new. Real
        grammars and parsers have dozens of them, and their requests are the largest."""
        known = list(self.found)
        left = filter(self._takes_a_reference, self.unexplained)
        await self._follow_signs(list(filter(is_new, left)))
        return [each for each in self.found if each not in known]

    def _takes_a_reference(self, missed: Outcome) -> bool:
        """Says whether sound servers miss a drawn input too, streamed or not."""
        miss, case = missed.miss, missed.case
        if not (miss.may_be_sound and (case.probe == DRAWN or miss.sign == MISPLACED)):
            return False
        twin = case.shaped(stream="" if "stream" in case.shape else "on")
        return not any(each.case == twin and each.rules_out(miss) for each in self.first)

    async def _hidden_by_slips(self) -> list[Outcome]:
        """Looks for more of the faults that were found, in the requests where the model slipped.
        Or the triggers that a scan finds would depend on its luck."""
        found = [each for each in self.found if each.basis == "fault"]
        probes = {each.case.probe for one in found for each in one.explains}
        slipped = {id(each.exchange) for each in self.unexplained if each.counted}
        unclear = [
            each
            for each in self.first
            if (each.inconclusive or id(each.exchange) in slipped)
            and each.case.probe in probes - {DRAWN}
            and (self.has_budget and not self.is_weak(each.case.probe))
        ]
        return [
            replace(again, misses=[miss])
            for again in filter(None, await asyncio.gather(*map(self._retry, unclear)))
            for miss in again.misses
            if any(one.miss.sign == miss.sign for one in found)
            and not any(one.explains_away(miss, again.case) for one in self.found)
        ]

    async def _retry(self, outcome: Outcome, turn: int = 0) -> Outcome | None:
        reply = id(outcome.exchange), turn  # one retry serves all of its misses
        if reply not in self._retries:
            self._retries[reply] = asyncio.create_task(self.attempt(outcome.case))
        return await self._retries[reply]

    async def _follow_refusals(self) -> None:
        """Finds what is refused, and asks again without it where it is optional."""
        while refused := [each for each in self.unexplained if each.miss.sign == REFUSED]:
            for found in self.found:
                self._explain(found, refused)
            known = len(self.found)
            if sum(found.basis != "unsupported" for found in self.found) < _MOST_FINDINGS:
                # However many options are refused, they must not crowd out the plainest requests.
                for some in filter(None, ([e for e in refused if e.case.is_basic], refused)):
                    await self._follow(some)
            again = []
            for found in (found for found in self.found if found.basis == "unsupported"):
                shape, kinds = found.outcomes[0].case.shape, found.outcomes[0].case.kinds
                dropped = {name: "" for name, level in shape.items() if is_optional(name, level)}
                for each in (each for each in found.explains if each in refused):
                    case = each.case.shaped(**dropped)
                    case = case.without([one for one in case.given if one.kind in kinds])
                    if case != each.case and case.can_show(each.miss):
                        again.append(case)
            if len(self.found) == known or not self.has_budget:
                self.explained.update(refused)
            self._add(await self.attempts(again))

    async def _follow_signs(self, missed: Iterable[Outcome]) -> None:
        by_sign = defaultdict(list)
        for each in missed:
            if each.miss.sign != REFUSED:
                by_sign[each.miss.sign, each.miss.rare, _apart(each.case)].append(each)
        await asyncio.gather(*map(self._follow_sign, by_sign.values()))

    async def _follow_sign(self, missed: list[Outcome]) -> None:
        modes = {each.case.mode for each in missed}
        shows: Shows = "in one mode" if len(modes) == 1 and len(missed) >= _ONE_SIDED else "always"
        by_subject = defaultdict(list)
        for each in missed:
            # Asking again is worth it only if the server would then be to blame.
            if each.miss.suspected or self.blame(each.miss, each.case, shows).basis != "rate":
                by_subject[each.miss.subject].append(each)
        groups = sorted(by_subject.values(), key=len, reverse=True)
        for group in groups[:1]:
            await self._follow(group)
        await asyncio.gather(*map(self._follow, groups[1:]))

    async def _follow(self, missed: list[Outcome]) -> None:
        """Finds the triggers of some misses, until each is explained or did not come again."""
        asked = missed = sorted(missed, key=cost)
        if missed[0].miss.suspected and self.is_weak(missed[0].probe):
            # It quotes so little that only the richest everyday request is worth its tokens.
            asked = [] if missed[0].miss.rare else [max(missed, key=lambda e: len(e.case.shape))]
        left = _MOST_FINDINGS
        for n, each in enumerate(asked):
            # Whatever the budget, the first miss is followed up.
            is_affordable = not n or self.has_budget or each.miss.certain
            if each in self.explained or not (left and is_affordable):
                continue
            if found := await self._reproduce(each):
                self.explained.add(each)
                found.explains.append(each)
                self._explain(found, missed)
                left -= self._keep(found)

    def _keep(self, found: Found) -> bool:
        """Adds a finding, unless another accounts for it, and folds into it those that it accounts
        for. So the order in which they were found does not matter."""
        if wider := next((each for each in self.found if found.is_within(each)), None):
            wider.explains += found.explains
            return False
        for narrower in [each for each in self.found if each.is_within(found)]:
            found.explains += narrower.explains
            self.found.remove(narrower)
        self.found.append(found)
        return True

    def _explain(self, found: Found, missed: Iterable[Outcome]) -> None:
        for each in missed:
            if each not in self.explained and found.explains_away(each.miss, each.case):
                self.explained.add(each)
                found.explains.append(each)

    async def _reproduce(self, outcome: Outcome) -> Found | None:
        miss = outcome.miss
        if miss.suspected and self.is_weak(outcome.probe):
            # That it cannot quote a part says nothing. Only the count of tokens can tell.
            counted = await self.attempt(outcome.case.focused_on(miss))
            proof = counted.showing(miss) if counted else None
            if not (counted and proof and proof.certain):
                return None
            outcome, miss = counted, proof
        # Shrinking is dear, and a model now and then slips twice in a row.
        for turn in range(0 if miss.certain else 1 if miss.strength == Strength.PROOF else 2):
            again = await self._retry(outcome, turn)
            if again and not (again.showing(miss) or again.rules_out(miss)):
                again = await self._shows(outcome.case, miss)  # another miss may have hidden it
            if again is None or again.rules_out(miss):
                self._unsteady.add(miss.sign)
                return None
        smallest = await self._shrink(outcome, miss)
        found = await self._confirm(smallest, outcome, miss) if smallest else None
        if (
            smallest
            and not (found or miss.suspected)
            and smallest.case.length < outcome.case.length
        ):
            # A fault that grows with length shows only now and then where it starts.
            return await self._confirm(outcome, outcome, miss)
        return found

    async def _confirm(self, smallest: Outcome, outcome: Outcome, miss: Miss) -> Found | None:
        miss, case = smallest.showing(miss) or miss, smallest.case
        is_known = any(found.miss.sign == miss.sign for found in self.found)
        count = 0 if miss.certain else _CONFIRMING_AGAIN if is_known else _CONFIRMING
        tries = await self.attempts([case] * count)
        alone = await self._shown_alone(case, miss, tries)
        tries = alone or tries
        shown = sum(bool(each.showing(miss)) for each in tries)
        if 2 * shown < count or any(each.rules_out(miss) for each in tries):
            self._unsteady.add(miss.sign)
            return None
        # The smallest request's one reply may hold a slip that only shares the miss's sign.
        seen = [*filter(None, (each.showing(miss) for each in tries)), miss]
        kinds = [(each.code, each.may_be_sound) for each in seen]
        if (usual := max(kinds, key=kinds.count)) != kinds[-1]:
            miss = seen[kinds.index(usual)]
            smallest = next(each for each in tries if each.showing(miss) is miss)
        rule, triggers = self.blame(miss, case, "always"), case.triggers(miss)
        if await self._needs_its_mode(case, miss, decides=rule.basis in ("rate", "habit")):
            rule, triggers = self.blame(miss, case, "in one mode"), [case.mode, *triggers]
        if rule.basis == "rate":
            return None
        miss = replace(miss, rare=miss.rare or rule.status == "warned")
        # A case's own sign needs what the case has built in, so that goes without saying.
        features = case.built_in if (miss.anywhere or case.is_basic) and not miss.tokens else ()
        counts = shown + 1, count + 1
        found = Found(miss, [smallest, outcome], [], rule.basis, triggers, features, *counts)
        if alone:
            found.shown, found.tried = [UNBATCHED], "It goes away when requests are sent together."
        return found

    async def _shown_alone(self, case: Case, miss: Miss, tries: list[Outcome]) -> list[Outcome]:
        """Repeats some tries one at a time, if their miss went away when they were sent together.
        Gives the new ones if all of them have it. A batch of one has kernels of its own."""

        def is_gone(together: list[Outcome]) -> bool:  # the first to arrive may still be alone
            return sum(each.rules_out(miss) for each in together) >= max(2, len(together) - 1)

        if self.asker.client.concurrency < _CONFIRMING or not (case.is_cheap and is_gone(tries)):
            return []
        alone = []
        for _ in tries:
            if not (outcome := await self._shows(case, miss)):
                return []
            alone.append(outcome)
        return alone if is_gone(await self.attempts([case] * _STEADYING)) else []

    async def _test_steadiness(self, found: Found) -> None:
        """Marks a finding that passed its tries by luck. Its triggers are then luck too."""
        miss, case = found.miss, found.outcomes[0].case
        is_of_length = miss.tokens or (case.length and not miss.anywhere)
        if miss.certain or case.shows_once or is_of_length or found.shown or not miss.is_counted:
            return
        alike = [each for each in self.first if found.reaches(miss, each.case.features)]
        is_spared = any(e.case.probe == case.probe and e.rules_out(miss) for e in alike)
        if miss.sign in self._unsteady or (is_spared and not miss.subject):
            tries = await self.attempts([case] * _STEADYING)
            if sum(each.rules_out(miss) for each in tries) > 1:  # a slip may undo it once
                found.repeatable = False
                found.misses += sum(bool(each.showing(miss)) for each in tries)
                found.tries += _STEADYING

    async def _shows(self, case: Case, miss: Miss) -> Outcome | None:
        """Gives an outcome with the miss. It asks twice where another miss may have hidden it."""
        for _ in range(2):
            outcome = await self.attempt(case)
            if outcome is None or outcome.rules_out(miss):
                break
            if shown := outcome.showing(miss):
                # A proof must not shrink to a request that the model merely gets wrong.
                return None if miss.certain and not shown.certain else outcome
        return None

    async def _shrink(self, outcome: Outcome, miss: Miss) -> Outcome | None:
        """Finds the smallest request with the miss. Most faults need one or two features, so the
        barest requests are tried first."""
        case = barest = outcome.case.focused_on(miss)
        while step := next((c for _, c in barest.simpler(miss) if c.can_show(miss)), None):
            barest = step
        guesses = [barest, barest.shaped(stream=case.shape.get("stream", ""))]
        # One fault may hit many values, each in a request with the features that it needs.
        known = (f.outcomes[0].case.shape for f in self.found if f.miss.sign == miss.sign)
        guesses += [barest.shaped(**of) for of in known if of.items() <= case.shape.items()][:1]
        for n, guess in enumerate(guesses):
            if guess not in (case, *guesses[:n]) and (seen := await self._shows(guess, miss)):
                return seen
        best = outcome if case == outcome.case else await self._shows(case, miss)
        taken: set[str] = set()
        while best and self.has_budget:
            steps = (
                (n, c) for n, c in best.case.simpler(miss) if n not in taken and c.can_show(miss)
            )
            name, simpler = next(steps, ("", None))
            if simpler is None:
                break
            taken.add(name)
            best = await self._shows(simpler, miss) or best
        return best

    async def _needs_its_mode(self, case: Case, miss: Miss, *, decides: bool) -> bool:
        """Says whether a miss goes once its request is streamed, or no longer is. That takes more
        tries where it `decides` whose fault the miss is."""
        if self.asker.streams_only or not self.asker.client.settings.stream:
            return False
        if miss.certain and (miss.may_be_sound or case.shows_once or (miss.tokens and case.length)):
            return False
        other, clear = case.shaped(stream="" if "stream" in case.shape else "on"), 0
        needed = _CONFIRMING + 1 if decides else 2 if case.length or miss.tokens else 4
        for _ in range(needed + 2):
            outcome = await self.attempt(other)
            if outcome is None or outcome.showing(miss):
                return False
            clear += outcome.rules_out(miss)
            if clear == needed:
                return True
        return False

    def keys_seen(self) -> tuple[str, ...]:
        """Lists the misses that are no mere slips here, for when this is a saved reference."""
        counts = Counter(each.miss.key for each in self.missed)
        return tuple(
            dict.fromkeys(
                each.miss.key
                for each in self.missed
                if each in self.explained
                or (
                    each.miss.may_be_sound and not each.miss.suspected and counts[each.miss.key] > 1
                )
                or each.miss.rare
                or each.case.is_demanding
            )
        )


def _is_alike(miss: Miss, other: Miss) -> bool:
    """Says whether one change hits two values, with something in common for it to act on."""
    is_graver = (miss.rare and not other.rare) or (miss.may_be_sound and not other.may_be_sound)
    if miss.sign != other.sign or not other.subject or is_graver:
        return False
    return not miss.subject or bool(traits(miss.value) & traits(other.value))


def _apart(case: Case) -> str:
    """Names a basic case's probe, whose misses no other probe's finding explains."""
    return case.probe if case.is_basic else ""


def cost(outcome: Outcome) -> tuple[object, ...]:
    """Orders requests from the cheapest and plainest, whatever order their replies came in."""
    case = outcome.case
    return case.length, not case.is_dictated, case.built_in, len(case.shape), case.probe
