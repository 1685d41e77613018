"""Reads an attempt's replies into numbers and signs. It runs on workers, so it stays light."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from pytest_eai.diagnosis.arguments import argument_signs
from pytest_eai.diagnosis.reply_faults import no_answer
from pytest_eai.diagnosis.stray_text import is_looping, stray_text
from pytest_eai.records.attempt import Evidence, Sign
from pytest_eai.records.images import prompt_chars
from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.records.task import Task
from pytest_eai.records.values import JsonObject

LONG_REPLY_CHARS = 1000  # shorter replies are often equal by chance


def read_evidence(task: Task, exchanges: Sequence[Exchange]) -> Evidence:
    answered = [(exchange, exchange.reply) for exchange in exchanges if exchange.reply]
    if not answered:
        return Evidence(requests=len(exchanges))
    replies = [reply for _, reply in answered]
    texts = [text for reply in replies for text in _texts(reply)]
    output_chars = sum(map(len, texts))
    signs = {sign for exchange, reply in answered for sign in _signs(task, exchange, reply)}
    strays = (stray_text(reply, exchange.request) for exchange, reply in answered)
    return Evidence(
        requests=len(exchanges),
        prompt_tokens=replies[0].usage.prompt_tokens or None,  # a cache may report 0
        input_tokens=_total(reply.usage.prompt_tokens for reply in replies),
        output_tokens=_total(map(_output_tokens, replies)),
        reasoning_tokens=_total(reply.usage.reasoning_tokens for reply in replies),
        input_chars=sum(_request_chars(exchange.request) for exchange, _ in answered),
        output_chars=output_chars,
        reasoning_chars=sum(len(reply.reasoning) for reply in replies if reply.reasoning.strip()),
        calls=len(replies[0].tool_calls),
        cut_at=next((_output_tokens(reply) for reply in replies if reply.cut), None),
        finish_reason=_last_finish(replies),
        signs=tuple(sorted(signs)),
        long_reply_digest=_digest(texts) if output_chars > LONG_REPLY_CHARS else None,
        served_by=_served_by(replies),
        stray=next((found.sign for found in strays if found), ""),
        replica=_replica(replies),
    )


def labels(reply: Reply) -> dict[str, str]:
    """Gives what a reply says of the replica that served it."""
    named = {
        "system_fingerprint": reply.fingerprint,
        "model": reply.model,
        "provider": reply.provider,
    }
    return {
        name: " ".join(value.split()) for name, value in (named | reply.replica).items() if value
    }


def _texts(reply: Reply) -> list[str]:
    """Lists all that the model wrote. Call ids are left out: a cache may hand out new ones."""
    calls = [call.name + call.arguments for call in reply.tool_calls]
    return [reply.reasoning, reply.content, *calls]


def _signs(task: Task, exchange: Exchange, reply: Reply) -> Iterator[Sign]:
    if reply.cut:
        yield "cut"
    if reply.markup:
        yield "markup"
    if reply.unknown_finish:
        yield "unknown-finish"
    if exchange.request.get("stream") and not reply.streamed:
        yield "unstreamed"
    if no_answer(reply) and not exchange.failure:
        yield "empty"
    if (reply.finish_reason or "").lower() == "repetition" or any(map(is_looping, _texts(reply))):
        yield "repetition"
    if reply.tool_calls:
        # A later turn may offer more tools than the task's first, and under other names.
        yield from argument_signs(reply.tool_calls, exchange.request.get("tools", []) + task.tools)


def _replica(replies: Sequence[Reply]) -> str:
    first, *rest = map(labels, replies)
    shared = (name for name in first if all(other.get(name) == first[name] for other in rest))
    return "\n".join(f"{name} {first[name]}" for name in shared)


def _output_tokens(reply: Reply) -> int | None:
    """Counts all output. Some servers count reasoning beside `completion_tokens`, not within it."""
    output, reasoning = reply.usage.completion_tokens, reply.usage.reasoning_tokens or 0
    return output + reasoning if output is not None and reasoning > output else output


def _total(counts: Iterable[int | None]) -> int | None:
    """None unless every reply has its count."""
    each = list(counts)
    return None if None in each else sum(filter(None, each))


def _request_chars(request: JsonObject) -> int:
    parts = [value for message in request.get("messages", ()) for value in message.values()]
    parts.append(request.get("tools"))
    return sum(len(part) if isinstance(part, str) else prompt_chars(part) for part in parts if part)


def _last_finish(replies: Sequence[Reply]) -> str | None:
    """Gives the last finish reason, or one that we do not know, since a note quotes that."""
    unknown = [reply for reply in replies if reply.unknown_finish]
    return (unknown or replies)[-1].finish_reason


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).hexdigest()[:16]


def _served_by(replies: Sequence[Reply]) -> str | None:
    names = {" ".join(filter(None, (reply.provider, reply.model))) for reply in replies}
    return " + ".join(sorted(names - {""})) or None
