"""Sends a finding's request again with one thing changed, to learn what the fault depends on."""

import asyncio
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pytest_eai.diagnosis.evidence import labels
from pytest_eai.records.reply import Reply
from pytest_eai.records.words import listed
from pytest_eai.stages.scan import causes, rates, scope
from pytest_eai.stages.scan.asking import Case, Outcome
from pytest_eai.stages.scan.blame import UNDER_A_GRAMMAR
from pytest_eai.stages.scan.follow_up import FollowUp, Found
from pytest_eai.stages.scan.misses import BREAKS, REFUSED, RETRIED
from pytest_eai.stages.scan.probes.calls import DictatedJson
from pytest_eai.stages.scan.probes.copying import Copy
from pytest_eai.stages.scan.probes.parts import COUNT_ONLY
from pytest_eai.stages.scan.shapes import FEATURES, LOW_LIMIT, WORDS
from pytest_eai.stats.distributions import chi_square_above

_MOST_EXAMINED = 6  # kinds of miss. The others share what was learned of their kind
_STEADY_TRIES = 4
_AT_ONCE = 32
_EXPECTED = 7  # misses, were the change of no use. One or none of them shows that it is
_MOST_TRIES = 64
_EARLY = 2
_BY_CHANCE, _UNLIKELY = 0.005, 0.02
_SELDOM = 0.3  # of tries. At that rate, four in a row are no luck
# A setting or a limit causes these, and so no experiment would tell more.
_SETTLED = ("errors", "output-cap", "context-limit", "identical-repeats", "hidden-sampling")
_CRASHES = (*BREAKS, RETRIED, "window")  # but memory that requests share may run out


async def has_broken_down(follow_up: FollowUp) -> bool:
    """Says whether the scan's first requests, which passed, now fail every time."""
    early = [each for each in follow_up.first if each.case.is_dictated][:_EARLY]
    if len(early) < _EARLY or any(each.misses for each in early):
        return False
    for each in early * 5:  # which a fault of every other request hardly ever fails in a row
        if not ((again := await follow_up.attempt(each.case)) and again.counted):
            return False
    return True


async def check_triggers(follow_up: FollowUp, found: Found, *, at_load: bool = False) -> None:
    """Drops each trigger without which the fault shows as well. Luck leaves such triggers."""
    if found.miss.certain or found.basis == "unsupported" or not _is_cheap(found):
        return
    is_steady = found.repeatable and not at_load
    for trigger in list(found.triggers):
        cases = [case for each in _cases(found) if (case := _without(each, trigger, found))]
        # A steady finding's mode has had tries of its own.
        if not (cases and follow_up.has_budget) or (is_steady and trigger.endswith("streamed")):
            continue
        tries = await follow_up.attempts(_turns(cases, 2 if is_steady else _AT_ONCE))
        if is_steady and any(map(found.is_shown_by, tries)):
            tries += await follow_up.attempts(_turns(cases, 2))
        shown = list(filter(found.is_shown_by, tries))
        if len(shown) >= max(2, len(tries) * found.misses / found.tries / 2):
            found.triggers = [each for each in found.triggers if each != trigger]
            if found.repeatable:
                found.outcomes.insert(0, shown[0])
            else:
                found.features = [e for e in found.features if trigger not in scope.implied_by(e)]


async def find_causes(follow_up: FollowUp, found: Sequence[Found]) -> None:
    """Tries one finding of each kind alone, with a fresh prefix and across replicas."""
    kinds: dict[tuple[str, str], list[Found]] = {}
    for each in sorted(found, key=lambda each: -len(each.explains)):
        kinds.setdefault((each.miss.code, each.miss.sign), []).append(each)
    examined = [alike for alike in kinds.values() if _is_worth_trying(alike[0])]
    # In turn, since a request is alone only while no other is in flight.
    for first, *rest in [] if follow_up.has_broken_down else examined[:_MOST_EXAMINED]:
        await _examine(follow_up, first)
        for each in rest:
            each.shown = first.shown
    refused = [e for e in found if e.miss.sign == REFUSED and e.miss.certain and _is_cheap(e)]
    await asyncio.gather(*(_ask_later(follow_up, each) for each in refused))
    for each in found:
        if follow_up.has_broken_down and not each.miss.certain:
            each.shown = [causes.STATE]
            each.tried = "The first requests of the scan passed, and the same ones now fail."
        elif causes.LOAD in each.shown and each.repeatable:
            await check_triggers(follow_up, each, at_load=True)


