"""Is the text whole? The model copies it, so every token has a known answer."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_eai.records.faults import NoteCode
from pytest_eai.records.reply import Reply
from pytest_eai.stages.scan import prompts, values
from pytest_eai.stages.scan.asking import Asker, Case, Codes, Outcome, empty_answer, unasked_call
from pytest_eai.stages.scan.changes import text_change
from pytest_eai.stages.scan.misses import Miss, Strength, quoted

_CHATTER = 80  # characters that a model may put around the text


@dataclass(frozen=True)
class Copy(Case):
    is_dictated = True

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        lines = [
            f"Note {codes()} follows.",
            *(e.value for e in self.given),
            f"That was all of {codes()}.",
        ]
        if self.shape.get("via") == "json":
            lines = [json.dumps(each, ensure_ascii=False) for each in lines]
            lines = [f"[{lines[0]},", *(f"{each}," for each in lines[1:-1]), f"{lines[-1]}]"]
        lines = [each if isinstance(each, str) else json.dumps(each) for each in lines]
        text, conversation = "\n".join(lines), asker.conversation(self.shape, codes)
        task = prompts.DECODE + prompts.hiding_tags(text) if self._rare else prompts.copy(text)
        if "escaped" in self.shape:
            task = prompts.DECODE + prompts.escaped(text)
        if "via" in self.shape:
            task, conversation.result = prompts.COPY_RESULT, text
        question = conversation.question(task)
        if "own" in self.shape:
            *earlier, _ = question.messages
            earlier += prompts.said(f"Job {codes()[2:]}. {prompts.INVENT}")
            _, own = await asker.ask(replace(question, messages=earlier))
            turns = [*earlier, own.as_message(), question.messages[-1]]
            question = question if own.tool_calls else replace(question, messages=turns)
        exchange, reply = await asker.ask_after(self.shape.get("again"), question, codes)
        return Outcome(self, exchange, list(filter(None, self._misses(reply, lines))))

    @property
    def _rare(self) -> str | None:
        return next((kind for kind in self.kinds if kind in values.RARE_TEXTS), None)

    def prevailing(self, common: Sequence[Miss], own: Sequence[Miss]) -> Sequence[Miss]:
        if kind := self._rare:
            errors = [miss for miss in common if miss.code == "errors"]
            return [replace(miss, subject=kind, rare=True) for miss in own or errors]
        is_cut = any(miss.code == "output-cap" for miss in common)  # which changes no word
        return [*(miss for miss in own if is_cut and miss.sign == "changed"), *common] or own

    def _misses(self, reply: Reply, lines: Sequence[str]) -> Iterator[Miss | None]:
        content, text, (first, *written, last) = reply.content, "\n".join(lines), lines
        if miss := unasked_call(reply, self.shape):
            yield miss
        elif text in content or not content.strip():
            yield _surplus(content, text) if content.strip() else empty_answer(reply, first)
        else:
            start, end = content.find(first), content.rfind(last)
            got = content[max(0, start) : end + len(last) if end > start else None].strip()
            sign, what, strength = text_change(text, got)
            given = zip(self.given, written, strict=True) if min(start, end) >= 0 else ()
            lost = {each.kind: each.value for each, line in given if f"\n{line}\n" not in content}
            code: NoteCode = "prompt-dropped" if "via" in self.shape else "garbled-output"
            for kind, value in (lost or {"": None}).items():
                yield Miss(code, sign, strength, what, kind, value=value)


@dataclass(frozen=True)
class WholeAnswer(Case):
    """The text is all of the answer, with no line before or after it."""

    is_dictated = True

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        (given,) = self.given
        task = f"Job {codes()[2:]}. {prompts.copy(given.value)}"
        exchange, reply = await self.ask(asker, codes, task)
        if given.value in reply.content:
            return Outcome(self, exchange)
        sign, what, strength = text_change(given.value, reply.content.strip())
        changed = Miss("garbled-output", sign, strength, what)
        miss = unasked_call(reply, self.shape) or empty_answer(reply) or changed
        return Outcome(self, exchange, [replace(miss, subject=given.kind, value=given.value)])

    def can_show(self, miss: Miss) -> bool:
        return bool(self.given)


def _surplus(content: str, text: str) -> Miss | None:
    before, _, after = content.partition(text)
    if text in after:
        what = "the answer comes more than once"
        return Miss("garbled-output", "twice", Strength.HINT, what)
    if len(after.strip()) > _CHATTER:
        what = f"the reply goes on after its end: {quoted(after)}"
        return Miss("token-leak", "goes-on", Strength.SLIP, what)
    if len(before.strip()) > _CHATTER:
        what = f"reasoning or other text comes before the answer: {quoted(before)}"
        return Miss("token-leak", "text-before", Strength.SLIP, what)
    if extra := (before + after).replace("BEGIN", "").replace("END", "").strip("`\n "):
        what = f"the answer has more than the text: {quoted(extra)}"
        return Miss("garbled-output", "added", Strength.SLIP, what, may_be_sound=True)
    return None
