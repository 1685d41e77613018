"""Sends the job's turns, and keeps the run within the window and within its tokens."""

import asyncio
import json
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pytest_eai.records.probes import AgentTurn
from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject
from pytest_eai.stages.scan.agent import job
from pytest_eai.stages.scan.agent.turn import (
    AGENT_RUN,
    AMPLE_ROOM,
    COLLAPSED,
    NEIGHBOUR_TOKENS,
    Neighbour,
    Part,
    Turn,
    group_of,
    miss_of,
    record_of,
    thought,
    turn_of,
)
from pytest_eai.stages.scan.asking import Asker, Outcome, Untested
from pytest_eai.stages.scan.client import NoReply
from pytest_eai.stages.scan.misses import Miss, Strength

MOST_TOKENS = 700_000  # with all that is asked again
LONGEST = 100_000
OF_THE_WINDOW = 0.7
LONG_TURN = 20_000  # tokens of prompt, which cannot be sent many times
NO_REPLY = ("server-error", "cut-stream", "stall", "connection")
TOO_LONG = ("context-limit", "refused", "rate-limit")

# The last four prompts, as shares of the longest. Two are about as long, so that a fault which
# needs that length shows twice before anything is asked again.
_GROWTH = (0.16, 0.76, 0.94, 1.01)
_USUAL_TOKENS = (470_000, 15_000)  # in and out
_SYSTEM_TOKENS = 1300
_FULL = 0.85  # of the window, which the model's own reasoning may fill
_SHORTEST = 3000  # tokens. A shorter job would be little but its tools
_SHARED_TURNS = 3  # after which the second run parts from the first
_EARLY_TURNS = 8  # from among which some are asked again
_ASKED_BESIDES = 8  # turns: the second run's, and those
_NEIGHBOURS = 14
_ROOMS = (512, 4096)  # tokens for a model that does not think, and for one that does
_MORE_ROOM = 4
_LOST_TURNS = 6  # in a row, after which the rest would show nothing
_LARGE_STEP = 8000  # characters, which show the tokenizer's rate on source
_LOOSEST_RATE = 1 / 6  # tokens a character
_PUT_RIGHT = "That was not what step {} asked for. It has been done for you, and this came of it:\n"


@dataclass
class _Thread:
    """One conversation. Its last message still lacks the next step."""

    part: Part
    messages: list[JsonObject]
    codes: dict[str, str]  # by label, oldest first
    number: int = 1  # of the next turn
    tokens: float = 0  # of the last prompt
    chars: int = 0
    thoughts: list[int] = field(default_factory=list)
    usual: list[int] = field(default_factory=list)  # the thoughts that have not collapsed
    # Other messages for the last reply and its results, which any template takes. None if that
    # reply was just as it should be, and so must be taken as it is.
    plainer: list[JsonObject] | None = None