async def _examine(follow_up: FollowUp, found: Found) -> None:
    cases, count, allowed = _cases(found), _STEADY_TRIES, 0
    if found.misses < found.tries:  # it spares some tries, so a few clean ones may be luck
        count *= 2
    tries: list[Outcome] = []  # at load
    if not found.repeatable:
        tries = await follow_up.attempts(_turns(cases, _AT_ONCE))
        if len(set(_labels(found, tries))) > 1:
            tries += await follow_up.attempts(_turns(cases, _AT_ONCE))
        if spared := _spared_replicas(found, tries):
            found.shown = [causes.REPLICA]
            found.tried += f" {spared}"
            return
        if set_in := await _has_set_in(follow_up, found):
            found.shown = [causes.STATE]
            found.tried += f" {set_in}"
            return
        rate = sum(map(found.is_shown_by, tries)) / max(1, len(tries))
        count, allowed = math.ceil(_EXPECTED / max(rate, 1e-3)), 1
        if rate < _SELDOM and await _goes_by_the_prompt(follow_up, found):
            found.shown = [causes.BY_PROMPT]
            found.tried += " The very same prompts fail every time, and most others like them pass."
            return
        if count <= 2 * _MOST_TRIES:
            await _try_without_groups(follow_up, found, count)
        if count > _MOST_TRIES:
            return

    async def fresh(case: Case, *, alike: bool = False) -> Outcome | None:
        asker = replace(follow_up.asker, is_fresh=True, opens_alike=alike)
        return await follow_up.attempt(case, asker)

    alone: list[Outcome | None] = []
    for case in _turns(cases, count):
        alone.append(await follow_up.attempt(case))
        if not _is_gone(found, alone, allowed):
            break
    else:
        if await _shows_at_load(follow_up, found, tries, alone):
            found.shown = [causes.LOAD]
            found.tried += (
                f" It happens under load, and did not in {count} requests that were sent alone."
            )
        return
    anew = [await fresh(cases[0])] if found.repeatable else []
    # An unsteady fault stays away for one round by luck, about once in a hundred times.
    for more in (count - 1,) if found.repeatable else (count, count):
        if _is_gone(found, anew, allowed):
            anew += await asyncio.gather(*map(fresh, _turns(cases, more)))
    if _is_gone(found, anew, allowed):
        if _may_be_hidden(anew):
            return
        # New text also changes the prompt's length. The same text again does only that.
        again = [await fresh(case, alike=True) for case in _turns(cases, count + 1)]
        if _is_gone(found, again, allowed):
            found.shown = [causes.BY_PROMPT]
            found.tried += " It goes away when the prompt is a few words longer, cached or not."
        else:
            found.shown = [causes.CACHE]
            found.tried += " It goes away when the request opens with text that no cache has seen."
    elif await _is_on_the_way_in(follow_up, found):
        found.shown = [causes.RENDERING]
        found.tried += " The same text comes through when the prompt spells it with escapes."
    elif await _needs_no_schema(follow_up, found, count, allowed):
        found.shown = [causes.TEXT]
        found.tried += " It also happens when the same JSON is asked for without a schema."
    elif any(e and found.is_shown_by(e) for e in anew):
        found.tried += causes.RULED_OUT
        found.likely = [each for each in found.likely if each not in causes.ON_A_HIT]
        if found.miss.sign in BREAKS and found.repeatable and LOW_LIMIT not in found.features:
            await _try_a_short_reply(follow_up, found)


async def _ask_later(follow_up: FollowUp, found: Found) -> None:
    """Notes a refusal that does not last. Shrinking then found its triggers by luck."""
    first = found.outcomes[0]
    later = await follow_up.attempt(first.case, turn=first.turn)
    if later and not later.exchange.failure:
        found.features = [*found.triggers, *found.features]  # which keeps its id
        found.shown, found.triggers = [causes.PASSING], ()
        found.tried += " The same request was accepted later."


