"""Are the temperature and `stop` obeyed, and is every reply a new one?"""

import asyncio
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.asking import Asker, Case, Codes, Outcome, Untested, has_reasoned
from pytest_eai.stages.scan.client import Question
from pytest_eai.stages.scan.misses import Miss, Strength, quoted
from pytest_eai.stages.scan.shapes import STOP_IS_MET, WORDS

_REPEATS = 5
_SAMPLED_TOKENS = 600
_LEAST_CHARS = 60  # a shorter reply may be the same by chance
_OPENING_CHARS = 60
# The value of each setting that leaves one token to choose, and its words as a trigger.
_GREEDY = {
    "temperature": (0, WORDS["sampling:greedy"]),
    "top_p": (0.001, "with a low top_p"),
    "top_k": (1, "with top_k 1"),
    "min_p": (1.0, "with min_p 1"),
    "seed": (7, "with a seed"),
}


@dataclass(frozen=True)
class Varies(Case):
    """One open prompt, sent several times in turn, since a cache holds only finished replies."""

    may_be_refused = True
    occasion = "in an open reply"

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        warm = {} if "sampling" in self.shape else {"temperature": 1.0, "top_p": None}
        question = _open_question(self, asker, codes, **warm)
        exchange, first = await asker.ask(question)
        if len(_written(first)) < _LEAST_CHARS:
            raise Untested("the model writes too little for an open prompt")
        for _ in range(_REPEATS - 1):
            exchange, reply = await asker.ask(question)
            if _written(reply) != _written(first):
                alike = SequenceMatcher(None, _written(first).split(), _written(reply).split())
                return Outcome(self, exchange, variety=1 - alike.ratio())
        what = f"a prompt with many possible answers gets the same reply {_REPEATS} times"
        what += " at temperature 1" if warm else ""
        # A model's own default may be greedy.
        flags = {"may_be_sound": not warm, "certain": True}
        return self.proved(exchange, "identical-repeats", "same", what, **flags)


@dataclass(frozen=True)
class Greedy(Case):
    """One open prompt, decoded greedily. Batching changes some such replies, but not all."""

    setting: str = "temperature"

    may_be_refused = True

    @property
    def built_in(self) -> tuple[str, ...]:
        return "in an open reply", _GREEDY[self.setting][1]

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        name, value = self.setting, _GREEDY[self.setting][0]
        settings = {"temperature": 1.0, name: value}
        question = replace(_open_question(self, asker, codes, **settings), limit=64)
        asked: list[tuple[Exchange, Reply]] = []
        for count in (2, _REPEATS - 1):
            asked += await asyncio.gather(*(asker.ask(question) for _ in range(count)))
            if len({_written(reply)[:_OPENING_CHARS] for _, reply in asked}) < len(asked):
                return Outcome(self, asked[0][0])
        exchange, reply = asked[0]
        thinks = has_reasoned(reply)
        if thinks and asker.client.profile.samples_while_reasoning:
            raise Untested("its maker's API ignores the sampling settings while the model thinks")
        what = f"{len(asked)} replies all open differently with {name} {value}"
        may_be_sound = thinks or name != "temperature"  # some makers fix it while the model thinks
        is_extra = name not in ("temperature", "top_p")
        flags = {"may_be_sound": may_be_sound, "certain": is_extra or not may_be_sound}
        return self.proved(exchange, "hidden-sampling", name, what, rare=is_extra, **flags)


@dataclass(frozen=True)
class Overpowered(Case):
    """Its values are settings, each so strong that no model can copy a run of one word."""

    may_be_refused = spoils_its_reply = True

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        run, settings = " ha" * 60, {each.kind: each.value for each in self.given}
        task = f"Job {codes()[2:]}. {prompts.copy(f'Well,{run}.')}"
        exchange, reply = await self.ask(asker, codes, task, limit=96, **settings)
        if not (settings and run in reply.content):
            return Outcome(self, exchange, inconclusive=not reply.content)
        what = f"the model copies one word 60 times, as if {quoted(settings)} were not set"
        flags = {"subject": self.kinds[0], "may_be_sound": True, "rare": True}
        return self.proved(exchange, "hidden-sampling", "unapplied", what, **flags)

    def triggers(self, miss: Miss) -> list[str]:
        return [] if miss.subject else super().triggers(miss)  # thinking is off only to save tokens


@dataclass(frozen=True)
class Stops(Case):
    may_be_refused = True
    occasion = STOP_IS_MET

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        form, before, after = self.shape.get("stops", ""), codes(), codes()
        stop = {"odd": " (é.*?)\n[北京] ", "blank": "\n\n"}.get(form, " then comes ")
        # The model writes the start of the first of these, and would write the second too late.
        several = ["First goes", after, "Last of all", stop]
        forms = {"several": several, "string": stop, "near": [f"{before}, and so"]}
        stops = forms.get(form, [*(f"Step {n}" for n in range(3) if form == "blank"), stop])
        lead = f", {prompts.filler(80)[:-1].lower()}," * ("again" in self.shape)  # for any limit
        rest = "" if form == "near" else f"{stop}{after}."
        task = prompts.copy(f"First{lead} comes {before},{rest}")
        exchange, reply = await self.ask(asker, codes, task, stop=stops)
        content = reply.content.lstrip("\n" * (form == "blank"))
        is_whole = before in content if form == "near" else content.rstrip().endswith(f"{before},")
        if stop in content:
            what = f"the stop string {quoted(stop)} does not end the reply: {quoted(content)}"
            if after not in content:
                what = f"the stop string stays in the answer: {quoted(content)}"
            return self.proved(exchange, "token-leak", "stop", what)
        if content.startswith("First") and not is_whole:
            what = f"with `stop` set to {quoted(stops)}, the answer ends as {quoted(content)}"
            return Outcome(self, exchange, [Miss("garbled-output", "stop", Strength.SLIP, what)])
        # A model that reasons quotes the text first, and so may meet the stop before it answers.
        return Outcome(self, exchange, inconclusive=before not in content)


@dataclass(frozen=True)
class StopsInThought(Case):
    may_be_refused = True
    occasion = STOP_IS_MET

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        if not asker.reasons:
            raise Untested("the model does not always reason")
        task = f"Problem {codes()[2:]}. {next(iter(prompts.PROBLEMS))}{prompts.ANSWER_ONLY}"
        stops = [" the ", " and ", " is ", " to "]
        exchange, reply = await self.ask(asker, codes, task, stop=stops)
        if reply.content.strip() or reply.cut:
            return Outcome(self, exchange)
        what = "a stop string that is met in the reasoning ends the reply with no answer"
        # vLLM and SGLang both do this.
        return self.proved(exchange, "empty-answer", "stop", what, may_be_sound=True)


def _open_question(case: Case, asker: Asker, codes: Codes, **settings: float | None) -> Question:
    if asker.client.settings.temperature is None:
        raise Untested("no temperature is sent")
    task = f"Job {codes()[2:]}. {prompts.INVENT}"
    limit = _SAMPLED_TOKENS if asker.client.thinks else None
    return asker.conversation(case.shape, codes).question(task, (), limit=limit, **settings)


def _written(reply: Reply) -> str:
    return reply.reasoning + reply.content
