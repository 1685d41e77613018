"""Gives each finding its cause, by its own experiments and by what the other findings show."""

from collections.abc import Sequence

from pytest_eai.records.reply import Reply
from pytest_eai.stages.scan import causes
from pytest_eai.stages.scan.asking import Outcome
from pytest_eai.stages.scan.follow_up import Found
from pytest_eai.stages.scan.misses import Strength
from pytest_eai.stages.scan.roots import may_follow
from pytest_eai.stages.scan.shapes import IN_A_PLAIN_CALL
from pytest_eai.stats.distributions import at_least

_MECHANICAL = ("tool-arguments", Strength.HINT)
_OF_TEXT = ("garbled-output", "prompt-dropped")
_SEVERAL = 4  # replies
_END_TOKENS = 3
_MOST = 0.6  # of replies, which is more than one replica of two gets
_UNLIKELY = 0.02


def assign_causes(found: Sequence[Found], first: Sequence[Outcome]) -> None:
    """Gives each finding its cause. `first` holds the first try of every case."""
    for each in found:
        # A plain call has a worked example before it, which no experiment took away.
        had = [one for one in each.features if each.repeatable and one != IN_A_PLAIN_CALL]
        miss, needs = each.miss, [*each.triggers, *each.likely, *had]
        if miss.sign == "load":  # it goes by what the burst's replies showed
            seen = [one.counted[0] for one in each.outcomes]
            garbled = [one for one in seen if one.code == "garbled-output"]  # by no call's parser
            miss = (garbled if len(garbled) >= _SEVERAL else seen)[0]
            each.shown = each.shown or [causes.LOAD]
        kinds = each.outcomes[0].case.kinds if each.repeatable else []
        subject = miss.subject or next(iter(kinds), "")
        each.cause = causes.cause_of(miss.code, miss.sign, needs, subject, each.shown, miss.what)
        if each.cause == causes.CACHE and causes.RULED_OUT in each.tried:
            if miss.sign == "cache":
                each.cause = causes.NOISE
            else:  # it needs a request before it, which had the same fresh opening
                each.tried = each.tried.replace(causes.RULED_OUT, "")
        if miss.sign == "empty" and all(map(_is_unwritten, each.outcomes)):
            each.cause = causes.if_unwritten(each.cause, needs)
    # A basic request is never shrunk, so one that was tells more about the same miss.
    shrunk = {e.miss.sign: e.cause for e in found[::-1] if not (_is_basic(e) or e.miss.rare)}
    for each in (each for each in found if _is_basic(each) and not each.shown):
        if (cause := shrunk.get(each.miss.sign)) not in (None, causes.PASSING):
            each.cause = cause
    # A part that is seen to fail by itself accounts for more of the same, whatever that needs.
    plain = {each.cause for each in found if each.basis == "fault" and not each.miss.rare}
    for each in found:
        usual = causes.cause_of(each.miss.code, each.miss.sign, ())
        if usual and usual in plain and not each.shown and each.miss.code != "errors":
            each.cause = usual
    for each in found:
        others = [one.cause for one in found if not (one.shared or one.miss.rare)]
        each.cause = causes.joined(each.miss.sign, each.cause, others)
    _allow_for_chance([each for each in found if each.explains and not each.shared], first)


def _allow_for_chance(found: Sequence[Found], first: Sequence[Outcome]) -> None:
    """Corrects the causes of faults that one and the same request shows only now and then."""
    unsteady = [each for each in found if not (each.repeatable or each.shown)]
    others = [each.miss for each in unsteady if each.miss.is_counted and not each.miss.subject]
    in_text = {miss.code for miss in others if miss.code in _OF_TEXT or miss.sign == "not-json"}
    for each in unsteady:
        miss = each.miss
        is_value = miss.code in ("tool-arguments", "structured-output") and miss.sign == "changed"
        if is_value and in_text - {miss.code, "tool-arguments"} and not each.triggers:
            each.cause = causes.NOISE  # no parser changes words at random, and in several channels
    easy = [bool(e.counted) for e in first if e.case.is_dictated and not e.case.is_demanding]
    if sum(easy) > _MOST * len(easy):
        return
    for part, other in causes.ON_ONE_REPLICA.items():
        alike = [each for each in found if each.cause and each.cause.part == part]
        needs = {one for each in alike for one in (*each.triggers, *each.likely)}
        # Chance decides where a stream is cut into pieces, and so what a gateway makes of it.
        is_random = not needs & causes.MODES
        if other == causes.AT_RANDOM:  # but a sampler stays likelier, unless greedy replies have it
            shapes = (e.case.shape for one in alike if not one.triggers for e in one.outcomes)
            is_random &= any(each.get("sampling") == "greedy" for each in shapes)
        if is_random and all(each in unsteady and _may_spare_half(each) for each in alike):
            for each in alike:
                each.cause = other


def _may_spare_half(found: Found) -> bool:
    return at_least(found.misses, found.tries, 1 / 2) > _UNLIKELY


def _is_basic(found: Found) -> bool:
    return found.outcomes[0].case.is_basic or IN_A_PLAIN_CALL in found.outcomes[0].case.built_in


def _is_unwritten(outcome: Outcome) -> bool:
    reply = outcome.exchange.reply or Reply()
    tokens = reply.usage.completion_tokens if reply.usage.prompt_tokens else None
    return tokens is not None and tokens <= _END_TOKENS and not reply.reasoning


def may_be_effect(found: Found) -> bool:
    """Says whether a fault that spoils replies could be all there is to a finding."""
    miss = found.miss
    if found.shown:
        return bool(found.cause and found.cause.part in causes.PARSER_OR_MODEL)
    # Noise does not change a value in one way every time.
    return may_follow(miss) and not (found.repeatable and (miss.code, miss.strength) == _MECHANICAL)