async def _try_without_groups(follow_up: FollowUp, found: Found, count: int) -> None:
    """Notes a group of features that a fault needs, where it is too rare to be shrunk."""
    cases = _cases(found)
    changes = []
    for group, words in causes.GROUPS.items():
        having = [[n for n, v in e.shape.items() if WORDS.get(f"{n}:{v}") in words] for e in cases]
        others = [e.shaped(**dict.fromkeys(of, "")) for e, of in zip(cases, having, strict=True)]
        if all(having):
            changes.append((f"without {group}", words, others))
    is_untried = "streamed" not in found.triggers and not follow_up.asker.streams_only
    if is_untried and all(each.mode == "streamed" for each in cases):
        changes.append(("unstreamed", {"streamed"}, [each.shaped(stream="") for each in cases]))
    for change, words, others in changes:
        if not all(each.can_show(found.miss) for each in others):
            continue
        turns = _turns(others, max(count, _AT_ONCE))  # at the load at which it was counted
        if _is_gone(found, await asyncio.gather(*map(follow_up.attempt, turns)), 1):
            found.likely = [*found.likely, *(each for each in cases[0].features if each in words)]
            found.tried += f" It goes away {change}."
            return


async def _has_set_in(follow_up: FollowUp, found: Found) -> str:
    """Says how the requests from before a fault first showed do now, if that is clearly worse."""
    before = itertools.takewhile(lambda each: not found.is_shown_by(each), follow_up.first)
    early = [each for each in before if each.case.is_dictated and not each.case.length]
    early = early[:_MOST_TRIES]
    now = await follow_up.attempts(e.case for e in early) if len(early) >= _AT_ONCE / 2 else []
    misses, at_first = (sum(bool(each.counted) for each in tries) for tries in (now, early))
    is_worse = rates.excess_p_value(misses, len(now), at_first, len(early)) < _BY_CHANCE
    if not (is_worse and any(map(found.is_shown_by, now))):
        return ""
    return f"Of the scan's first {len(early)} easy requests {at_first} failed, and now {misses} do."


async def _goes_by_the_prompt(follow_up: FollowUp, found: Found) -> bool:
    """Says whether the requests that showed a rare fault show it again, word for word and alone."""
    first = [each for each in found.outcomes if each.case.is_dictated and not each.case.length]
    if len(first) < _STEADY_TRIES:
        return False
    for each in first[:_STEADY_TRIES]:
        again = await follow_up.attempt(each.case, turn=each.turn)
        if not (again and found.is_shown_by(again)):
            return False
    return True


async def _is_on_the_way_in(follow_up: FollowUp, found: Found) -> bool:
    """Says whether a text is changed before the model reads it, and not after it writes it."""
    case = found.outcomes[0].case
    if not (found.repeatable and isinstance(case, Copy)) or "via" in case.shape:
        return False
    tries = await follow_up.attempts([case.shaped(escaped="on")] * 2)
    return len(tries) == 2 and not any(each.misses for each in tries)


async def _needs_no_schema(follow_up: FollowUp, found: Found, count: int, allowed: int) -> bool:
    """Says whether a value that is changed under a schema is changed with no grammar at work."""
    cases = [case.shaped(unbound="on") for case in _cases(found) if isinstance(case, DictatedJson)]
    if found.miss.sign in UNDER_A_GRAMMAR or found.miss.code != "structured-output" or not cases:
        return False
    tries = await follow_up.attempts(_turns(cases, count))
    return sum(map(found.is_shown_by, tries)) > allowed + 1


async def _shows_at_load(
    follow_up: FollowUp, found: Found, earlier: list[Outcome], alone: Sequence[Outcome | None]
) -> bool:
    """Says whether requests that are sent together fail, and clearly more often than `alone`."""
    if follow_up.asker.client.concurrency < 2:
        return False
    tries = await follow_up.attempts(_turns(_cases(found), _AT_ONCE if _is_cheap(found) else 4))
    misses, before = (sum(map(found.is_shown_by, each)) for each in (tries, earlier))
    by_itself = sum(each is None or found.is_shown_by(each) for each in alone)
    chance = rates.excess_p_value(misses + before, len(tries + earlier), by_itself, len(alone))
    return misses > 1 and (found.repeatable or chance < _UNLIKELY)


