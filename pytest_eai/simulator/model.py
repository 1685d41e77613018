"""One request to one simulated reply, with no HTTP."""

import json
import math
import random
import re
from collections import Counter
from dataclasses import replace

from pytest_eai.judge.prompt import read_question, verdict_text
from pytest_eai.kinds.base import Rehearsal
from pytest_eai.records.task import JudgeQuestion
from pytest_eai.records.values import JsonObject, digest
from pytest_eai.simulator import faults
from pytest_eai.simulator.completion import Call, Completion, Culprit
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.draws import NORMAL, Draws, normal, uniform
from pytest_eai.simulator.filler import prose
from pytest_eai.simulator.grammar import any_call, constrained
from pytest_eai.simulator.language_model import continue_prompt
from pytest_eai.simulator.probe_answers import rehearse_probe
from pytest_eai.simulator.refusals import check_request
from pytest_eai.simulator.request import ChatRequest
from pytest_eai.simulator.sight import answer_on_images
from pytest_eai.simulator.task_lookup import Match, TaskLookup

_EFFORT_SCALE = {"none": 0, "minimal": 0.1, "low": 0.25, "medium": 0.5, "xhigh": 1.5, "max": 2}
_LENGTH_SIGMA = 0.85  # of the logarithm of a reply's reasoning tokens
_TASK_PART, _REPEAT_PART = 0.93, 0.37  # their squares add up to 1
_TOOL_SCALE = 0.3  # a tool call takes less thought than a problem
_OTHER_REPLY_SCALE = 0.1
_LEVEL_STEP = 0.35  # standard deviations of skill, for each level of a generated task


