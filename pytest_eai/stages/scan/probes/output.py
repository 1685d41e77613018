"""Output limits: what is accepted, what is then allowed, and whether long output is whole."""

import json
from dataclasses import dataclass, replace

from pytest_eai.diagnosis.reply_faults import counted_output
from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.records.values import CHARS_PER_TOKEN
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.asking import Asker, Case, Codes, Outcome, Untested
from pytest_eai.stages.scan.changes import shared_start
from pytest_eai.stages.scan.client import ProbeClient
from pytest_eai.stages.scan.misses import Miss, Strength, quoted, small_window
from pytest_eai.stages.scan.prompts import tool
from pytest_eai.stages.scan.shapes import IN_A_CALL, IN_A_LONG_REPLY, LOW_LIMIT
from pytest_eai.wire.apis.table import api_of
from pytest_eai.wire.negotiation.fallbacks import OUTPUT
from pytest_eai.wire.request import OUTPUT_FIELDS, asked_output

# Hard reasoning loses answers at 32,768 tokens. A model that does not reason needs few.
_ENOUGH_TO_THINK = 65_536
_ENOUGH_TO_ANSWER = 1024

_FIRST_LIMIT = 160
_MOST_TOKENS = 10_000  # a few cents
_MOST_LINES = 1000  # over 4,096 tokens, which is the commonest default limit
_FEWEST_LINES = 20
_TOKENS_A_LINE = 7
_SPARE_CHARS = 4096
_FEW_TOKENS = 48
_LINES_IN_A_CALL = 50
_NORMAL_ENDS = ("stop", "completed", "end_turn")
_SLACK = 16  # speculative decoding may write a few tokens more


@dataclass(frozen=True)
class OutputLimit(Case):
    """A reply that outlasts its limit. Every reply is searched for a cut below that."""

    seconds: int = 30  # the longer reply is sized to take this long
    is_basic = True
    occasion = IN_A_LONG_REPLY

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        accepted = asker.client.settings.max_output_tokens
        if accepted is None:
            raise Untested("no limit is sent, so the server's own default applies")
        exchange, reply = await self._write(asker, codes, min(_FIRST_LIMIT, accepted))
        in_time = int(_FIRST_LIMIT * self.seconds / max(exchange.seconds, 1e-3))
        limit = min(in_time, _MOST_TOKENS, accepted)
        if not asker.affordable_tokens.done():
            asker.affordable_tokens.set_result(limit)
        if _may_be_cut(reply) and limit > 2 * _FIRST_LIMIT:
            exchange, reply = await self._write(asker, codes, limit)
        found = [*_broken_off(reply), *_too_low(asker.client, accepted)]
        ending = "wrote" if _may_be_cut(reply) else "the model ended by itself after"
        most = min(accepted, asker.client.settings.context_window or accepted)
        detail = f"it accepts a limit of {most:,}, and {ending} {_length(reply)}. "
        detail += "A hidden cap above that would go unseen"
        return Outcome(self, exchange, found, detail)

    async def _write(self, asker: Asker, codes: Codes, limit: int) -> tuple[Exchange, Reply]:
        task = f"Job {codes()[2:]}. {prompts.lines(3 * _MOST_LINES)}"
        return await self.ask(asker, codes, task, limit=limit)


