"""Decides whose fault an agent run's misses are, and gives the run's result as a probe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_eai.records.faults import remedy_for
from pytest_eai.records.probes import AgentRecord, AgentTurn, ProbeFinding, ProbeResult, ProbeSet
from pytest_eai.records.words import counted
from pytest_eai.stages.scan import causes, scope
from pytest_eai.stages.scan.agent import job
from pytest_eai.stages.scan.agent.episodes import STEADY, Episode, episodes
from pytest_eai.stages.scan.agent.run import (
    LONG_TURN,
    LONGEST,
    MOST_TOKENS,
    NO_REPLY,
    TOO_LONG,
    AgentRun,
)
from pytest_eai.stages.scan.agent.turn import AGENT_RUN, SALAD, SLIP, group_of, miss_of, turn_of
from pytest_eai.stages.scan.asking import Outcome
from pytest_eai.stages.scan.blame import Facts, blame
from pytest_eai.stages.scan.misses import REFUSED, Strength
from pytest_eai.stages.scan.roots import may_follow
from pytest_eai.stages.scan.shapes import IN_AN_AGENT_RUN
from pytest_eai.wire.examples import Examples

NEED_TOKENS = "which need a larger --eai-tokens"

_MOST_EPISODES = 4
_MOST_TRIES = 9  # that a finding tells of. More would mark its id as intermittent
_WEAK_SHARE = 0.25
_BY_LUCK = 1e-4
_OF_TRANSPORT = ("stall", "connection")  # a slow server, or the network, may cause them
_OF_THE_WINDOW = ("context-truncated", "context-limit")
_OF_THE_PARSER = ("leaked", "call-as-text", "same-id", "finish-reason")  # at any length
_OF_THE_NUMERICS = ("loop", SALAD)


class AgentFindings:
    """`others` holds what the scan's other probes found at this endpoint."""

    def __init__(self, run: AgentRun, others: ProbeSet, examples: Examples) -> None:
        self._run, self._others, self._examples = run, others, examples
        self._known = [f for each in others.results for f in each.findings if f.basis != "rate"]
        self._first = [each for each in run.first if each.misses or not each.inconclusive]
        self._explained: set[Outcome] = set()
        self._findings: list[ProbeFinding] = []
        self._undecided: dict[str, str] = {}  # by group

    async def added(self, live: AgentRun | None, saved: AgentRecord | None) -> ProbeSet:
        """Follows up the run's misses, beside any reference's run, and adds its result."""
        for each in (each for each in self._first if each.misses):
            # A fault that shorter requests show too keeps its id, which may be accepted.
            if known := next((f for f in self._known if _explains(f, each)), None):
                self._explained.add(each)
                listed = replace(known, examples=())
                self._findings += [listed] * (
                    known.basis == "fault" and listed not in self._findings
                )
        done, chosen = set(self._explained), []
        for _ in range(_MOST_EPISODES):
            episode = max(episodes(self._first, done), key=lambda each: each.weight, default=None)
            if episode is None:
                break
            chosen.append(episode)
            done.update(episode.hits(episode.turns))
        # The gravest go first, while there are tokens left.
        for episode in sorted(chosen, key=lambda each: (not each.is_stray, not each.first.counted)):
            if finding := await self._follow(episode, live, saved.turns if saved else ()):
                self._findings.append(finding)
                self._explained.update(episode.hits(episode.turns))
                self._undecided.pop(episode.group, None)
        run, others = self._run, self._others
        return replace(
            others,
            results=(*others.results, self._result()),
            untested=(*others.untested, *self._undecided.values(), *self._left_out()),
            agent=AgentRecord(run.turns, run.prompt_tokens, run.cached),
        )

    async def _follow(
        self, episode: Episode, live: AgentRun | None, saved: Sequence[AgentTurn]
    ) -> ProbeFinding | None:
        sign, failure = miss_of(episode.first).sign, episode.first.exchange.failure
        if failure and failure.cause in TOO_LONG and episode.turn.is_long:
            is_refused = episode.first.exchange.reply is None  # or its thinking filled the window
            return self._refused(episode, live.turns if live else saved) if is_refused else None
        if failure and failure.cause in TOO_LONG and (sign != REFUSED or not self._run.reached):
            return None  # the window, or a rule that other probes look into
        await episode.ask_again(self._run)
        strays = list(episode.by_sign())
        is_doubtful = episode.is_stray or strays or episode.is_repeated
        if live and is_doubtful and sign not in NO_REPLY:  # it is spared what broke the endpoint
            await episode.ask_reference(live)
        judged = (self._judged(each, live.turns if live else saved) for each in (*strays, episode))
        return min(filter(None, judged), key=lambda each: each.rare, default=None)

    def _judged(self, episode: Episode, theirs: Sequence[AgentTurn]) -> ProbeFinding | None:
        facts, sign = self._facts(episode), miss_of(episode.shown).sign
        rule, is_steady = blame(facts), facts.shows == "always"
        is_own = rule.basis == "fault"  # the server's, whatever a reference does
        hits, tries = episode.count(episode.tries)
        at_random = [f for f in self._known if f.sign == sign and scope.is_intermittent(f)]
        is_told = hits < tries and bool(at_random or sign in (f.sign for f in self._findings))
        # A fault that hits replies at random hits a few in a row too.
        is_told |= any((f.misses / f.tries) ** (hits - 1) > _BY_LUCK for f in at_random)
        is_usual = 4 * hits >= 3 * tries and episode.recurs
        # An able model seldom loops or loses its answer, so that is worth a warning.
        is_many = hits >= STEADY - episode.turn.is_long or not (episode.warm or episode.fresh)
        is_odd = is_many and not (facts.may_be_sound or facts.weak)
        if is_told or not (episode.is_repeated or is_own or is_odd):
            return None
        misses, tries = episode.count_in(theirs)
        said = f"At the reference it happened in {misses} of {tries} tries." if misses else ""
        # A model that slips there by itself would slip on a fresh prefix too.
        cured = episode.count(episode.fresh if episode.is_gone_in(episode.fresh) else ())
        if tries and episode.is_more_than(misses + cured[0], tries + cured[1]):
            return replace(self._finding(episode, said), shared=False)
        if is_own:
            shared = True if misses else False if tries and is_steady else None
            return replace(
                self._finding(episode, said), shared=shared, rare=rule.status == "warned"
            )
        if not misses and (is_odd or (is_usual and tries)):  # it is too faint to be sure of
            return replace(self._finding(episode, said), shared=False if tries else None, rare=True)
        if is_usual and not tries:
            words = f"whether the model itself goes wrong in {episode.turn.where}, where "
            words += f"{miss_of(episode.shown).what}: that takes a reference with such a turn"
            self._undecided.setdefault(episode.group, words)
        return None

    def _facts(self, episode: Episode) -> Facts:
        miss, (hits, tries) = miss_of(episode.shown), episode.count(episode.tries)
        elsewhere = [each for each in self._first if each not in episode.turns]
        slips = sum(group_of(each) == SLIP for each in elsewhere)
        is_able = len(elsewhere) >= STEADY and slips <= _WEAK_SHARE * len(elsewhere)
        # A run that goes wrong from the start leaves it to other probes to show an able model.
        is_able |= not elsewhere and any(e.name == "dictated calls" for e in self._others.results)
        is_cured = episode.is_gone_in(episode.fresh)
        if miss.sign in NO_REPLY:
            may_overflow = self._run.window is None and episode.turn.length > LONG_TURN
            is_proof = is_cured or not (miss.sign in _OF_TRANSPORT or may_overflow)
        else:
            # No model knows what is cached, or what the server has done since it last answered.
            is_proof = is_cured and episode.is_more_than(*episode.count(episode.fresh))
            if episode.turned and is_able and miss.is_counted and 4 * hits >= 3 * tries:
                is_proof |= episode.is_more_than(slips, len(elsewhere))
        is_stray = episode.is_stray and not miss.may_be_sound and miss.sign not in NO_REPLY
        is_often = 2 * hits >= tries or episode.group == SALAD  # which no able model ever writes
        return Facts(
            sign=miss.sign if episode.is_stray else SLIP,
            strength=Strength.PROOF if is_proof else miss.strength,
            shows="always" if episode.is_repeated and is_often else "sometimes",
            replies=hits + len(episode.hits(elsewhere)),
            may_be_sound=not (is_proof or is_stray),
            weak=self._others.weak or not is_able,
        )

    def _refused(self, episode: Episode, theirs: Sequence[AgentTurn]) -> ProbeFinding | None:
        """Judges a long prompt that is refused. The endpoint owes it if that is within the window
        which it names itself, or if the reference takes it."""
        episode.turns = [min(episode.turns, key=lambda each: each.case.length)]
        tokens, errors = episode.turn.length, ("window", REFUSED, *NO_REPLY)
        if any(each.tokens >= tokens and each.miss not in errors for each in theirs):
            return replace(self._finding(episode), shared=False)
        if not (self._run.asker.client.settings.context_window and self._run.trusts_counts):
            return None  # with no counts, our own estimate may be what overflows
        refused = (each.tokens for each in theirs if each.miss == episode.group)
        is_shared = any(each <= scope.ABOUT_AS_LONG * tokens for each in refused)
        return replace(self._finding(episode), shared=is_shared or None)

    def _finding(self, episode: Episode, at_reference: str = "") -> ProbeFinding:
        turn, miss = episode.turn, miss_of(episode.shown)
        said, shown = _experiments(episode)
        said.append(at_reference)
        example = self._examples.of(episode.shown.exchange)
        sent = self._run.first[: self._run.first.index(episode.first) + 1] if shown else ()
        if replay := sent and self._examples.replay([each.exchange.request for each in sent]):
            example = replace(example, replay=replay)
            said.append("One request may not show it, so there is a command to replay the run.")
        is_late = not episode.kind and turn.part == "main" and turn.number > STEADY
        needs = turn.described((), ()) if is_late and miss.sign not in _OF_THE_PARSER else []
        # No setting makes a model think less from some turn on.
        code = "garbled-output" if miss.code == "short-reasoning" and is_late else miss.code
        part, remedy = causes.cause_of(code, miss.sign, needs, "", shown, miss.what) or ("", "")
        own = [episode.first, *(each for each in episode.tries if each not in episode.turns)]
        misses, tries = episode.count(own[:_MOST_TRIES])
        return ProbeFinding(
            miss.code, miss.sign, f"{'from' if is_late else 'in'} {turn.where}, {miss.what}",
            remedy=remedy or remedy_for(miss.code, miss.sign), part=part,
            tokens=turn.length if is_late else None, misses=misses, tries=tries,
            features=(IN_AN_AGENT_RUN, *filter(None, [episode.kind and f"with {episode.kind}"])),
            tried=" ".join(filter(None, said)),
            examples=(example,),
            may_be_effect=may_follow(miss),
        )  # fmt: skip

    def _result(self) -> ProbeResult:
        run, first, findings = self._run, self._first, list(self._findings)
        missed = [each for each in first if each.counted and not each.exchange.failure]
        slips = [each for each in missed if each not in self._explained]
        for each in slips[:1]:
            miss, shown = miss_of(each), (self._examples.of(each.exchange),)
            rate = ProbeFinding(miss.code, "rate", miss.what, "rate", AGENT_RUN, examples=shown)
            part, remedy = causes.by_symptom(miss.code, miss.sign)
            rate = replace(rate, part=part, remedy=remedy)
            findings.append(replace(rate, misses=len(slips), tries=len(first)))
        result = ProbeResult(
            AGENT_RUN, "passed", self._detail(len(slips)), findings=tuple(findings),
            seconds=sum(each.seconds for each in first if turn_of(each).part != "second"),
            replies=len(first), missed=len(missed), slips=len(slips),
        )  # fmt: skip
        if run.problem:
            return replace(result, status="unmeasured", detail=str(run.problem))
        for each in (each for each in run.unanswered if each not in self._explained):
            failure, turn = each.exchange.failure, turn_of(each)
            is_limit = failure and failure.cause in TOO_LONG
            if not is_limit or (miss_of(each).sign == "rate-limit" and not turn.is_long):
                curl, why = (
                    self._examples.curl(each.exchange.request),
                    f"in {turn.where}, {failure}",
                )
                return replace(result, status="unmeasured", detail=why, curl=curl)
        if not run.reached:
            return replace(result, status="skipped", detail=self._why_it_ended())
        if run.is_lost or 2 * len(slips) > len(first) or 2 * len(first) < len(run.first):
            why = "the model does too little of the job: only what no model can cause would show"
            return replace(result, status="skipped", detail=why)
        return result

    def _detail(self, slips: int) -> str:
        run = self._run
        second = sum(turn_of(each).part == "second" for each in self._first)
        said = f"{counted(run.reached, 'turn')} up to {run.longest:,} tokens"
        said += f", and {second} of a second run" if second else ""
        said += f" ({slips} missed, as a model may by itself)" if slips else ""
        cached = "did not say how many" if run.cached is None else f"said that {run.cached:,}"
        return f"{said}. Of {run.prompt_tokens:,} prompt tokens, the server {cached} were cached"

    def _why_it_ended(self) -> str:
        run = self._run
        if run.asker.client.settings.tools_refused:
            return "the endpoint refuses tools"
        if run.unanswered:
            last = min(run.unanswered, key=lambda each: each.case.length)
            return f"at about {round(last.case.length, -2):,} tokens, {last.exchange.failure}"
        if run.is_lost:
            return "its last turns all went wrong"
        if run.allowance < MOST_TOKENS and (run.is_out_of_tokens or run.target < run.fitting):
            return "--eai-tokens is too low"
        if run.is_out_of_tokens:
            return f"the model's reasoning would take the run past {MOST_TOKENS:,} tokens"
        if run.fitting < LONGEST:
            return f"the window has {run.window:,} tokens"
        return "the model's reasoning fills the prompt" if run.reached < job.STEPS else ""

    def _left_out(self) -> Iterator[str]:
        run, why = self._run, self._why_it_ended()
        if why and not run.problem:
            beyond = f" of more than {counted(run.reached, 'turn')} or {run.longest:,} tokens"
            why = NEED_TOKENS if why.startswith("--eai-tokens") else f"since {why}"
            yield f"agent runs{beyond if run.reached else ''}, {why}"


