"""What the token-probability probe says of an endpoint: its findings, and the drift gate."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

from pytest_eai.checks.drift.distance import (
    Pair,
    distance,
    enough_prompts,
    paired_replies,
    split_differently,
    temperature_factor,
)
from pytest_eai.records.drift import DriftSample
from pytest_eai.records.summary import DriftSummary, Figure, Note
from pytest_eai.stats.intervals import mean_figure

DEFAULT_LIMIT = 0.03
NOISE_MULTIPLE = 3
# A stray token or two is rounding between the sampler and the report, not a setting.
FEWEST_OFF_TOP_REPLIES = 3
LEAST_OFF_TOP_SHARE = 0.01


def compare_drift(
    sample: DriftSample, reference: DriftSample | None, max_drift: float | None
) -> DriftSummary:
    comparable = reference is not None and reference.probe == sample.probe
    pairs = paired_replies(sample, reference) if reference and comparable else []
    alike = _with_the_usual_template(pairs)
    artefact = _artefact(sample, reference, alike) if reference and comparable else None
    sampling = None if artefact or sample.problem else _hidden_sampling(sample)
    notes = tuple(note for note in (sampling, _prompt_template(pairs)) if note)
    same_text = sum(pair.reply.text_digest == pair.reference.text_digest for pair in pairs)

    reason = _obstacle(sample, reference) or artefact
    distances = []
    if reference and not reason:
        distances = distance(alike, min(sample.alternatives, reference.alternatives))
        if not enough_prompts(len(distances), sample):
            reason = f"only {len(distances)} of {sample.asked} prompts could be compared"
    summary = DriftSummary(
        distance=None,
        reason=reason,
        gate="undecided",
        text=f"Drift was not measured: {reason}.",
        same_text=same_text if pairs else None,
        prompts=len(pairs) or len(sample.replies),
        notes=notes,
    )
    if reference and not reason:
        summary = _judged(summary, mean_figure(distances), reference, max_drift)
    elif pairs:
        matches = f"{same_text} of {len(pairs)} replies were word for word the reference's"
        summary = replace(summary, text=f"{summary.text} For information, {matches}.")
    if sampling:
        text = f"It does not take the likeliest token at temperature 0. {summary.text}"
        return replace(summary, gate="fail", text=text)
    return summary


def _obstacle(sample: DriftSample, reference: DriftSample | None) -> str | None:
    if sample.problem:
        return sample.problem
    if reference is None:
        return "there are no token probabilities of a reference to compare with"
    if reference.probe != sample.probe:
        return (
            f"the reference answered probe {reference.probe}, and this is probe {sample.probe}: "
            "save the reference again"
        )
    return reference.problem and f"at the reference, {reference.problem}"


def _artefact(sample: DriftSample, reference: DriftSample, pairs: Sequence[Pair]) -> str | None:
    """A difference in how values are reported, which shows only beside the other side's."""
    if sample.problem or reference.problem:
        return None
    if sample.reasons != reference.reasons:
        side = "endpoint" if sample.reasons else "reference"
        return f"only the {side} gives reasoning tokens"
    if split_differently(pairs):
        return "one side gives log-probabilities for groups of tokens, or has another tokenizer"
    if factor := temperature_factor(pairs):
        return (
            f"its log-odds are {factor:.2f} times the reference's throughout, "
            "as when one side reports values after temperature"
        )
    return None


def _with_the_usual_template(pairs: Sequence[Pair]) -> Sequence[Pair]:
    """Leave out the odd prompt that is rendered differently: it says nothing of the numerics."""
    alike = [pair for pair in pairs if not pair.prompts_differ]
    return alike if len(alike) >= 0.75 * len(pairs) else pairs


def _judged(
    summary: DriftSummary, figure: Figure, reference: DriftSample, max_drift: float | None
) -> DriftSummary:
    limit = max_drift
    if limit is None:
        limit = max(DEFAULT_LIMIT, NOISE_MULTIPLE * (reference.noise or 0.0))
    summary = replace(summary, distance=figure, limit=limit, noise=reference.noise)
    stated = (
        f"Token probabilities are {figure.value:.4f} ± {figure.half_width:.4f} from the reference's"
    )
    against = f"the limit of {limit:.3g} ({_noise_words(reference)})"
    if figure.high <= limit:
        return replace(summary, gate="pass", text=f"{stated}, under {against}.")
    if figure.low <= limit:
        return replace(summary, text=f"{stated}, neither clearly over nor under {against}.")
    text = f"{stated}, over {against}."
    if any(note.code == "prompt-template" for note in summary.notes):
        advice = "Match the prompt template first, then the precision of weights and KV cache."
    else:
        advice = "Check the precision of the weights and the KV cache, and the checkpoint."
    note = Note("numeric-drift", f"{text} The endpoint computes something different. {advice}")
    return replace(summary, gate="fail", text=text, notes=(note, *summary.notes))


def _noise_words(reference: DriftSample) -> str:
    if reference.noise is None:
        return "the reference's own noise is unmeasured"
    unbatched = ", with one request in flight" if set(reference.in_flight) == {1} else ""
    return f"the reference's own noise is {reference.noise:.4f}{unbatched}"


def _hidden_sampling(sample: DriftSample) -> Note | None:
    tokens = sum(len(reply.steps) for reply in sample.replies)
    off_top = sum(reply.off_top for reply in sample.replies)
    replies = sum(reply.off_top > 0 for reply in sample.replies)
    if replies < FEWEST_OFF_TOP_REPLIES or off_top < LEAST_OFF_TOP_SHARE * tokens:
        return None
    return Note(
        "hidden-sampling",
        f"At temperature 0, {off_top} of {tokens:,} tokens ({off_top / tokens:.0%}), in {replies} "
        f"of {len(sample.replies)} replies, were not the likeliest. Look for a default penalty "
        "(Ollama's repeat_penalty is 1.1 unless it is set to 1.0), or an ignored temperature.",
    )


def _prompt_template(pairs: Sequence[Pair]) -> Note | None:
    differing = [pair for pair in pairs if pair.prompts_differ]
    if not differing:
        return None
    extra = median_low(
        (pair.reply.prompt_tokens or 0) - (pair.reference.prompt_tokens or 0) for pair in differing
    )
    size = f"{abs(extra):,} {'more' if extra > 0 else 'fewer'} prompt token{'s' * (abs(extra) > 1)}"
    if all(pair.reply.prompt.startswith("tools") for pair in differing):
        text = (
            f"The prompt with a tool counts {size} than at the reference, while the others match. "
            "Check how the chat template renders tools."
        )
    else:
        cause = "a hidden system prompt" if extra > 0 else "a missing default system prompt"
        text = (
            f"{len(differing)} of {len(pairs)} prompts differ in length, typically by {size} than "
            f"at the reference. Look for another chat template, or {cause}."
        )
    return Note("prompt-template", text)
