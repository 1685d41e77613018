"""Which part of a deploy a finding points to, by what was tried and then by how it shows."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pytest_eai.records.faults import KERNELS, TEMPLATE, NoteCode, remedy_for
from pytest_eai.stages.scan import scope
from pytest_eai.stages.scan.misses import BREAKS, REFUSED, REFUSED_ONCE, RETRIED
from pytest_eai.stages.scan.rewrites import BEGUN, ENDS, FIELDS, QUOTING, SELDOM, SPELLINGS
from pytest_eai.stages.scan.shapes import (
    CONSTRAINED,
    FEATURES,
    IN_A_CALL,
    IN_A_LONG_REPLY,
    LOW_LIMIT,
    STRETCHES,
    WORDS,
)


class Cause(NamedTuple):
    part: str  # it ends the sentence "This points to"
    remedy: str = ""  # in place of the catalogue's, which goes by the symptom


RULED_OUT = " Load and caching were ruled out."
REPLICA = Cause(
    "some of the replicas",
    "Compare the replicas' images, weights and launch arguments, or pin one provider.",
)
STATE = Cause(
    "state that the server keeps, in its cache or its kernels",
    "Restart the server, and look in its log for the request after which it broke.",
)
CACHE = Cause("the prefix cache", "Turn prefix and response caching off, and scan again.")
CACHE_OR_LENGTH = Cause(
    "the prefix cache, or the kernels on long prompts",
    "Turn prefix caching off, and scan again. If it stays, check the attention backend.",
)
LOAD = Cause(
    "the kernels that run a batch, or a cache that requests share",
    "Check the batch size, speculative decoding and KV transfer.",
)
UNBATCHED = Cause(
    "the kernels for a batch of one, or speculative decoding in the sampler",
    "Turn speculative decoding and CUDA graphs off in turn, and scan again.",
)
NOISE = Cause("the kernels or the sampler", KERNELS)
_OR_ONE_REPLICA, _SCAN_EACH = "or one replica that no reply names", "Scan each replica by itself."
AT_RANDOM = Cause(f"the kernels, {_OR_ONE_REPLICA}", f"{KERNELS} {_SCAN_EACH}")
PASSING = Cause("one replica, or a gateway", remedy_for("errors", RETRIED))
BY_PROMPT = Cause(
    "the kernels, at some lengths of prompt, or a replica that is chosen by the prompt",
    "Check the attention backend and chunked prefill, and scan each replica by itself.",
)
BESIDE_GRAMMAR = Cause(
    "the grammar or the sampler, which mix up the requests of a batch",
    "Check the structured-output backend, and update the server.",
)
# When a server fails: before the model writes, or on what it has written.
READING, WRITING = Cause("chat template"), Cause("parser")
_SHARED_PARSER = Cause(
    "a parser that requests share, or the kernels that run a batch",
    "Check that the parsers are up to date, and try a lower batch size.",
)
# What an experiment points to instead, if the fault looks like a parser's.
_IF_PARSED = {
    LOAD: _SHARED_PARSER,
    BY_PROMPT: Cause(
        "the parser, on what the model writes for some prompts, or else the kernels",
        "Check that the parsers are up to date, the attention backend and chunked prefill.",
    ),
}
_LENGTH = Cause("the kernels, on long prompts", KERNELS)
PARSER_OR_MODEL = {each.part for each in _IF_PARSED.values()}
_LENGTH_FIRST = Cause(
    "the kernels, on long prompts, or else the parser",
    "Check the attention backend and RoPE scaling, and that the parsers are up to date.",
)
_CALL_PARSER = Cause("the tool-call parser, or a gateway that rewrites calls")
_CALL_GRAMMAR = Cause(
    "the grammar that constrains calls, or the tool-call parser",
    "Check the structured-output backend, and --tool-call-parser.",
)
_GRAMMAR = Cause("the grammar, or a gateway that does not pass the constraint on")
_EARLY_GRAMMAR = Cause(
    "the grammar, and how it works with the reasoning parser",
    "Check the structured-output backend, and --reasoning-parser.",
)
RENDERING = Cause("the chat template, or a gateway that rewrites requests", TEMPLATE)
_TEMPLATE_FIRST = Cause(
    "the chat template, or else the parser",
    "Check the chat template (--chat-template), and that the parsers are the model's own.",
)
_TEMPLATE_OR_NOISE = Cause(
    "the chat template, or else the kernels",
    "Check the chat template (--chat-template), the attention backend and speculative decoding.",
)
_PROMPT = Cause(RENDERING.part)
_SAMPLER = Cause("the sampler, or a gateway that changes its settings")
TEXT = Cause(
    "a parser or a gateway that rewrites the text",
    "Check the reasoning and tool-call parsers, the detokenizer, and any gateway.",
)
_REASONING = Cause("the reasoning parser, or a gateway that rewrites replies")
STOP = Cause("how the sampler or a gateway checks for stop strings")
_STOP_OR_PARSER = Cause(
    "how the sampler holds text back for stop strings, or the parser that reads that text",
    "Update the server, and check that the parsers are the model's own.",
)
_UNWRITTEN = Cause(
    "the chat template, or how the sampler ends a reply",
    "Check the chat template (--chat-template), the end tokens and any limit on output.",
)
_FORCED = Cause(
    "a grammar or a gateway that forces a call",
    "Check that tool_choice auto is passed on unchanged, and puts the model under no grammar.",
)
_SPOILT = (STATE, REPLICA, CACHE, BY_PROMPT, BESIDE_GRAMMAR, LOAD, UNBATCHED)
BY_EXPERIMENT = {each.part for each in _SPOILT}
_SHARED_CACHE = Cause("a cache that requests share, or the kernels that run a batch")
# With a fault in one of these parts, it is the model's own text that is wrong.
IN_THE_MODEL = BY_EXPERIMENT | {
    each.part for each in (NOISE, AT_RANDOM, CACHE_OR_LENGTH, _LENGTH, _SHARED_CACHE)
}
# What a fault in each of these parts points to, if one request shows it only now and then.
ON_ONE_REPLICA = {NOISE.part: AT_RANDOM} | {
    usual.part: Cause(f"{part}, {_OR_ONE_REPLICA}", f"Check {what}. {_SCAN_EACH}")
    for usual, part, what in (
        (_CALL_PARSER, "the tool-call parser", "that --tool-call-parser is the model's own"),
        (_REASONING, "the reasoning parser", "that --reasoning-parser is the model's own"),
        (_UNWRITTEN, "the sampler", "the end tokens, and speculative decoding"),
        (_GRAMMAR, "the grammar", "the structured-output backend"),
    )
}
_BY_SYMPTOM = {
    "tool-markup": _CALL_PARSER,
    "tool-arguments": _CALL_PARSER,
    "empty-answer": _REASONING,
    "empty-answer/text-lost": _CALL_PARSER,
    "repetition": NOISE,
    "repetition/runs-on": _CALL_PARSER,
    "garbled-output": TEXT,
    "garbled-output/cache": CACHE,
    **{
        f"garbled-output/{sign}": NOISE
        for sign in ("changed", "stray-script", "long-output", "not-recalled", "dropped")
    },
    "garbled-output/word-salad": NOISE,
    **dict.fromkeys(
        ("garbled-output/undecoded", "garbled-output/broken-characters"),
        Cause("the detokenizer, or a gateway that decodes bytes wrongly"),
    ),
    "token-leak": Cause("the chat template's special tokens, or the parser"),
    **{f"token-leak/{sign}": _REASONING for sign in ("markup", "inline-reasoning", "text-before")},
    **dict.fromkeys(
        ("token-leak/tagged-thought", "token-leak/bare-tag", "token-leak/thought-again"),
        _REASONING._replace(remedy=remedy_for("token-leak", "markup")),
    ),
    "garbled-output/thought-twice": _REASONING._replace(remedy=TEXT.remedy),
    **{f"{code}/stop": STOP for code in ("token-leak", "garbled-output", "empty-answer")},
    "structured-output": _GRAMMAR,
    "structured-output/no-json": _EARLY_GRAMMAR,
    "structured-output/choice-none": Cause(
        "the chat template, which still shows the tools, or a gateway that drops tool_choice",
        TEMPLATE,
    ),
    "empty-answer/other-choice": TEXT,
    "short-reasoning": _PROMPT,
    "short-reasoning/unshown": _REASONING._replace(remedy=TEXT.remedy),
    "prompt-dropped": _PROMPT,
    "prompt-template": _PROMPT,
    "context-truncated": Cause("the server's window, or a gateway that shortens prompts"),
    "output-cap": Cause("the server's sampling settings, or a gateway that changes the limit"),
    "hidden-sampling": _SAMPLER,
    "identical-repeats": Cause("a response cache, or the sampler"),
    "cross-talk": _SHARED_CACHE,
    "uneven-fleet": REPLICA,
    "errors/tools-refused": Cause("a tool-call parser that is not turned on, or a gateway"),
}
_NOT_JSON = "structured-output", "not-json"
_PASSING = (RETRIED, REFUSED_ONCE)
_SEE_THE_LOG = "Look for this request in the server's log, and update the part that fails."
# The words by which a server's error gives away the part that raised it. The first match counts.
_IN_AN_ERROR = {
    "grammar": r"grammar|guided|\bfsm\b|outlines|llguidance|structured.output|\bschemas?\b",
    "chat template": r"template|jinja|\broles?\b",
    "sampler": r"sampl|logit|logprob|probabilit|temperature|penalt|\btop.[kp]\b|\bstop[ _]s",
    "cache": r"\bcache|\bkv\b",
    "kernels": r"cuda|kernel|memory|nccl|tensor|broadcast|attention|triton|gpu|\bdevice",
    "parser": r"\bpars(e|er|ing)\b|harmony",
}
_PARSED = (_CALL_PARSER, _REASONING, _EARLY_GRAMMAR)
_IN_THE_REPLY = ("tool-markup", "tool-arguments", "empty-answer", "garbled-output", "repetition")


def if_unwritten(cause: Cause | None, needs: Collection[str]) -> Cause | None:
    """Gives the cause of an empty answer for which the server counts hardly a token. No parser can
    lose what was never written, but no model knows whether it is streamed."""
    return _UNWRITTEN if cause in _PARSED and MODES.isdisjoint(needs) else cause


def joined(sign: str, cause: Cause | None, others: Collection[Cause | None]) -> Cause | None:
    """Puts a fault in forced calls down to the part that also fails without the other one."""
    if sign == "call-off-schema" and _CALL_PARSER in others:
        return _CALL_PARSER._replace(remedy=remedy_for("tool-arguments"))
    if cause == _CALL_GRAMMAR and _GRAMMAR in others:
        return _GRAMMAR._replace(remedy=remedy_for("structured-output"))
    return cause


def _words(*features: str) -> set[str]:
    return {words for name in features for words in FEATURES[name].values()}


MODES = {"streamed", "unstreamed"}
_CONSTRAINING = {CONSTRAINED, *_words("strict", "choice", "format", "keys", "optional", "fit")}
_CONSTRAINING |= _words("root")
_SAMPLING = _words("sampling", *(FIELDS.keys() - {"tool_choice", "parallel_tool_calls"}))
_SAMPLING |= _words(*(name for fields in ENDS for name in fields if "tool" not in name))
_OF_A_SCHEMA = re.compile("(with )?a schema with ")  # a kind of drawn value
_STOPPING = _words("stop", "stops")
ON_A_HIT = {"on a cached prefix", *_words("again", "prefix", "own")}
_RENDERED = _words("system", "content", "history", "beside", "ids", "replay", "via", "turns")
_RENDERED |= _words(*(SPELLINGS.keys() - {"like_names", "bare_tool"}), *QUOTING, "prefill")
_RENDERED |= _words(*SELDOM, *STRETCHES, *BEGUN)
# The features that one part of a server deals with, by what they are called together.
GROUPS = {
    "a constraint": _CONSTRAINING,
    "sampling settings": _SAMPLING,
    "a system prompt or earlier turns": _RENDERED,
}


def _of_an_error(sign: str, needed: set[str], shown: Collection[Cause], words: str) -> Cause:
    """Names the two parts that are likeliest to have raised an error, by all that is known."""
    is_of_size = LOAD in shown or any("tokens of prompt" in each for each in needed)
    is_read = READING in shown or (sign == REFUSED and WRITING not in shown)
    is_of_calls = bool(needed & {IN_A_CALL, WORDS["tools:one"]})
    evidence = (
        *((part, re.search(marks, words, re.IGNORECASE)) for part, marks in _IN_AN_ERROR.items()),
        ("grammar", needed & _CONSTRAINING or any(map(_OF_A_SCHEMA.match, needed))),
        ("kernels", is_of_size),
        ("cache", is_of_size),
        ("chat template", needed & _RENDERED and WRITING not in shown),
        ("sampler", needed & {*_SAMPLING, *_STOPPING}),
        ("kernels", IN_A_LONG_REPLY in needed),
        ("parser", LOW_LIMIT in needed and sign != REFUSED),  # on a reply that was cut
        ("chat template", needed and is_read),
        ("parser", needed and (sign not in _PASSING or is_of_calls)),
    )
    ruled_out = "parser" if READING in shown else ""  # a server parses its requests too
    named = dict.fromkeys(part for part, holds in evidence if holds and part != ruled_out)
    parts = [f"the {part}" for part in named]
    if not parts:  # it hits any request
        return PASSING
    other = parts[1] if is_of_size else "a gateway"
    return Cause(f"{parts[0]} or {other}", _SEE_THE_LOG)


def by_symptom(code: NoteCode, sign: str) -> Cause:
    """Gives the part and the remedy for a miss of which nothing more is known."""
    part, remedy = cause_of(code, sign, ()) or ("", "")
    return Cause(part, remedy or remedy_for(code, sign))


def cause_of(
    code: str,
    sign: str,
    needs: Iterable[str],
    subject: str = "",
    shown: Collection[Cause] = (),
    words: str = "",
) -> Cause | None:
    """`needs` is what shrinking could not take from the request. `shown` is what other experiments
    point to. `words` describe the fault, and hold the server's own if it gave an error."""
    usual = _BY_SYMPTOM.get(f"{code}/{sign}") or _BY_SYMPTOM.get(code)
    needed = {each for trigger in needs for each in scope.implied_by(trigger)}
    usual = _CALL_PARSER if sign == "empty" and IN_A_CALL in needed else usual
    by_weight = STATE, REPLICA, CACHE, CACHE_OR_LENGTH, BY_PROMPT, BESIDE_GRAMMAR, LOAD, RENDERING
    first = next((each for each in (*by_weight, TEXT, UNBATCHED) if each in shown), None)
    is_error = code == "errors" and sign in (*BREAKS, REFUSED, *_PASSING)
    if first and not (is_error and first == LOAD):
        is_parsed = (usual in _PARSED and sign != "changed") or code == "token-leak"
        return _IF_PARSED.get(first, first) if is_parsed else first
    if PASSING in shown:
        return _of_an_error(REFUSED_ONCE, set(), shown, words)
    # A reply's length is learned from a request before it, which is not what matters then.
    if needed & ON_A_HIT and WORDS["again:limit"] not in needed:
        return CACHE
    if is_error:
        return _of_an_error(sign, needed, shown, words)
    if (usual == _EARLY_GRAMMAR or (code, sign) == _NOT_JSON) and needed & MODES:
        return TEXT  # no grammar knows whether its reply is streamed
    if usual in (STOP, CACHE) or code not in (*_IN_THE_REPLY, "token-leak", "short-reasoning"):
        return usual
    is_call = usual == _CALL_PARSER
    if needed & _CONSTRAINING or _OF_A_SCHEMA.match(subject):
        if needed & MODES:
            return usual if is_call else TEXT
        return _CALL_GRAMMAR if is_call else _EARLY_GRAMMAR
    if code == "short-reasoning":
        return usual
    if any("tokens of prompt" in each for each in needed):
        return _LENGTH_FIRST if usual in _PARSED else _LENGTH
    # With thinking off a server stops parsing it, and relies on the template to prevent it.
    if needed & _RENDERED or (sign == "inline-reasoning" and "with thinking off" in needed):
        if usual == NOISE and sign == "loop":
            return _TEMPLATE_OR_NOISE
        return _TEMPLATE_FIRST if usual in _PARSED else RENDERING
    if sign == "value-lost" and needed & _words("names"):  # the model may never have seen it
        return _TEMPLATE_FIRST
    if needed & _STOPPING:
        return _STOP_OR_PARSER
    if needed & _SAMPLING and not is_call:
        return NOISE if usual == NOISE else _SAMPLER._replace(remedy=_SEE_THE_LOG)
    if sign == "unasked-call" and not subject:  # no parser makes a call of just any text
        return _FORCED
    if usual == NOISE and (subject or needed & MODES):
        return TEXT  # no model knows whether it is streamed, and noise hits any text
    return usual
