"""Faults that hit only some replies: anywhere, under load, or on some replicas."""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace

from pytest_eai.diagnosis.evidence import labels
from pytest_eai.records import false_alarms
from pytest_eai.records.reply import Reply
from pytest_eai.records.words import commonest, listed
from pytest_eai.stages.scan import causes, scope
from pytest_eai.stages.scan.asking import Case, Outcome, from_length
from pytest_eai.stages.scan.blame import STRAYS_AS_PROOFS, STRAYS_TO_FAIL
from pytest_eai.stages.scan.follow_up import FollowUp, Found, cost
from pytest_eai.stages.scan.misses import ALSO_ANSWERED, RETRIED, Miss, Strength
from pytest_eai.stages.scan.probes.counts import HOSTS_DIFFER
from pytest_eai.stages.scan.shapes import RARE_FEATURES
from pytest_eai.stats.distributions import at_least

EVERY_REPLY = "every reply"
REPLICAS = "replicas"
ALPHA = false_alarms.SCAN / 30  # a scan makes up to about thirty such tests
_ALLOWED_SLIPS = {Strength.SLIP: 0.2, Strength.HINT: 0.1, Strength.PROOF: 0.1}
_TOP_UPS = (10, 20, 40, 60)
_CRASH_TOP_UPS = (16, 32, 64, 128, 256)
_DEAR_TRIES = 12
_PASSING_ERRORS = 0.02  # of requests: as many as may end in errors in an eval
_RESTART_TRIES = 100  # with hardly an error, which show that the earlier ones have passed
_ALONE_TRIES = 48
_SEVERAL = 3  # misses
_BY_CHANCE, _UNLIKELY = 0.001, 0.03  # that all of some misses share a feature


def excess_p_value(misses: int, tries: int, other_misses: int, other_tries: int) -> float:
    """Tests for more misses than the other side has, by Fisher's exact test, one-sided."""
    from pytest_eai.stats.paired import Stratum, fewer_hits_p_value  # numpy is slow to import

    stratum = Stratum(tries - misses, tries, other_tries - other_misses, other_tries)
    return fewer_hits_p_value([stratum]) if tries and other_tries else 1.0


def exposed(found: Found, first: Sequence[Outcome]) -> list[Outcome]:
    """Picks the first tries that could have shown a finding, whatever its triggers."""
    probes = {each.case.probe for each in found.explains}
    alike = (each for each in first if found.miss.anywhere or each.case.probe in probes)
    return [each for each in alike if each.case.can_show(found.miss)]


async def intermittent(follow_up: FollowUp) -> list[Found]:
    """Finds faults among the misses that no request shows on every try."""
    # A reply that quotes no code says nothing of any one part.
    slipped = {
        id(each.exchange) for each in follow_up.missed if each.miss.strength == Strength.SLIP
    }
    lucky = {each: f for f in follow_up.found if not f.repeatable for each in f.explains}
    groups = defaultdict(list)
    for each in [*lucky, *follow_up.unexplained]:
        is_blank = each.miss.suspected and id(each.exchange) in slipped
        if each in lucky or (each.counted and not is_blank):
            groups[each.miss.key if each.miss.suspected else each.miss.sign].append(each)
    rated = (_rate(follow_up, group, lucky.get(group[0])) for group in groups.values())
    findings = list(filter(None, await asyncio.gather(*rated)))
    follow_up.explained.update(each for f in findings if not f.miss.rare for each in f.explains)
    return findings


