"""Turns a refused request into one that is accepted, giving up only what is refused.

It follows the refusal's words where they name a setting, else strips the request bare. Either way
it then puts each setting back that it can, so a wrong guess costs a request and nothing more.
"""

from collections.abc import Iterator
from dataclasses import replace

from pytest_eai.records.settings import Fallback, Settings
from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import RequestError
from pytest_eai.wire.http.receiver import SendResult
from pytest_eai.wire.http.sender import Sender
from pytest_eai.wire.negotiation.fallbacks import (
    FALLBACK_RULES,
    OPTIONAL,
    OUTPUT,
    REPLAY,
    SPELLING,
    STREAM,
    VALUED,
    FallbackRule,
    with_fallback,
)
from pytest_eai.wire.negotiation.output_limit import OutputLimitSearch
from pytest_eai.wire.negotiation.variants import DeadEnd, Variant, VariantSender
from pytest_eai.wire.request import Prompt

_MOST_HINTS = 24  # a server could name a slightly lower limit for ever


async def settle(
    sender: Sender, prompt: Prompt, settings: Settings, *, negotiating: bool = False
) -> tuple[Settings, SendResult]:
    """Send `prompt`. The settings come back changed only if the change made it work."""
    variants = VariantSender(sender, prompt, negotiating=negotiating)
    first = await variants.final(Variant(settings))
    if first.refusal is None:
        return settings, first
    try:
        variant = await _Search(variants, settings).run(first.refusal)
    except DeadEnd as end:
        # Where every variant met the same end, show the request as it was meant.
        return settings, first if end.outcome.cause == first.cause else end.outcome
    outcome = await variants.final(variant)
    return settings if outcome.refusal else variant.settings, outcome