class SimulatedModel:
    def __init__(self, lookup: TaskLookup, deployment: Deployment, name: str) -> None:
        self.deployment = deployment
        self._lookup = lookup
        self._name = name
        self._times_asked: Counter[str] = Counter()  # stands in for a repeat that is not given

    def answer(self, request: ChatRequest, repeat: str | None = None) -> Completion:
        """Raises Refusal. With `repeat`, a task's reply depends on nothing that came before."""
        if match := self._lookup.match(request):
            reply = self._sit(request, match, repeat or self._count_repeat(request, match))
        else:
            reply = replace(self._improvise(request), seconds=self.deployment.latency)
        read = min(request.prompt_tokens, self.deployment.truncate_at or request.prompt_tokens)
        return replace(reply, prompt_tokens=read + self.deployment.template_tokens)

    def _count_repeat(self, request: ChatRequest, match: Match) -> str:
        self._times_asked[match.subject] += match.opened_by(request)
        return str(self._times_asked[match.subject])

    def _sit(self, request: ChatRequest, match: Match, repeat: str) -> Completion:
        deployment = self.deployment
        draws = Draws(deployment.seed, self._name, match.subject, deployment.cached or repeat)
        solvable = draws.happens(
            "solved", task_skill(match.subject, deployment, match.extra_levels)
        )
        check_request(request, deployment, solvable=solvable)
        size = _TASK_PART * normal("length", match.subject) + _REPEAT_PART * draws.normal("length")
        demand = math.exp(_LENGTH_SIGMA * size) * (_TOOL_SCALE if request.tools else 1)
        culprit = self._silent_loss(request, match, draws, demand) if solvable else None
        right = solvable and not culprit
        rehearsal = match.rehearse(request, correct=right) or Rehearsal("I have lost the thread.")
        reply = replace(
            self._write(request, rehearsal, draws, demand),
            seconds=deployment.latency * math.exp(deployment.latency_spread * size),
            begins=f"{match.subject}/{repeat}" if match.opened_by(request) else None,
            right=right,
            culprit=culprit,
        )
        return self._deliver(request, faults.with_filter(reply, deployment, draws), draws)

    def _silent_loss(
        self, request: ChatRequest, match: Match, draws: Draws, demand: float
    ) -> Culprit | None:
        """What makes the model itself answer wrongly, where it could have answered rightly."""
        deployment = self.deployment
        if uniform("depth of the fact", match.subject) < self._unread_share(request):
            return "context-truncated"
        # The more thought a task takes, the more it suffers from getting less.
        if draws.happens("hurried", (1 - self._effort(request)) * demand / (demand + 1.5)):
            return "short-reasoning"
        exposed = not deployment.loss_in or match.eval in deployment.loss_in
        return "unexplained" if exposed and draws.happens("loss", deployment.loss) else None

    def _improvise(self, request: ChatRequest) -> Completion:
        check_request(request, self.deployment, solvable=False)
        if question := read_question(request.messages):
            return Completion(content=verdict_text(request.messages, judges_correct(question)))
        # Counted by request, so that the order in which different ones arrive changes nothing.
        subject = digest(request.body)
        self._times_asked[subject] += 1
        seed = f"{self.deployment.seed}/{self._name}/{subject}/{self._times_asked[subject]}"
        draws = Draws(seed) if self._samples(request) else Draws(subject)
        chance = random.Random(draws.uniform("words"))
        seen = answer_on_images(request.messages)
        if rehearsal := seen or rehearse_probe(self._as_read(request), request.tools, chance):
            rehearsal = constrained(rehearsal, request.body)
            demand = math.exp(_LENGTH_SIGMA * _REPEAT_PART * draws.normal("length")) / 2
            reply = self._deliver(request, self._write(request, rehearsal, draws, demand), draws)
        elif request.body.get("logprobs") or request.body.get("temperature") == 0:
            reasons = self._effort(request) * self.deployment.reasoning_tokens > 0
            limit = self._limit(request)
            reply = continue_prompt(
                request, self.deployment, reasons=reasons, limit=limit, seed=seed
            )
        else:
            rehearsal = constrained(_other_reply(request), request.body)
            reply = self._write(request, rehearsal, draws, _OTHER_REPLY_SCALE)
            reply = faults.cut_at(reply, self._limit(request))
        return reply

    def _samples(self, request: ChatRequest) -> bool:
        get = request.body.get
        is_greedy = get("temperature") == 0 or (get("top_p") or 1) < 0.01
        is_greedy |= 1 in (get("top_k"), get("min_p")) or get("seed") is not None
        return not self.deployment.cached and (not is_greedy or self.deployment.hidden_sampling > 0)

    def _write(
        self, request: ChatRequest, rehearsal: Rehearsal, draws: Draws, demand: float
    ) -> Completion:
        tokens = math.ceil(self.deployment.reasoning_tokens * demand * self._effort(request))
        calls = tuple(
            Call(request.offered_name(name), json.dumps(arguments))
            for name, arguments in rehearsal.calls
        )
        reasoning = prose(tokens, draws.uniform(f"wording {len(request.messages)}"))
        return Completion(reasoning, rehearsal.content, calls)

    def _deliver(self, request: ChatRequest, reply: Completion, draws: Draws) -> Completion:
        if not reply.ended:
            reply = faults.with_generation_faults(reply, self.deployment, draws)
        reply = faults.cut_at(reply, self._limit(request))
        if request.streamed or not self.deployment.streamed_parser_only:
            reply = faults.with_parser_faults(reply, self.deployment, draws)
        return reply

    def _effort(self, request: ChatRequest) -> float:
        """How much it reasons, as a multiple of what it does at high effort."""
        switched_on = request.option("chat_template_kwargs", "thinking")
        if self.deployment.needs_thinking_switch and not switched_on:
            return 0
        if (
            switched_on is False
            or request.option("chat_template_kwargs", "enable_thinking") is False
        ):
            return 0
        if self.deployment.short_reasoning:
            return 1 - self.deployment.short_reasoning
        return _EFFORT_SCALE.get(request.body.get("reasoning_effort", ""), 1)

    def _unread_share(self, request: ChatRequest) -> float:
        return max(0, 1 - (self.deployment.truncate_at or math.inf) / request.prompt_tokens)

    def _as_read(self, request: ChatRequest) -> list[JsonObject]:
        first, *rest = request.messages
        text, unread = first.get("content"), self._unread_share(request)
        if not unread or not isinstance(text, str):
            return request.messages
        return [{**first, "content": text[math.ceil(len(text) * unread) :]}, *rest]

    def _limit(self, request: ChatRequest) -> int | None:
        return min(filter(None, (request.output_limit, self.deployment.output_cap)), default=None)


def task_skill(subject: str, deployment: Deployment, extra_levels: int = 0) -> float:
    """The chance of solving a task. Over tasks it averages `skill`, whatever the spread."""
    if deployment.skill in (0, 1):
        return deployment.skill
    spread = deployment.skill_spread
    centre = (NORMAL.inv_cdf(deployment.skill) - _LEVEL_STEP * extra_levels) * math.hypot(1, spread)
    return NORMAL.cdf(centre + spread * normal("skill", subject))


def _other_reply(request: ChatRequest) -> Rehearsal:
    """Call the first tool on offer, unless a result has just come; else say something."""
    if not request.tools or request.messages[-1]["role"] == "tool":
        return Rehearsal("This is a simulated reply.")
    return any_call(request.tools[0]["function"], "text")


def judges_correct(question: JudgeQuestion) -> bool:
    """A judge that needs no model: the key is the whole response, or follows its `Answer:`."""
    key, response = (" ".join(text.split()) for text in (question.key, question.response))
    return re.search(rf"(^|Answer: ){re.escape(key)}\.?($| Confidence:)", response) is not None