async def _try_a_short_reply(follow_up: FollowUp, found: Found) -> None:
    """Notes whether an error comes before the model writes, or of what it has written."""
    asker = replace(follow_up.asker, most_tokens=COUNT_ONLY)
    if not (outcome := await follow_up.attempt(found.outcomes[0].case, asker)):
        return
    stays = found.is_shown_by(outcome)
    found.shown = [causes.READING if stays else causes.WRITING]
    found.tried += f" It {'stays' if stays else 'goes away'} if the reply is cut to a few tokens."


def _is_gone(found: Found, tries: Sequence[Outcome | None], allowed: int) -> bool:
    """Says whether tries are free of a finding. One with no reply cannot say so."""
    return sum(each is None or found.is_shown_by(each) for each in tries) <= allowed


def _may_be_hidden(tries: Sequence[Outcome | None]) -> bool:
    """Says whether more tries are wrong in other ways than a model's slips explain."""
    unclear = sum(bool(each.inconclusive or each.counted) for each in tries if each)
    return unclear > 1 + _SELDOM * len(tries)


def _spared_replicas(found: Found, tries: Sequence[Outcome]) -> str:
    """Says which replicas fail, if the misses are clearly not spread evenly over them."""
    named = _labels(found, tries)
    every = Counter(named)
    missed = Counter(name for name, e in zip(named, tries, strict=True) if found.is_shown_by(e))
    rate = missed.total() / max(1, len(tries))
    if len(every) < 2 or missed.total() < _STEADY_TRIES or rate == 1:
        return ""
    scatter = sum((missed[k] - n * rate) ** 2 / (n * rate * (1 - rate)) for k, n in every.items())
    if chi_square_above(len(every) - 1, scatter) >= rates.ALPHA:
        return ""
    worst = [name for name, n in missed.most_common(3) if name and n > every[name] * rate]
    return f"It affects replies with {listed(worst)}, and spares others." if worst else ""


def _labels(found: Found, tries: Sequence[Outcome]) -> list[str]:
    """Names the replica of each try. An error has only its headers to tell that by, so for a
    finding of errors, what the replies' bodies say is left out too."""
    replies = [each.exchange.reply or Reply() for each in tries]
    if found.outcomes[0].exchange.failure or found.miss.code == "errors":
        errors = (each.exchange.first_failure or each.exchange.failure for each in tries)
        replies = [Reply(replica=(e or r).replica) for e, r in zip(errors, replies, strict=True)]
    return [
        " ".join(f"{k} {v}" for k, v in named.items() if k != "model" or len(named) == 1)
        for named in map(labels, replies)
    ]


def _is_worth_trying(found: Found) -> bool:
    miss, case = found.miss, found.outcomes[0].case
    # With no first miss behind it, a finding is of many replies together.
    is_settled = case.shows_once or not found.explains or causes.UNBATCHED in found.shown
    if not (miss.sign in _CRASHES and (found.outcomes[0].exchange.failure or not miss.certain)):
        is_settled |= miss.code in _SETTLED or bool(miss.tokens)
    is_of_many = miss.code == "short-reasoning" and miss.certain
    return not (is_settled or is_of_many) and (found.repeatable or _is_cheap(found))


def _is_cheap(found: Found) -> bool:
    return bool(_cases(found)) and _cases(found)[0].is_cheap and not found.miss.tokens


def _cases(found: Found) -> list[Case]:
    cases = [each.case for each in found.outcomes[: 1 if found.repeatable else None]]
    cases = [case for case in cases if not case.shows_once]
    return [case for case in cases if case.is_dictated and not case.length] or cases[:1]


def _turns(cases: Sequence[Case], count: int) -> list[Case]:
    return list(itertools.islice(itertools.cycle(cases), count))


def _without(case: Case, trigger: str, found: Found) -> Case | None:
    """Gives a case that lacks a trigger and can still show the finding, if there is one."""
    having = [
        name
        for name, level in case.shape.items()
        if name in FEATURES and trigger in scope.implied_by(FEATURES[name][level])
    ]
    other = case.shaped(
        **dict.fromkeys(having, ""), **({"stream": "on"} if trigger == "unstreamed" else {})
    )
    other = other.without([each for each in case.given if trigger == f"with {each.kind}"])
    is_free = not scope.all_hold([trigger], other.features)
    return other if is_free and other.can_show(found.miss) else None