@dataclass(frozen=True)
class LongOutput(Case):
    tokens: int = 0  # that there is time for
    occasion = IN_A_LONG_REPLY

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        count = min(_MOST_LINES, self.tokens // _TOKENS_A_LINE)
        if count < _MOST_LINES / 10:
            raise Untested("the endpoint writes too slowly")
        task = f"Job {codes()[2:]}. {prompts.lines(count)}"
        question = asker.conversation(self.shape, codes).question(task)
        question = replace(question, answer_chars=2 * self.tokens + _SPARE_CHARS)
        if "limit" in self.shape:
            question = replace(question, changes={**question.changes, "max_output_tokens": None})
        exchange, reply = await asker.ask(question)
        tokens = counted_output(reply) or len(reply.reasoning + reply.content) // CHARS_PER_TOKEN
        found = [*_broken_off(reply, count), *_strays_from(reply, tokens)][:1]
        room = self.tokens + max(_SPARE_CHARS, asker.client.room)
        is_capped = reply.cut and tokens < room and not asker.fills_window(reply)
        if is_capped and asked_output(exchange.request) is None:
            what = f"with no limit asked for, output stops at {tokens:,} tokens"
            return self.proved(exchange, "output-cap", "default", what, certain=True, tokens=tokens)
        # A model may give a program that prints the lines, or only the first and the last.
        is_unwritten = not found and prompts.line(_FEWEST_LINES) not in reply.content
        detail = f"up to {count:,} known lines"
        return Outcome(self, exchange, found, detail, inconclusive=is_unwritten)


@dataclass(frozen=True)
class LowLimit(Case):
    may_be_refused = True
    occasion = LOW_LIMIT

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        settings = asker.client.settings
        if settings.max_output_tokens is None:
            raise Untested("no limit is sent")
        text = "".join(each.value for each in self.given) * _FEW_TOKENS
        task = f"Job {codes()[2:]}. {prompts.copy(text) if text else prompts.lines(100)}"
        question = asker.conversation(self.shape, codes).question(task, limit=_FEW_TOKENS)
        if other := "spelling" in self.shape:
            (field,) = set(OUTPUT_FIELDS) - {settings.output_field}
            question = replace(question, changes={**question.changes, "output_field": field})
        exchange, reply = await asker.ask(question)
        tokens = counted_output(reply) or len(reply.reasoning + reply.content) // 8
        answer = tokens - (reply.usage.reasoning_tokens or len(reply.reasoning) // 3)
        if tokens > _FEW_TOKENS + _SLACK:
            what = f"the output limit of {_FEW_TOKENS} tokens is ignored: {tokens:,} come"
            # Some hosts limit the answer alone, and Ollama knows only one name for the limit.
            may_be_sound = other or answer <= _FEW_TOKENS + _SLACK
            return self.proved(exchange, "output-cap", "ignored", what, may_be_sound=may_be_sound)
        if tokens == _FEW_TOKENS and reply.finish_reason in _NORMAL_ENDS:
            what = f"a reply that was cut at its limit has the finish reason {reply.finish_reason}"
            return self.proved(exchange, "output-cap", "hidden-cut", what)
        return Outcome(self, exchange)


@dataclass(frozen=True)
class CutCall(Case):
    """A limit that falls inside a call. The client must be able to tell that from a whole one."""

    may_be_refused = spoils_its_reply = True  # half a call may well come as text, or be refused
    built_in = IN_A_CALL, LOW_LIMIT

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        text = " ".join(map(prompts.line, range(_LINES_IN_A_CALL)))
        task = prompts.calls([("save_text", json.dumps({"text": f"{codes()} {text}"}))])
        tools = [tool("save_text", "Save a text.", {"text": {"type": "string"}})]
        question = asker.conversation(self.shape, codes).question(task, tools)
        exchange, whole = await asker.ask(question)
        if whole.cut or not (whole.tool_calls and (tokens := counted_output(whole))):
            return Outcome(self, exchange, inconclusive=True)
        limit = max(_FEW_TOKENS, tokens - 3 * _LINES_IN_A_CALL)
        exchange, reply = await asker.ask(replace(question, limit=limit))
        if not (reply.cut and reply.tool_calls):
            return Outcome(self, exchange, inconclusive=True)
        if reply.finish_reason in (*_NORMAL_ENDS, "tool_calls", "tool_use"):
            what = f"a call that was cut at the limit has the finish reason {reply.finish_reason}"
            return self.proved(exchange, "output-cap", "hidden-cut", what)
        # Unstreamed, an object has no place for half of the arguments.
        has_no_place = api_of(asker.client.endpoint).parses_arguments and "stream" not in self.shape
        got = reply.tool_calls[0].parsed_arguments()
        if got is None or has_no_place or text in str(got):
            return Outcome(self, exchange)
        has = "half of its arguments" if got else "no arguments"
        what = f"a call that was cut at the limit comes as a whole one with {has}"
        flags = {"rare": True, "may_be_sound": bool(got)}
        return self.proved(exchange, "tool-arguments", "cut-call", what, **flags)


def _length(reply: Reply) -> str:
    tokens, chars = counted_output(reply), len(reply.reasoning + reply.content)
    return f"{tokens:,} tokens" if tokens else f"{chars:,} characters"


def _may_be_cut(reply: Reply) -> bool:
    return reply.cut or reply.finish_reason is None


def _broken_off(reply: Reply, count: int = 3 * _MOST_LINES) -> list[Miss]:
    """Finds a cut that is called a normal end. A model does not stop in the middle of a line."""
    *whole, last = reply.content.strip().split("\n")
    next_line = prompts.line(len(whole) + 1)
    tokens = counted_output(reply)
    is_round = bool(tokens) and any((tokens or 0) % step == 0 for step in (128, 500))
    is_mid_line = len(whole) > 10 and last != next_line and next_line.startswith(last)
    if reply.cut or not (is_round or is_mid_line) or last == prompts.line(count):
        return []
    what = f"output breaks off after {_length(reply)}, and the finish reason does not say so"
    if not is_round and len(whole) + 2 >= count:
        return []  # only the very end is lost, which copying shows
    return [Miss("output-cap", "silent", Strength.HINT, what, tokens=tokens)]


def _strays_from(reply: Reply, tokens: int) -> list[Miss]:
    """Finds a wrong line after many right ones. A model may only stop early, or abridge."""
    *written, _ = reply.content.strip().split("\n")
    for number, line in enumerate(written, 1):
        wanted = prompts.line(number)
        if line.strip() != wanted:
            is_abridged = "..." in line or "\u2026" in line or not line.strip()
            if number < 5 or is_abridged:
                break
            before = len(reply.reasoning) + sum(map(len, written[: number - 1])) + number
            before += shared_start(wanted, line)
            start = tokens * before // len(reply.reasoning + reply.content)
            what = f"about {start:,} tokens into a reply, {quoted(wanted)} comes as {quoted(line)}"
            return [Miss("garbled-output", "long-output", Strength.SLIP, what, tokens=start)]
    return []


def _too_low(client: ProbeClient, accepted: int) -> list[Miss]:
    """Finds a limit or window that is too low. A profile or reference says what is needed."""
    profile = client.profile
    enough = _ENOUGH_TO_THINK if client.thinks else _ENOUGH_TO_ANSWER
    needed = min(profile.max_output_tokens, enough)
    if accepted < needed and any(each.setting == OUTPUT for each in client.settings.fallbacks):
        what = f"only {accepted:,} output tokens can be asked for; {needed:,} are needed"
        miss = Miss("output-cap", "accepted", Strength.PROOF, what, tokens=accepted)
        return [replace(miss, certain=True, may_be_sound=not profile.name)]
    # Requests are fitted to a listed window, so no refusal shows that it is too small.
    window = client.endpoint.context_window if client.endpoint.window_is_listed else None
    least = min(needed, accepted, profile.context_window or needed)
    if profile.name and window and window < least:
        what = f"the server lists a window of {window:,} tokens; output alone needs {needed:,}"
        return [small_window(what, window)]
    return []
