"""What is wrong with an endpoint, in the few plain words that a decision has room for."""

import re

from pytest_eai.records.summary import EndpointSummary, Note, NoteCode, Summary
from pytest_eai.report import details, numbers, wording

IN_PLAIN_WORDS: dict[NoteCode, str] = {
    "parameter-fallback": "it refuses a setting that it should take",
    "no-streaming": "it does not stream as asked",
    "output-cap": "replies are cut off at an output limit",
    "context-limit": "long prompts are refused",
    "context-truncated": "long prompts are silently shortened",
    "tool-markup": "tool calls leak into the reply as text",
    "tool-arguments": "tool calls arrive damaged",
    "short-reasoning": "it reasons less than it should",
    "empty-answer": "answers go missing",
    "repetition": "replies get stuck in a loop",
    "identical-repeats": "repeats get the same reply",
    "numeric-drift": "it computes something other than the reference does",
    "hidden-sampling": "it does not sample as asked",
    "prompt-template": "prompts are rendered in another way",
    "prompt-dropped": "parts of a request do not reach the model",
    "structured-output": "replies break the format that was asked for",
    "garbled-output": "text arrives garbled",
    "token-leak": "special tokens leak into replies",
    "cross-talk": "replies hold text of other requests",
    "uneven-fleet": "its replicas do not behave alike",
    "errors": "requests end in errors",
}
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z\d])")


def in_plain_words(note: Note) -> str:
    return IN_PLAIN_WORDS.get(note.code) or first_sentence(note.text)


def in_brief(note: Note) -> str:
    aside = f"{note.code}, {note.status}" if note.status not in (None, "failed") else note.code
    return f"{in_plain_words(note)} ({aside})"


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(" ".join(text.split()), maxsplit=1)[0].removesuffix(".")


def why_it_fails(summary: Summary, endpoint: EndpointSummary) -> str:
    """What follows its name in a sentence."""
    if failed := [note for note in endpoint.notes if note.status == "failed"]:
        more = len({note.code for note in failed}) - 1
        others = f" (and {numbers.counted(more, 'other fault')})" if more else ""
        return f"has a fault: {in_plain_words(failed[0])}{others}"
    if probe := next((each for each in endpoint.probes if each.status == "failed"), None):
        return f"fails the probe {probe.name}: {first_sentence(probe.detail)}"
    if endpoint.ratio and endpoint.verdict != "none":
        return _of_accuracy(endpoint, numbers.percent(endpoint.ratio.value))
    if (drift := endpoint.drift) and drift.gate == "fail" and drift.notes:
        return f"differs from the reference: {in_plain_words(drift.notes[0])}"
    return f"fails. {first_sentence(endpoint.reason or wording.standing(summary, endpoint))}"


def _of_accuracy(endpoint: EndpointSummary, percent: str) -> str:
    if endpoint.verdict == "above":
        return f"is above the reference, at {percent}, which often means a broken reference"
    at = f"is at {percent} of the reference"
    costliest = max(endpoint.gap, key=lambda part: part.loss, default=None)
    notes = [note for note in details.notes(endpoint) if not note.status and note.code != "user"]
    for note in notes:
        if costliest and note.code == costliest.cause:
            return f"{at}, mainly because {in_plain_words(note)}"
    if notes:  # seen, though not shown to be what costs the most
        return f"{at}, and {in_plain_words(notes[0])}"
    how = ", a loss that shows task by task" if endpoint.verdict == "within" else ""
    return f"{at}{how}, and its replies show no cause"


def what_is_missing(summary: Summary, endpoint: EndpointSummary) -> str:
    """What follows an undecided endpoint's name in a sentence."""
    if endpoint.repeats_needed and endpoint.ratio:
        return (
            f"needs about {max(endpoint.repeats_needed.values())} repeats: at "
            f"{numbers.interval(endpoint.ratio)} of the reference, its interval is too wide"
        )
    if endpoint.stopped and (endpoint.unfinished or not endpoint.attempts):
        return f"was not measured in full. {_capitalised(first_sentence(endpoint.stopped))}"
    if endpoint.unfinished and summary.reference and (why := summary.reference.stopped):
        return f"lacks a whole reference. {_capitalised(first_sentence(why))}"
    if endpoint.reason:
        return f"has no decision. {_capitalised(first_sentence(endpoint.reason))}"
    if probe := next((each for each in endpoint.probes if each.status == "unmeasured"), None):
        return f"gave no usable reply to the probe {probe.name}: {first_sentence(probe.detail)}"
    return "was not measured"


def _capitalised(words: str) -> str:
    """Not where the first word may be a name, such as an eval's or a variable's."""
    return words[0].upper() + words[1:] if re.match("(the|it|its|an?|no) ", words) else words