async def _rate(
    follow_up: FollowUp, missed: list[Outcome], confirmed: Found | None
) -> Found | None:
    """Judges misses of one sign by their rate. `confirmed` is a finding that some of them made."""
    found = gathered(missed)
    miss, outcomes = found.miss, found.outcomes
    # A fault's misses in one probe make the model look weak in all the others.
    cases = [each.case for each in outcomes if each.miss.code == miss.code]
    often = (probe for probe, n in Counter(each.probe for each in cases).items() if n >= _SEVERAL)
    able = {probe for probe in often if not follow_up.is_weak(probe)}
    case = next((each for each in cases if each.probe in able), cases[0])
    # An able model may still have trouble with one value, about half of the time.
    subjects = {each.miss.subject for each in missed}
    is_narrow = bool(outcomes[0].miss.subject) and not miss.suspected and len(subjects) < 4
    found.misses, found.tries = len(outcomes), len(follow_up.first)
    find_triggers(found, exposed(found, follow_up.first))
    rule = follow_up.blame(miss, case, "sometimes", len(outcomes))
    if confirmed:
        if rule.basis == "rate":
            found.misses, found.tries = confirmed.misses, confirmed.tries
        found.miss = replace(confirmed.miss, code=miss.code, subject=miss.subject)
        return found
    if rule.basis != "rate":
        is_faint = rule.status == "warned"
        if is_faint and miss.sign in STRAYS_AS_PROOFS:
            is_faint = not await _comes_again(follow_up, found)
        found.miss = replace(miss, rare=is_faint, tolerated=is_faint)
        return found
    is_few = len(outcomes) < (6 if miss.strength == Strength.SLIP else 3)
    if is_few or is_narrow or follow_up.blame(miss, case, "often").basis == "rate":
        return None
    return found if await _is_over_slips(follow_up, found) else None


def gathered(missed: list[Outcome]) -> Found:
    """Makes one finding of misses that have one sign, and that no request shows on every try."""
    outcomes = sorted({id(each.exchange): each for each in missed}.values(), key=cost)
    code = commonest(each.miss.code for each in outcomes)
    miss = next(each.miss for each in outcomes if each.miss.code == code)
    subject = miss.subject if len({each.miss.subject for each in missed}) == 1 else ""
    return Found(replace(miss, subject=subject, tokens=None), outcomes, missed, repeatable=False)


def find_triggers(found: Found, exposed: Sequence[Outcome]) -> None:
    """Notes what all its requests had. That is a trigger where chance cannot explain it."""

    def having(feature: str, outcomes: Sequence[Outcome]) -> int:
        return sum(scope.all_hold([feature], each.case.features) for each in outcomes)

    count, shortest = len(found.outcomes), found.outcomes[0].case
    features = (each for feature in shortest.features for each in scope.implied_by(feature))
    found.features = [
        each
        for each in dict.fromkeys(features)
        if having(each, found.outcomes) == count and each != f"with {found.miss.subject}"
    ]
    chances = {e: (having(e, exposed) / max(1, len(exposed))) ** count for e in found.features}
    found.triggers = scope.strongest(each for each in chances if chances[each] < _BY_CHANCE)
    found.likely = [each for each in chances if _BY_CHANCE <= chances[each] < _UNLIKELY]


async def _topped_up(
    follow_up: FollowUp, found: Found, cases: Sequence[Case], counts: Sequence[int] = _TOP_UPS
) -> AsyncIterator[int]:
    """Adds batches of tries to a finding's counts, and yields each one's size."""
    turns = itertools.cycle(cases)
    for count in counts:
        tries = await follow_up.attempts(itertools.islice(turns, count))
        found.misses += sum(map(found.is_shown_by, tries))
        found.tries += count
        yield count


async def _comes_again(follow_up: FollowUp, found: Found) -> bool:
    """Asks on for a miss that no model can cause, until there are enough of them to be sure."""
    async for _ in _topped_up(follow_up, found, [each.case for each in found.outcomes]):
        if found.misses >= STRAYS_TO_FAIL:
            return True
    return False


async def _is_over_slips(follow_up: FollowUp, found: Found) -> bool:
    """Asks a finding's requests again, and says whether they miss clearly more than by slips."""
    miss, own = found.miss, {id(each.exchange) for each in found.outcomes}
    others = {id(each.exchange) for each in follow_up.first if each.case.is_dictated} - own
    slipped = {id(each.exchange) for each in follow_up.unexplained if each.counted}
    usual = len(others & slipped) / max(1, len(others))
    allowed = min(0.9, max(_ALLOWED_SLIPS[miss.strength], 1.5 * usual))
    is_plain = miss.strength == Strength.PROOF and not miss.certain and miss.code != "errors"
    short = (each.case for each in found.outcomes if not each.case.length)
    cheap = [case for case in short if case.is_dictated or (is_plain and not case.is_basic)]
    cases = cheap or [each.case for each in found.outcomes]
    found.misses = found.tries = 0
    async for count in _topped_up(follow_up, found, cases, _TOP_UPS if cheap else _TOP_UPS[:1]):
        if found.misses and at_least(found.misses, found.tries, allowed) < ALPHA:
            return True
        if not found.misses or (found.tries > count and found.misses <= allowed * found.tries):
            break
    return False


