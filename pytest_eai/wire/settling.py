"""Turns a refused request into one that is accepted, giving up only what is refused.

It follows the refusal's words where they name a setting, else strips the request bare. Either way
it then puts each setting back that it can, so a wrong guess costs a request and nothing more.
"""

from collections.abc import Iterator
from dataclasses import replace

from pytest_eai.records.settings import Fallback, Settings
from pytest_eai.wire import limits
from pytest_eai.wire.fitting import Fitter
from pytest_eai.wire.knobs import (
    KNOBS,
    OPTIONAL,
    OUTPUT,
    REPLAY,
    SPELLING,
    STREAM,
    VALUED,
    Knob,
    with_fallback,
)
from pytest_eai.wire.listening import Outcome
from pytest_eai.wire.request import Prompt
from pytest_eai.wire.sender import Sender
from pytest_eai.wire.trials import DeadEnd, Draft, Trials
from pytest_eai.wire.trouble import Trouble

_MOST_HINTS = 24  # a server could name a slightly lower limit for ever


async def settle(
    sender: Sender, prompt: Prompt, settings: Settings, *, negotiating: bool = False
) -> tuple[Settings, Outcome]:
    """Send `prompt`. The settings come back changed only if the change made it work."""
    trials = Trials(sender, prompt, "sample" if negotiating else "whole")
    first = await trials.final(Draft(settings))
    if first.trouble is None or not first.trouble.is_refusal:
        return settings, first
    search = _Search(trials, settings, negotiating=negotiating)
    try:
        draft = await search.run(first.trouble)
    except DeadEnd as end:
        # Where every variant met the same end, show the request as it was meant.
        same = end.outcome.trouble is not None and end.outcome.trouble.cause == first.trouble.cause
        return settings, first if same else end.outcome
    outcome = await trials.final(draft)
    refused = outcome.trouble is not None and outcome.trouble.is_refusal
    return settings if refused else draft.settings, outcome


class _Search:
    def __init__(self, trials: Trials, wanted: Settings, *, negotiating: bool) -> None:
        self._trials = trials
        self._wanted = wanted
        self._negotiating = negotiating
        self._fitter = Fitter(trials, negotiating=negotiating)

    async def run(self, first: Trouble) -> Draft:
        wanted = Draft(self._wanted)
        if self._may_pass(first) and await self._trials.passes_again(wanted):
            return wanted
        draft = await self._follow_hints(wanted)
        if await self._trials.refusal(draft) is not None:
            draft = await self._strip(draft)
            # A refusal that names nothing may have been a passing one, so it must show again.
            if await self._trials.passes_again(wanted):
                return wanted
        if draft.output == limits.SMALL_OUTPUT:
            draft = await self._fitter.grow(draft)
        for knob in (SPELLING, REPLAY, *VALUED):
            if knob.value(draft.settings) != knob.value(self._wanted):
                draft = await self._put_back(knob, draft)
        return draft

    def _may_pass(self, refusal: Trouble) -> bool:
        """A fallback holds for the whole run, so a gateway's hiccup must not cause one."""
        if refusal.size is not None or self._settings_are_blameless(refusal):
            return False
        return refusal.suspects == "stream" or (refusal.suspects == "all" and not self._negotiating)

    async def _follow_hints(self, draft: Draft) -> Draft:
        for _ in range(_MOST_HINTS):
            turned = sum(knob.value(draft.settings) != knob.value(self._wanted) for knob in KNOBS)
            refusal = await self._trials.refusal(draft, in_earnest=turned <= 1)
            if refusal is None:
                break
            if refusal.size is not None:
                draft = await self._fitter.shrink(draft, refusal)
            elif self._settings_are_blameless(refusal):
                raise DeadEnd(await self._trials.outcome(draft))
            elif step := self._named_step(draft, refusal):
                draft = step
            else:
                break
        return draft

    def _settings_are_blameless(self, refusal: Trouble) -> bool:
        prompt = self._trials.prompt
        if prompt.overrides or (prompt.tools and self._wanted.tools_refused):
            return True
        return refusal.cause == "refused" and prompt.replays_broken_arguments

    def _named_step(self, draft: Draft, refusal: Trouble) -> Draft | None:
        named = [knob for knob in KNOBS[::-1] if knob.is_named_in(refusal.parameter)]
        named += [knob for knob in KNOBS[::-1] if knob.is_named_in(refusal.words)]
        if refusal.suspects == "stream":
            named = [STREAM]
        for knob in named:
            for step in self._steps(knob, draft):
                # It may be the value that is refused, and the other spelling merely ignored.
                if knob is SPELLING and step.settings.output_field not in refusal.words:
                    small = replace(draft, output=limits.SMALL_OUTPUT)
                    return step if draft == small else small
                return step
        return None

    def _steps(self, knob: Knob, draft: Draft) -> list[Draft]:
        """The knob's steps that change this request."""
        steps = [draft.using(settings) for settings in knob.steps(draft.settings)]
        body = self._trials.body(draft)
        return [step for step in steps if self._trials.body(step) != body]

    async def _strip(self, draft: Draft) -> Draft:
        stuck = await self._trials.outcome(draft)
        if stuck.trouble is None or stuck.trouble.suspects != "all":
            raise DeadEnd(stuck)
        for bare in self._bare_drafts(draft):
            refusal = await self._trials.refusal(bare)
            if refusal is None:
                return bare
            if refusal.size is not None:
                raise DeadEnd(await self._trials.outcome(bare))
        raise DeadEnd(stuck)

    def _bare_drafts(self, draft: Draft) -> Iterator[Draft]:
        """Without any optional setting, in each form that a server might insist on."""
        settings = draft.settings
        for knob in (SPELLING, REPLAY, STREAM):
            settings = knob.turned(settings, knob.value(self._wanted))
        for knob in OPTIONAL:
            settings = [settings, *knob.steps(settings)][-1]
        spellings = [settings]
        if self._negotiating:
            spellings += [*SPELLING.steps(settings), _without_output(settings, self._wanted)]
        for spelt in spellings:
            bare = Draft(spelt, limits.SMALL_OUTPUT)
            for replayed in [bare, *self._steps(REPLAY, bare)]:
                yield replayed
                yield from self._steps(STREAM, replayed)

    async def _put_back(self, knob: Knob, draft: Draft) -> Draft:
        """The closest value to the wanted one that is accepted."""
        wanted = knob.turned(draft.settings, knob.value(self._wanted))
        words = ""
        for settings in [wanted, *knob.steps(wanted)]:
            trial = draft.using(settings)
            refusal = await self._trials.refusal(trial)
            if refusal is not None and (refusal.size is not None or self._is_tight(draft)):
                trial = await self._refit(trial)  # the setting may take room in the prompt
                refusal = await self._trials.refusal(trial)
            if refusal is None:
                fallback = knob.fallback(self._wanted, trial.settings, words)
                return trial.using(with_fallback(trial.settings, fallback))
            words = words or self._trials.words(refusal)
        return draft

    def _is_tight(self, draft: Draft) -> bool:
        return self._trials.asked(draft) < self._trials.asked(Draft(self._wanted))

    async def _refit(self, draft: Draft) -> Draft:
        small = replace(draft, output=limits.SMALL_OUTPUT)
        return draft if await self._trials.refusal(small) else await self._fitter.grow(small)


def _without_output(settings: Settings, wanted: Settings) -> Settings:
    refusal = "no output limit was accepted, under either name"
    fallback = Fallback(OUTPUT, str(wanted.max_output_tokens), "not sent", refusal)
    return with_fallback(replace(settings, max_output_tokens=None), fallback)