class _Search:
    def __init__(self, variants: VariantSender, wanted: Settings) -> None:
        self._variants = variants
        self._wanted = wanted
        self._negotiating = variants.negotiating
        self._output_limit = OutputLimitSearch(variants)

    async def run(self, first: RequestError) -> Variant:
        wanted = Variant(self._wanted)
        if self._may_pass(first) and await self._variants.passes_again(wanted):
            return wanted
        variant = await self._follow_hints(wanted)
        if await self._variants.refusal(variant) is not None:
            variant = await self._strip(variant)
            # A refusal that names nothing may have been a passing one, so it must show again.
            if await self._variants.passes_again(wanted):
                return wanted
        if variant.output == limits.SMALL_OUTPUT:
            variant = await self._output_limit.grow(variant)
        for rule in (SPELLING, REPLAY, *VALUED):
            if rule.value(variant.settings) != rule.value(self._wanted):
                variant = await self._put_back(rule, variant)
        return variant

    def _may_pass(self, refusal: RequestError) -> bool:
        """A gateway's hiccup must cause no fallback, which holds for the whole run, and must not
        stand as the endpoint's word on a request."""
        if refusal.size is not None or (self._variants.prompt.tools and self._wanted.tools_refused):
            return False
        return refusal.suspects == "stream" or (refusal.suspects == "all" and not self._negotiating)

    async def _follow_hints(self, variant: Variant) -> Variant:
        for _ in range(_MOST_HINTS):
            turned = sum(
                rule.value(variant.settings) != rule.value(self._wanted) for rule in FALLBACK_RULES
            )
            refusal = await self._variants.refusal(variant, in_earnest=turned <= 1)
            if refusal is None:
                break
            if refusal.size is not None:
                variant = await self._output_limit.shrink(variant, refusal)
            elif self._settings_are_blameless(refusal):
                raise DeadEnd(await self._variants.outcome(variant))
            elif step := self._named_step(variant, refusal):
                variant = step
            else:
                break
        return variant

    def _settings_are_blameless(self, refusal: RequestError) -> bool:
        return bool(self._variants.prompt.overrides) or self._has_known_cause(refusal)

    def _has_known_cause(self, refusal: RequestError) -> bool:
        prompt = self._variants.prompt
        if prompt.tools and self._wanted.tools_refused:
            return True
        return refusal.cause == "refused" and prompt.replays_broken_arguments

    def _named_step(self, variant: Variant, refusal: RequestError) -> Variant | None:
        named = [rule for rule in FALLBACK_RULES[::-1] if rule.is_named_in(refusal.parameter)]
        named += [rule for rule in FALLBACK_RULES[::-1] if rule.is_named_in(refusal.words)]
        if refusal.suspects == "stream":
            named = [STREAM]
        for rule in named:
            for step in self._steps(rule, variant):
                # It may be the value that is refused, and the other spelling merely ignored.
                if rule is SPELLING and step.settings.output_field not in refusal.words:
                    small = replace(variant, output=limits.SMALL_OUTPUT)
                    return step if variant == small else small
                return step
        return None

    def _steps(self, rule: FallbackRule, variant: Variant) -> list[Variant]:
        """The rule's steps that change this request."""
        steps = [variant.using(settings) for settings in rule.steps(variant.settings)]
        return [step for step in steps if self._variants.differ(step, variant)]

    async def _strip(self, variant: Variant) -> Variant:
        stuck = await self._variants.outcome(variant)
        if stuck.trouble is None or stuck.trouble.suspects != "all":
            raise DeadEnd(stuck)
        for bare in self._bare_drafts(variant):
            refusal = await self._variants.refusal(bare)
            if refusal is None:
                return bare
            if refusal.size is not None:
                raise DeadEnd(await self._variants.outcome(bare))
        raise DeadEnd(stuck)

    def _bare_drafts(self, variant: Variant) -> Iterator[Variant]:
        """Without any optional setting, in each form that a server might insist on."""
        settings = variant.settings
        for rule in (SPELLING, REPLAY, STREAM):
            settings = rule.turned(settings, rule.value(self._wanted))
        for rule in OPTIONAL:
            settings = [settings, *rule.steps(settings)][-1]
        spellings = [settings]
        if self._negotiating:
            spellings += [*SPELLING.steps(settings), _without_output(settings, self._wanted)]
        for spelt in spellings:
            bare = Variant(spelt, limits.SMALL_OUTPUT)
            for replayed in [bare, *self._steps(REPLAY, bare)]:
                yield replayed
                yield from self._steps(STREAM, replayed)

    async def _put_back(self, rule: FallbackRule, variant: Variant) -> Variant:
        """The closest value to the wanted one that is accepted."""
        wanted = rule.turned(variant.settings, rule.value(self._wanted))
        words = ""
        candidates = [wanted, *rule.steps(wanted)]
        while candidates:
            trial = variant.using(candidates.pop(0))
            refusal = await self._variants.refusal(trial)
            if refusal is not None and (refusal.size is not None or self._is_tight(variant)):
                trial = await self._refit(trial)  # the setting may take room in the prompt
                refusal = await self._variants.refusal(trial)
            if refusal is None:
                if rule.field in self._variants.api.lacking:  # so a server may well refuse it
                    return trial
                fallback = rule.fallback(self._wanted, trial.settings, words)
                return trial.using(with_fallback(trial.settings, fallback))
            if not words:
                candidates[:0] = rule.offered_steps(wanted, refusal.words)
            words = words or self._variants.words(refusal) or "no reason was given"
        return variant

    def _is_tight(self, variant: Variant) -> bool:
        return self._variants.asked(variant) < self._variants.asked(Variant(self._wanted))

    async def _refit(self, variant: Variant) -> Variant:
        small = replace(variant, output=limits.SMALL_OUTPUT)
        return (
            variant if await self._variants.refusal(small) else await self._output_limit.grow(small)
        )


def _without_output(settings: Settings, wanted: Settings) -> Settings:
    refusal = "no output limit was accepted, under either name"
    fallback = Fallback(OUTPUT, str(wanted.max_output_tokens), "not sent", refusal)
    return with_fallback(replace(settings, max_output_tokens=None), fallback)