async def under_load(follow_up: FollowUp, burst: Sequence[Outcome]) -> Found | None:
    """Finds a fault that needs load: that of a burst of small requests, or else that of the whole
    first round, whose long prompts and replies fill the server's memory."""
    if found := await _gone_alone(follow_up, burst, "in a burst"):
        await _try_without_schemas(follow_up, found, len(burst))
        return found
    easy = [e for e in follow_up.first if e.case.is_dictated and not e.case.length]
    return await _gone_alone(follow_up, [e for e in easy if e not in burst], "among others")


async def _gone_alone(follow_up: FollowUp, burst: Sequence[Outcome], where: str) -> Found | None:
    """Sends the missed ones of some requests again, one at a time."""
    missed = [each for each in burst if each.counted]
    misses_alone = 0
    for tries, outcome in enumerate(itertools.islice(itertools.cycle(missed), _ALONE_TRIES), 1):
        if excess_p_value(len(missed), len(burst), misses_alone, _ALONE_TRIES) >= ALPHA:
            break
        alone = await follow_up.attempt(outcome.case)
        misses_alone += alone is None or bool(alone.counted)
        if 2 * misses_alone > tries + 6:
            break
        if excess_p_value(len(missed), len(burst), misses_alone, tries) < ALPHA:
            first = missed[0].counted[0]
            what = (
                f"{len(missed)} of {len(burst)} easy requests go wrong {where}, and "
                f"{misses_alone} of {tries} when sent alone. In one, {first.what}"
            )
            miss = Miss("cross-talk", "load", Strength.PROOF, what, probe=outcome.case.probe)
            return Found(miss, missed, triggers=["under load"], repeatable=False)
    return None


async def _try_without_schemas(follow_up: FollowUp, found: Found, size: int) -> None:
    """Notes a fault of load that needs requests with a schema and others in one batch."""
    kinds = {"format" in each.case.shape for each in found.outcomes}
    cases = itertools.islice(itertools.cycle(each.case for each in found.outcomes), size)
    if len(kinds) == 1:
        misses = sum(bool(each.counted) for each in await follow_up.attempts(cases))
        if excess_p_value(len(found.outcomes), size, misses, size) < _BY_CHANCE:
            found.shown = [causes.BESIDE_GRAMMAR]
            found.tried = "It goes away once no batch has requests both with and without a schema."