def _experiments(episode: Episode) -> tuple[list[str], list[causes.Cause]]:
    """Words what the further tries showed, and gives the parts that they point to."""
    said, shown = [], []
    if len(episode.turns) > 1 and not episode.first.exchange.failure:
        which = f"with {episode.kind}" if episode.kind else "from there on"
        said.append("It affected {} of {} turns {}.".format(*episode.count(episode.turns), which))
    if episode.is_gone_in(episode.fresh):
        misses, tries = episode.count(episode.fresh)
        said.append(f"It went away in {tries - misses} of {tries} tries that no cache had seen.")
        # A fault of some long prompts spares one more by luck.
        is_luck = tries == 1 and episode.turn.length > LONG_TURN
        shown.append(causes.CACHE_OR_LENGTH if is_luck else causes.CACHE)
    elif episode.fresh:
        said.append("It also happens with a prompt that no cache has seen.")
        shown += [causes.STATE] if episode.turned else []
    elif episode.turn.part != "cold" and miss_of(episode.first).sign not in ("window", REFUSED):
        said.append("It is not known whether a cache causes it.")
        shown += [causes.CACHE_OR_LENGTH] if miss_of(episode.first).sign in _OF_THE_NUMERICS else []
    if episode.is_gone_in(episode.alone):
        said.append("It happens among other requests, and not in one that was sent alone.")
        shown.append(causes.LOAD)
    return said, shown


def _explains(finding: ProbeFinding, outcome: Outcome) -> bool:
    miss, turn = miss_of(outcome), turn_of(outcome)
    if finding.code in _OF_THE_WINDOW and finding.tokens and finding.basis == "fault":
        return turn.length >= finding.tokens
    if finding.sign != miss.sign or finding.rare or scope.is_intermittent(finding):
        return False
    # Only the long file holds such values as other probes dictate.
    if finding.subject and job.WRITE not in turn.step.kinds:
        return False
    needs = [*finding.triggers, *scope.at_length(finding.tokens)]
    return scope.all_hold(needs, [*turn.features, *scope.at_length(turn.length)])