class AgentRun:
    def __init__(self, asker: Asker, allowance: int, *, thinks_less: bool) -> None:
        self.asker, self.allowance = asker, allowance
        client = asker.client
        windows = filter(None, (client.settings.context_window, client.profile.context_window))
        self.window = min(windows, default=None)
        self.fitting = min(LONGEST, int(OF_THE_WINDOW * (self.window or 10**9)))
        self.target = min(self.fitting, max(2 * _SHORTEST, LONGEST * allowance // MOST_TOKENS))
        self.first: list[Outcome] = []  # each turn's first tries, in the order of the run
        self.again: list[Outcome] = []  # later tries, on the same prefix
        self.spent = self.prompt_tokens = 0
        self.cached: int | None = None
        self.reached = self.longest = 0  # of the main run, as far as it was answered
        self.is_lost = self.is_out_of_tokens = False
        self.unanswered: list[Outcome] = []  # the turns for which it was shortened or ended
        self.problem: NoReply | None = None
        self._shape = {"stream": "on", "system": "one", "tools": "many"}
        self._shape |= {"thinking": "lower"} if thinks_less else {}
        self._room = _ROOMS[client.thinks]
        self._rate = 1 / CHARS_PER_TOKEN
        self.trusts_counts = True
        self._neighbours = max(0, min(_NEIGHBOURS, client.concurrency - 2))
        # A key that names a length gives new codes in every run, even with a given seed.
        self._chance = client.chance(AGENT_RUN, f"{AGENT_RUN} of any 'length'")

    @property
    def turns(self) -> tuple[AgentTurn, ...]:
        tries = (*self.first, *self.again)
        return tuple(record_of(each) for each in tries if each.misses or not each.inconclusive)

    @property
    def has_missed(self) -> bool:
        return any(each.misses for each in self.first)

    async def run(self) -> None:
        if self.fitting < _SHORTEST or self.asker.client.settings.tools_refused:
            return
        code = self._new_code()
        chars = min(_SYSTEM_TOKENS, self.fitting // 10) * CHARS_PER_TOKEN
        main = _Thread("main", job.opening(code, chars), {job.PROJECT: code})
        with suppress(Untested):
            await self._work(main)
            await self._ask_early_turns()

    async def once_more(self) -> None:
        """Sends an early turn anew, since the stored replies may be those of another deploy."""
        client = self.asker.client
        reads_back, client.reads_back = client.reads_back, False
        for turn in self._early_turns()[:1]:
            self.first += filter(None, [await self.attempt(replace(turn, code=""))])
        client.reads_back = reads_back

    def is_crowded(self, turn: Turn) -> bool:
        return turn.step.place > job.FIRST_LONG_READ + 1 and self._neighbours > 0

    async def sibling(self, turn: Turn) -> Outcome | None:
        """Sends a short request on the same prefix, if the two runs took that turn side by side."""
        if turn.part != "second" and turn.step.place < job.FIRST_LONG_READ:
            return None
        return await self.attempt(replace(turn_of(self.first[1]), code="", room=0))

    async def attempt(
        self, turn: Turn, *, fresh: bool = False, alone: bool = False
    ) -> Outcome | None:
        """Tries a turn, among small requests if it is a long one. Gives None if the run's tokens
        cannot pay for that, or the endpoint was stopped."""
        count = self._neighbours if self.is_crowded(turn) and not alone else 0
        crowd = count * (NEIGHBOUR_TOKENS + 64)
        most = turn.length + turn.limit + crowd
        if self.spent + most > self.allowance:
            return None
        self.spent += most
        asker = replace(self.asker, is_fresh=True) if fresh or turn.part == "cold" else self.asker
        beside = [self._beside(turn) for _ in range(count)]
        *others, outcome = await asyncio.gather(*beside, self._sent(turn, asker))
        self.spent += crowd - most
        if outcome is None:
            return None
        self._count(turn, outcome.exchange)
        if spoilt := next(filter(None, others), None):
            what = f"{spoilt.miss.what}. That is the reply to a small request beside it"
            return replace(outcome, misses=[replace(spoilt.miss, what=what)])
        return outcome

    async def _sent(self, turn: Turn, asker: Asker) -> Outcome | None:
        try:
            return await asker.attempt(turn)
        except NoReply as no_reply:
            exchange = no_reply.exchange
            if not (exchange and exchange.failure) or exchange.failure.effect != "errored":
                self.problem = no_reply
                return None
            failure = exchange.failure
            what = str(failure).rstrip(".")
            miss = Miss("errors", failure.cause, Strength.PROOF, what, anywhere=True)
            return Outcome(turn, exchange, [miss])

    async def _beside(self, turn: Turn) -> Outcome | None:
        """Sends a small request, and gives its outcome if it has what no model can cause."""
        with suppress(NoReply):
            outcome = await self.asker.attempt(Neighbour(AGENT_RUN, {"length": str(turn.length)}))
            if outcome.misses and outcome.miss.code in ("cross-talk", "garbled-output"):
                return outcome if outcome.miss.strength == Strength.PROOF else None
        return None

    def _count(self, turn: Turn, exchange: Exchange) -> None:
        if reply := exchange.reply:
            read = max(
                reply.usage.prompt_tokens or 0, 0 if self._is_counted(turn, reply) else turn.length
            )
            written = thought(reply) + _chars([reply.as_message()]) // CHARS_PER_TOKEN
            self.prompt_tokens += read
            self.spent += read + (reply.usage.completion_tokens or written)
            if reply.usage.cached_tokens is not None:
                self.cached = (self.cached or 0) + reply.usage.cached_tokens

    def _is_counted(self, turn: Turn, reply: Reply) -> bool:
        """Says whether the server's count is that of the whole prompt."""
        counted = reply.usage.prompt_tokens
        return bool(counted and self.trusts_counts and counted >= turn.least_count)

    async def _work(self, main: _Thread) -> None:
        second = None
        for place in range(1, job.FIRST_LONG_READ):
            if place > _SHARED_TURNS and not self._has_room(main):
                break
            if not await self._take(main, job.step(place)):
                return
            if place == _SHARED_TURNS:
                second = replace(main, part="second", codes=dict(main.codes), usual=[])
                second.thoughts = list(main.thoughts)
        for n, share in enumerate((0, *_GROWTH)):
            turns = [self._take(main, job.step(job.FIRST_LONG_READ + n), share)]
            if second:
                turns.insert(0, self._take(second, job.step(_SHARED_TURNS + 1 + n, 1)))
            begun = len(self.first)
            goes_on = await asyncio.gather(*turns)
            self.first[begun:] = sorted(self.first[begun:], key=lambda each: turn_of(each).part)
            second = second if goes_on[0] else None
            if not goes_on[-1]:
                return

    def _has_room(self, main: _Thread) -> bool:
        """Says whether one more short turn leaves enough of the window, and of the tokens, for the
        long ones. The model's own reasoning may fill both."""
        sizes = [turn_of(each).length for each in self.first]
        growth = max(0, sizes[-1] - sizes[0]) / (len(sizes) - 1)
        later = [main.tokens + growth * (n + 1) for n in range(2 + len(_GROWTH))]
        grown = [
            max(each, s * self.target) for each, s in zip(later, (0, 0, *_GROWTH), strict=True)
        ]
        besides = _ASKED_BESIDES * (sizes[_SHARED_TURNS - 1] + 4 * growth)
        besides += len(_GROWTH) * (self._neighbours * NEIGHBOUR_TOKENS + growth) + self._room
        self.is_out_of_tokens = self.spent + sum(grown) + besides > self.allowance
        return later[-1] <= self.fitting and not self.is_out_of_tokens

    async def _take(self, thread: _Thread, step: job.Step, share: float = 0) -> bool:
        """Takes one turn, and says whether its run can go on."""
        code, has_broken = self._new_code() if share else "", False
        while True:
            turn, added = self._turn(thread, step, share * self.target, code)
            if self.window and turn.length > _FULL * self.window:
                return False
            if (outcome := await self.attempt(turn)) is None:
                self.is_out_of_tokens |= self.problem is None
                return False
            failure = outcome.exchange.failure
            if outcome.inconclusive and not outcome.misses:  # our own limit cut its thinking
                self._room = max(self._room, min(_MORE_ROOM * turn.room, 2 * AMPLE_ROOM))
                if turn.length <= LONG_TURN:
                    continue
            if failure is None or failure.cause in ("tool-arguments", "tool-choice"):
                break
            if failure.cause == "refused" and thread.plainer:
                thread.messages, thread.plainer = thread.plainer, None
                continue
            self.first += [outcome] if failure.cause != "rate-limit" else []
            if failure.cause in NO_REPLY and not has_broken:
                has_broken = True
                continue
            self.unanswered.append(outcome)
            if added < _LARGE_STEP or failure.cause not in (*NO_REPLY, *TOO_LONG):
                return False
            self.target = int(OF_THE_WINDOW * turn.length)
        self.first.append(self._taken_in(thread, outcome, code))
        latest = [each for each in self.first if turn_of(each).part == "main"][-_LOST_TURNS:]
        is_endless = sum(each.inconclusive and not each.counted for each in latest) > 2
        self.is_lost = is_endless or sum(map(_is_lost, latest)) == _LOST_TURNS
        return not self.is_lost

    def _turn(self, thread: _Thread, step: job.Step, aim: float, code: str) -> tuple[Turn, int]:
        """Builds the next turn, with a file that takes its prompt to `aim` tokens, and gives the
        characters of that file."""
        *before, last = thread.messages
        labels = list(thread.codes)
        earlier = {}
        if job.RECALL in step.kinds:
            middle = (
                [labels[len(labels) // 2], *(e for e in labels if "step" not in e)] if aim else []
            )
            earlier = {label: thread.codes[label] for label in (*labels[:2], *middle)}
        shape = self._shape | {"history": "steps" if thread.number > 1 else ""}
        shape |= {"calls": "two" if len(step.calls) > 1 else "", "preamble": step.says and "on"}
        usual = statistics.median(thread.usual) if len(thread.usual) >= _SHARED_TURNS else 0
        turn = Turn(
            AGENT_RUN, {name: level for name, level in shape.items() if level}, thread.part,
            thread.number, step, thread.messages, earlier, "", self._room, int(usual),
        )  # fmt: skip
        tokens = thread.tokens + (_chars([*turn.messages, *job.TOOLS]) - thread.chars) * self._rate
        if added := max(0, int((aim - tokens) / self._rate)):
            source = job.long_file(added, step.place, _file_label(thread), code)
            turn = replace(
                turn, history=[*before, last | {"content": f"{last['content']}\n\n{source}"}]
            )
        tokens += added * self._rate
        if self.trusts_counts and thread.number > 1:
            # A template may leave out earlier reasoning, and all of it once the user has spoken.
            droppable = sum(thread.thoughts[-2 if last["role"] == "tool" else 0 :])
            least = 0.95 * (thread.tokens + tokens) / 2 - 2 * droppable
            turn = replace(turn, least_count=int(least))
        return _at_length(turn, tokens + sum(thread.thoughts[-1:])), added

    def _taken_in(self, thread: _Thread, outcome: Outcome, file_code: str) -> Outcome:
        """Adds a reply and its results to a conversation, and learns the prompt's true length."""
        turn, reply = turn_of(outcome), outcome.exchange.reply or Reply()
        turn = replace(turn, code=turn.code or self._new_code())  # a refused try keeps none
        sent, tokens = turn.messages, turn.length
        chars = _chars([*sent, *job.TOOLS])
        if self._is_counted(turn, reply) and (reply.usage.prompt_tokens or 0) > chars / 8:
            tokens, added = reply.usage.prompt_tokens or 0, chars - thread.chars
            is_clear = added > max(_LARGE_STEP, 100 * sum(thread.thoughts[-1:]))
            if thread.number == 1 or (is_clear and sent[-1]["role"] == "tool"):
                self._rate = max(_LOOSEST_RATE, (tokens - thread.tokens) / added)
        elif not (turn.is_long or (outcome.counted and thread.number > _SHARED_TURNS)):
            self.trusts_counts = False  # it may leave out what it has cached
        if file_code and file_code in sent[-1]["content"]:
            thread.codes[_file_label(thread)] = file_code
        thread.codes[f"step {turn.number}"] = turn.code
        thread.number, thread.tokens, thread.chars = turn.number + 1, tokens, chars
        thread.thoughts.append(thought(reply))
        if thread.part == "main":
            thread.usual += [] if group_of(outcome) == COLLAPSED else [thought(reply)]
            self.reached, self.longest = turn.number, max(self.longest, tokens)
        if not reply.cut:
            self._room = max(self._room, _MORE_ROOM * thought(reply))
        own, plain = _answered(outcome)
        lacks_thought = any(thread.thoughts) and not reply.reasoning
        is_odd = own and (outcome.misses or len(reply.tool_calls) > 1 or lacks_thought)
        thread.messages, thread.plainer = (
            [*sent, *(own or plain)],
            [*sent, *plain] if is_odd else None,
        )
        return replace(outcome, case=_at_length(turn, tokens))

    def _early_turns(self) -> list[Turn]:
        """Picks a plain turn and one that needs earlier codes, of those that were right."""
        right = [turn_of(e) for e in self.first[:_EARLY_TURNS] if not (e.counted or e.inconclusive)]
        right = [each for each in right if each.part == "main" and each.step.place <= _EARLY_TURNS]
        plain = [each for each in right if not each.step.kinds][-1:]
        recall = [replace(each, code="") for each in right if job.RECALL in each.step.kinds]
        return [replace(each, part="warm") for each in (*plain, *recall)]

    async def _ask_early_turns(self) -> None:
        warm = self._early_turns()
        for turn in (*warm, *(replace(each, part="cold", code="") for each in warm[:1])):
            if self.problem is None:
                outcome = await self.attempt(turn)
                self.is_out_of_tokens |= not (outcome or self.problem)
                if outcome and group_of(outcome) == "rate-limit":
                    self.unanswered.append(outcome)
                elif outcome:
                    self.first.append(replace(outcome, case=turn))

    def _new_code(self) -> str:
        return f"PQ{self._chance.randrange(10**5, 10**6)}"


def usual_tokens(window: int | None) -> tuple[float, float]:
    """Guesses a run's input and output tokens."""
    read, written = _USUAL_TOKENS
    return min(read, sum(_GROWTH, 4) * OF_THE_WINDOW * (window or read)), written


def _answered(outcome: Outcome) -> tuple[list[JsonObject], list[JsonObject]]:
    """Gives the messages that follow a turn: its own reply with results, unless no agent could
    send that back, and a stand-in for them. Leaked markup in a prompt would also hide the next."""
    turn, reply = turn_of(outcome), outcome.exchange.reply or Reply()
    miss = miss_of(outcome) if outcome.misses else None
    outputs, calls = list(turn.step.outputs), reply.tool_calls
    lead = _PUT_RIGHT.format(turn.number)
    user = {"role": "user", "content": lead + "\n".join(outputs)}
    plain = [Reply("I am ready for the next step.").as_message(), user]
    offered = {each["function"]["name"] for each in job.TOOLS}
    is_broken = miss and miss.anywhere and miss.sign not in ("inline-reasoning", "clipped")
    if is_broken or reply.cut or any(call.name not in offered for call in calls):
        return [], plain
    if not calls:
        return [reply.as_message(), user] if reply.content.strip() else [], plain
    if outcome.counted or len(calls) != len(outputs):
        outputs = [*["Nothing was done."] * (len(calls) - 1), user["content"]]
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": output}
        for call, output in zip(calls, outputs, strict=True)
    ]
    return [reply.as_message(), *results], plain


def _is_lost(outcome: Outcome) -> bool:
    return outcome.inconclusive or any(each.sign != "inline-reasoning" for each in outcome.counted)


def _file_label(thread: _Thread) -> str:
    return f"file {thread.number - 1}"


def _at_length(turn: Turn, tokens: float) -> Turn:
    return replace(turn, shape={**turn.shape, "length": str(int(tokens))})


def _chars(parts: Sequence[JsonObject]) -> int:
    """Measures messages or tools without their reasoning, which a template may leave out."""
    return len(json.dumps([{k: v for k, v in e.items() if "reasoning" not in k} for e in parts]))