async def passing_errors(follow_up: FollowUp, sign: str) -> Found | None:
    """Finds requests that meet an error now and then, which our own retries would hide."""
    told = {id(each.exchange) for each in follow_up.explained if each.miss.code == "errors"}
    hit = [e for e in follow_up.first if e.setback == sign and id(e.exchange) not in told]
    hit.sort(key=cost)
    # No chance makes a request fail on several retries, and pass later.
    failed = [e for e in hit if e.exchange.failure and e.exchange.broken_draws >= _SEVERAL]
    later = await follow_up.attempts(each.case for each in failed[:_SEVERAL])
    answered = [each.case for each in later if not each.exchange.failure]
    if not (hit := [e for e in hit if not e.exchange.failure or e.case in answered]):
        return None
    what = "requests are refused with a 4xx error, and then accepted when they are sent again"
    if sign == RETRIED:
        error = str(hit[0].exchange.first_failure).rstrip(".")
        what = error + ALSO_ANSWERED
    is_rare = all(each.case.has_any(RARE_FEATURES) for each in hit)
    miss = Miss("errors", sign, Strength.PROOF, what, rare=is_rare, anywhere=True)
    found = gathered([replace(each, misses=[miss]) for each in hit])
    find_triggers(found, follow_up.first)
    found.misses, found.tries = len(hit), len(follow_up.first)
    if len(answered) > 1:
        return found
    # One restart breaks all that is in flight, so the error must come again. And a fault of one
    # kind of request is rare among all, so those that it hit are the ones to ask.
    misses, tries = found.misses, found.tries

    def chance(misses: int, tries: int) -> float:
        return at_least(misses, tries, _PASSING_ERRORS) if misses else 1.0

    cases = [each.case for each in hit if each.case.is_cheap]
    counts: Sequence[int] = _CRASH_TOP_UPS
    if not cases:  # only long prompts or replies meet it
        cases = [each.case for each in hit if not each.case.shows_once]
        counts = (_DEAR_TRIES,) if len(cases) >= _SEVERAL else ()
        found.likely = [*found.likely, *(e for case in cases for e in from_length(case.length))]
    found.misses = found.tries = 0
    async for _ in _topped_up(follow_up, found, cases, counts):
        again = chance(found.misses, found.tries)
        in_all = chance(misses + found.misses, tries + found.tries)
        if again < ALPHA or (in_all < ALPHA and found.misses >= _SEVERAL):
            return found
        is_over = found.tries > _RESTART_TRIES and found.misses < _SEVERAL
        if is_over or (in_all > _UNLIKELY and found.misses <= 2 * _PASSING_ERRORS * found.tries):
            break
    return None


def uneven(first: Sequence[Outcome]) -> Iterator[Found]:
    """Finds a replica that misses more than the others, and replies that name other models."""
    by_label: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in first:
        for name, value in labels(outcome.exchange.reply or Reply()).items():
            by_label[name][value].append(outcome)
    splits = []
    for name, groups in by_label.items():
        missed = {v: [o for o in of if o.counted] for v, of in groups.items()}
        misses, tries = sum(map(len, missed.values())), sum(map(len, groups.values()))
        for value, own in missed.items() if len(groups) > 1 else ():
            counts = len(own), len(groups[value]), misses - len(own), tries - len(groups[value])
            splits.append((excess_p_value(*counts) * len(groups), f"{name} {value}", counts, own))
    if splits and (worst := min(splits, key=lambda split: split[0]))[0] < ALPHA:
        _, label, (misses, tries, other_misses, other_tries), own = worst
        what = (
            f"{misses} of {tries} replies with {label} are wrong, and {other_misses} of the other "
            f"{other_tries}. In one, {own[0].counted[0].what}"
        )
        miss = Miss("uneven-fleet", "misses", Strength.PROOF, what, probe=REPLICAS)
        yield Found(miss, own, repeatable=False)
    if len(models := by_label["model"]) > 1:
        what = f"replies name different models: {listed(sorted(models)[:4])}"
        miss = Miss("uneven-fleet", "models", Strength.PROOF, what, rare=True, probe=REPLICAS)
        yield Found(
            replace(miss, tolerated=True), [each[0] for each in models.values()], repeatable=False
        )


def split_counts(same: Sequence[Outcome]) -> Iterator[Found]:
    """Finds replicas with another template or tokenizer, by the token counts of one request."""
    counts = [
        each.exchange.reply.usage.prompt_tokens if each.exchange.reply else None for each in same
    ]
    clusters = [(tokens, n) for tokens, n in Counter(filter(None, counts)).most_common(2) if n > 1]
    if len(clusters) == 2:
        (usual, times), (other, other_times) = clusters
        what = (
            f"the same prompt is counted as {usual:,} tokens {times} times, "
            f"and as {other:,} tokens {other_times} times"
        )
        miss = Miss("uneven-fleet", "counts", Strength.PROOF, what, probe=REPLICAS)
        outcomes = [same[counts.index(tokens)] for tokens in (other, usual)]
        slight = ["slightly"] if abs(usual - other) <= HOSTS_DIFFER else []
        miss = replace(miss, rare=bool(slight), tolerated=True)
        yield Found(miss, outcomes, triggers=slight, repeatable=False)
