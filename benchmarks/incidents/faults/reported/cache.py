"""A cache of prompts or of replies gives back the wrong state, or fails."""

import copy
import re

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Call, Exchange, Trigger, dumped, incident, text_of
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

STATE_BLOCK = 1616 * CHARS_PER_TOKEN
EIGHT_BIT_POOL_TOKENS = 60_000
WINDOW_TOKENS = 1024
SLOT_POOL_TOKENS = 32_768
CHUNK_TOKENS = 256
CACHE_BLOCK_CHARS = 1152 * CHARS_PER_TOKEN
RECENT_REQUESTS = 64
HASH_BLOCK_CHARS = 64 * CHARS_PER_TOKEN
CHECKPOINTED_TOKENS = 6 * 2048
STORED_CHUNK_CHARS = 1600 * CHARS_PER_TOKEN
SLIDING_WINDOW_CHARS = 1024 * CHARS_PER_TOKEN
SHARED_PAGE_CHARS = 64 * CHARS_PER_TOKEN


def stale_session_answers(x: Exchange) -> None:
    """The server has one cache, which holds the last request."""
    prompt = dumped(x.functions) + x.prompt
    held, last = x.memory.get("held", ("", x))
    x.memory["held"] = prompt, x
    if prompt.startswith(held[: 256 * CHARS_PER_TOKEN]) and not prompt.startswith(held):
        p.answers_as(x, last)


def answers_from_stored_entry(x: Exchange) -> None:
    if other := next((o for o in reversed(x.earlier) if o.prompt != x.prompt), None):
        p.answers_as(x, other)


def opens_as_before(x: Exchange) -> None:
    def key(messages: list[JsonObject]) -> str:
        return dumped([text_of(message) for message in messages])

    turns = (n for n, message in enumerate(x.messages) if message["role"] == "assistant")
    word = next(filter(None, (x.memory.get(key(x.messages[:n])) for n in turns)), None)
    if word:
        p.rewrites_content(lambda text: text if text.startswith(word) else f"{word} {text}")(x)
    x.memory[key(x.messages)] = next(iter(x.reply.content.split()), None)


def last_block_skipped(x: Exchange) -> None:
    block = 2048 * CHARS_PER_TOKEN
    room, first = len(x.prompt) // block * block, x.prompt[:block]
    hit, x.memory[first] = first in x.memory, True
    if room and hit:
        count = x.model(x.body).prompt_tokens
        for message in x.messages:
            text = text_of(message)
            if len(text) > room:
                message["content"] = text[:room]
            room = max(room - len(text), 0)
        x.reply.prompt_tokens = count


def shares_live_block(x: Exchange) -> bool:
    size = 256 * CHARS_PER_TOKEN
    head = x.prompt[:size]
    return len(head) == size and any(
        other.functions == x.functions and other.prompt.startswith(head) for other in x.neighbours
    )


def replays_without_reasoning(x: Exchange) -> None:
    key = dumped({name: value for name, value in x.body.items() if not name.startswith("stream")})
    if key not in x.memory:
        x.memory[key] = x.reply
        return
    x.reply = copy.deepcopy(x.memory[key])
    if p.streamed(x):
        x.reply.reasoning = ""


def rewinds_past_window(x: Exchange) -> None:
    """A hit needs 64 shared tokens. A prompt that only extends an entry needs no rewind."""
    prompt = x.prompt
    key = dumped(x.functions), prompt[: 64 * CHARS_PER_TOKEN]
    stored, answer = x.memory.get(key, ("", ""))
    if x.length > 1024:
        x.memory[key] = prompt, x.reply.content
    if not prompt.startswith(stored):
        p.blurts(x, answer[len(answer) // 2 :] + " the" * 2000, ended="length")


def failed_load_spreads(x: Exchange) -> None:
    """Under load, a hit of 256 tokens may fail to load. Later requests then read its blocks."""
    seen = x.memory.setdefault("prefixes", set())
    if x.length >= 256:
        prefix = x.prompt[: 256 * CHARS_PER_TOKEN]
        if prefix in seen and len(x.neighbours) >= 7 and x.chance.random() < 0.05:
            x.memory["spoiled"] = True
        seen.add(prefix)
    if x.memory.get("spoiled") and x.chance.random() < 0.3:
        p.loops(x, x.chance.choice(("763753", "data the ", f"{p.HAN[2]} the ")))


def resumes_from_doubled_tokens(x: Exchange) -> None:
    """The cache holds 32,768 tokens. A request that overfills it is paused half-way."""
    held = sum(each.length + each.reply.completion_tokens for each in (x, *x.neighbours))

    def stutter(text: str) -> str:
        half = len(text) // 2
        return text[:half] + re.sub(r"\w{1,4}", r"\g<0>\g<0>", text[half:])

    if x.neighbours and held > 32_768:
        p.rewrites_content(stutter)(x)
        p.rewrites_arguments(stutter)(x)


def caches_across_settings(x: Exchange) -> None:
    kept = ("model", "messages", "temperature", "top_p", "max_tokens", "tools")
    key = dumped([x.body.get(name) for name in kept])
    first = x.memory.setdefault(key, x)
    if first is not x and all(first is not other for other in x.neighbours):
        vars(x.reply).update(vars(first.reply))
        x.reply.calls = [Call(call.name, call.arguments) for call in first.reply.calls]


def caches_by_last_message(x: Exchange) -> None:
    key = text_of(x.messages[-1])
    if stored := x.memory.get(key):
        if all(stored is not other for other in x.neighbours):
            vars(x.reply).update(vars(stored.reply), calls=[])
    elif x.reply.content and not x.reply.calls:
        x.memory[key] = x


def poisons_busy_prefix(x: Exchange) -> None:
    """Under load, one hit in 28 spoils its prefix for three hits: about a tenth of them in all."""
    if x.length < 64:
        return
    prefix = x.prompt[: 64 * CHARS_PER_TOKEN]
    if prefix not in x.memory:
        x.memory[prefix] = 0
        return
    if not x.memory[prefix] and x.neighbours and x.chance.randrange(28) == 0:
        x.memory[prefix] = 3
    if x.memory[prefix]:
        x.memory[prefix] -= 1
        text, half = x.reply.content, len(x.reply.content) // 2
        leaked = text[:half] + "<|assistant|>" + text[half:]
        p.says(x, x.chance.choice(("", p.rubbish(x, 200), leaked)))


def stores_unwritten_state(x: Exchange) -> None:
    """The state after a prompt's last whole block is stored, though it was never computed."""
    prompt = x.prompt
    blocks = [hash(prompt[:end]) for end in range(STATE_BLOCK, len(prompt), STATE_BLOCK)]
    resumed = next((block for block in reversed(blocks) if block in x.memory), None)
    if x.memory.get(resumed):
        p.babbles(x)
    for block in blocks:
        x.memory.setdefault(block, block == blocks[-1])


def caches_by_question(x: Exchange) -> None:
    """Only a tool loop's later steps are modelled: they get the reply to its first."""
    if not (questions := x.of_role("user")):
        return
    key = text_of(questions[-1])
    if not p.after_result(x):
        x.memory.setdefault(key, x)
    elif (first := x.memory.get(key)) and all(first is not other for other in x.neighbours):
        p.answers_as(x, first)


def recites_prompt(x: Exchange) -> None:
    start = x.chance.randrange(len(x.prompt) // 2)
    p.blurts(x, x.prompt[start : start + 100 * CHARS_PER_TOKEN])


def splices_fragment(x: Exchange) -> None:
    def spliced(text: str) -> str:
        source, at = x.chance.randrange(len(text) + 1), x.chance.randrange(len(text) + 1)
        return text[:at] + text[source : source + 3 * CHARS_PER_TOKEN] + text[at:]

    p.rewrites_content(spliced)(x)
    p.rewrites_arguments(spliced, slice(1))(x)


def pool_is_full(x: Exchange) -> bool:
    held = sum(each.reply.prompt_tokens + each.reply.completion_tokens for each in x.neighbours)
    return held > 0 and held + x.length > EIGHT_BIT_POOL_TOKENS


def hits(tokens: int) -> Trigger:
    """An earlier prompt opened with the same tools and the same `tokens` tokens."""

    def trigger(x: Exchange) -> bool:
        key = dumped(x.functions), x.prompt[: tokens * CHARS_PER_TOKEN]
        return x.length >= tokens and x.memory.setdefault(key, x) is not x

    return trigger


def merges_wrapped_window(x: Exchange) -> bool:
    lengths = {each.length for each in (x, *x.neighbours)}
    return len(lengths) > 1 and max(lengths) > WINDOW_TOKENS


def overfills_pool(x: Exchange) -> bool:
    """The server has four slots, and other requests wait."""
    held = sum(each.length + each.reply.completion_tokens for each in x.neighbours[:3])
    return held > 0 and held + x.length > SLOT_POOL_TOKENS


def reads_only_last_message(x: Exchange) -> None:
    """An error cleared the context, and left the record of what it held."""
    last = x.memory.get("prompt")
    x.memory["prompt"] = x.prompt
    continued = last and x.of_role("assistant") and x.prompt.startswith(last)
    if continued and x.chance.random() < 0.1:
        x.body["messages"] = [{"role": "user", "content": text_of(x.messages[-1])}]


def resumes_finished_request(x: Exchange) -> None:
    busy = set(map(id, x.neighbours))
    if finished := [each for each in x.earlier[-64:] if id(each) not in busy]:
        p.answers_as(x, x.chance.choice(finished))


def reloads_partial_chunk(x: Exchange) -> bool:
    """The engine holds the whole blocks of 16, so the store adds only a repeat's last tokens."""
    if x.length <= CHUNK_TOKENS or x.length % 16 == 0 or x.length % CHUNK_TOKENS < 16:
        return False
    return x.memory.setdefault((dumped(x.functions), x.prompt), x) is not x


def trims_below_window(x: Exchange) -> bool:
    """A hit needs 64 shared tokens, and the entry has to have outgrown the window."""
    prompt, size = x.prompt, WINDOW_TOKENS * CHARS_PER_TOKEN
    key = dumped(x.functions), prompt[: 64 * CHARS_PER_TOKEN]
    stored = x.memory.get(key, "")
    x.memory[key] = prompt
    return len(stored) > size and stored[:size] != prompt[:size]


def takes_partly_equal_block(x: Exchange) -> None:
    if len(prompt := x.prompt) < CACHE_BLOCK_CHARS:
        return
    for other in reversed(x.earlier[-RECENT_REQUESTS:]):
        pairs = enumerate(zip(prompt, other.prompt, strict=False))
        fork = next((n for n, (ours, theirs) in pairs if ours != theirs), 0)
        if fork >= CACHE_BLOCK_CHARS and fork % CACHE_BLOCK_CHARS >= HASH_BLOCK_CHARS:
            if x.chance.random() < 0.3:
                p.answers_as(x, other)
            return


def keeps_culled_turns(x: Exchange) -> None:
    """One slot holds the last conversation, and early turns that the client took out come back."""
    held, x.memory["held"] = x.memory.get("held", []), list(x.messages)
    if sum(len(text_of(turn)) for turn in held) < CHECKPOINTED_TOKENS * CHARS_PER_TOKEN:
        return
    pairs = enumerate(zip(held, x.messages, strict=False))
    fork = next((n for n, (old, new) in pairs if old != new), None)
    if fork and x.messages[fork] in held[fork + 1 :]:
        resumed = held.index(x.messages[fork], fork + 1)
        x.body["messages"] = [*held[:resumed], *x.messages[fork:]]


def repeats_prompt(x: Exchange) -> bool:
    key = dumped([x.functions, x.messages])
    return x.memory.setdefault(key, x) is not x


def answers_earlier_question(x: Exchange) -> None:
    asked = [n for n, message in enumerate(x.messages) if message["role"] == "user"]
    if len(asked) > 1:
        x.body["messages"] = x.messages[: asked[-2] + 1]


def opens_unmasked(x: Exchange) -> None:
    """The grammar starts at the second token."""
    p.rewrites_content(lambda text: x.chance.choice(("```", "Here", "The", "{")) + text)(x)


def hits_stored_chunk(x: Exchange) -> bool:
    head = x.prompt[:STORED_CHUNK_CHARS]
    return len(head) == STORED_CHUNK_CHARS and x.memory.setdefault(head, x) is not x


def writes_mixed_scripts(x: Exchange) -> None:
    p.babbles(x)
    p.swaps_tokens(0.3, lambda x: x.chance.choice(p.HAN))(x)


def keeps_stale_tokens(x: Exchange) -> None:
    """A trim for a new conversation leaves the end of the last one, which may reach the answer."""
    if not x.earlier or x.of_role("assistant") or x.earlier[-1].prompt == x.prompt:
        return
    if p.answered(x) and x.chance.random() < 0.3:
        p.says(x, f"{x.reply.content} {x.earlier[-1].prompt[-200:]}")


def remembers_every_request(x: Exchange) -> None:
    """The more requests the cache has taken in, the more often an old one is answered."""
    if x.chance.random() < min(len(x.earlier) / 20, 0.8):
        p.answers_as(x, x.chance.choice(x.earlier[-20:]))


def reuses_shifted_window(x: Exchange) -> None:
    """One slot. A change of system message makes it read the whole prompt again."""
    system = [text_of(message) for message in x.of_role(*p.INSTRUCTIONS)]
    if x.memory.get("system") != system:
        x.memory["system"], x.memory["shifted"] = system, False
    answers = x.of_role("assistant")
    if any(len(text_of(answer)) > SLIDING_WINDOW_CHARS for answer in answers):
        x.memory["shifted"] = True
    elif x.memory["shifted"] and not answers:
        p.babbles(x)


def hits_text(tokens: int) -> Trigger:
    """Unlike `hits`, this takes no account of the tools."""

    def trigger(x: Exchange) -> bool:
        size = tokens * CHARS_PER_TOKEN
        head = x.prompt[:size]
        return len(head) == size and x.memory.setdefault(head, x) is not x

    return trigger


def follows_other_long_prompt(x: Exchange) -> bool:
    """After the crash the server comes back with an empty cache."""
    head = x.prompt[:SHARED_PAGE_CHARS]
    if x.memory.setdefault("saved", head) == head:
        return False
    del x.memory["saved"]
    return True


def prefills_twin(x: Exchange) -> bool:
    """Only requests that are still in flight have computed this prefix."""
    head = x.prompt[:SHARED_PAGE_CHARS]
    first = x.memory.setdefault(head, x)
    return len(head) == SHARED_PAGE_CHARS and any(other is first for other in x.neighbours)


INCIDENTS = (
    incident(
        "stale-session-answers",
        "cross-talk garbled-output identical-repeats",
        "A shared prefix brings back the last answer. nicedreamzapp/claude-code-local#46",
        stale_session_answers,
        part="cache",
    ),
    incident(
        "partial-hit-bleeds",
        "cross-talk",
        "From 12 in flight, some prompts get a cached one's answer. waybarrios/vllm-mlx#385",
        answers_from_stored_entry,
        only=p.both(p.in_flight(12), p.thinking, p.some_prompts(4)),
        part="cache",
    ),
    incident(
        "first-word-carried-over",
        "cross-talk garbled-output",
        "Later turns open with the first reply's first word. EricLBuehler/mistral.rs#126",
        opens_as_before,
        part="cache",
    ),
    incident(
        "last-block-skipped",
        "prompt-dropped context-truncated garbled-output",
        "On a hit, what follows the last whole block of 2,048 is unread. jundot/omlx#2227",
        last_block_skipped,
        part="cache",
    ),
    incident(
        "live-prefix-corrupts",
        "garbled-output cross-talk",
        "Sharing 256 opening tokens with a request in flight gives rubbish. Wenyueh/MinivLLM#98",
        p.babbles,
        only=shares_live_block,
        part="cache",
    ),
    incident(
        "replay-lacks-reasoning",
        "identical-repeats short-reasoning empty-answer",
        "A response cache streams its hits without their reasoning. BerriAI/litellm#32068",
        replays_without_reasoning,
        part="cache",
    ),
    incident(
        "rewound-window-leaks",
        "cross-talk repetition garbled-output",
        "A fork of a cached prompt past 1,024 tokens resumes it, then loops. "
        "waybarrios/vllm-mlx#678",
        rewinds_past_window,
        part="cache",
    ),
    incident(
        "failed-load-spreads",
        "repetition garbled-output cross-talk",
        "After a cache load fails under load, even tiny prompts may loop. LMCache/LMCache#3388",
        failed_load_spreads,
        part="cache",
    ),
    incident(
        "paused-request-spoiled",
        "garbled-output repetition tool-arguments",
        "A request paused for lack of cache resumes from doubled tokens. "
        "vllm-project/vllm-gaudi#524",
        resumes_from_doubled_tokens,
        part="cache",
    ),
    incident(
        "cache-blind-to-settings",
        "identical-repeats hidden-sampling short-reasoning structured-output cross-talk",
        "A response cache ignores stop, seed, effort and format. lunargate-ai/gateway#2",
        caches_across_settings,
        only=p.unless(p.streamed),
        part="cache",
    ),
    incident(
        "cache-blind-to-system",
        "identical-repeats cross-talk prompt-dropped",
        "A response cache gives one reply to a question under any system message. "
        "zilliztech/GPTCache#526",
        caches_by_last_message,
        part="cache",
    ),
    incident(
        "busy-prefix-poisoned",
        "garbled-output empty-answer token-leak cross-talk",
        "Under load, a cached prefix gives blank, garbled or leaky replies for a while. "
        "FlashML-org/FreeToken#287",
        poisons_busy_prefix,
        part="cache",
    ),
    incident(
        "unwritten-state-stored",
        "garbled-output",
        "A hit that ends at an earlier prompt's last whole block resumes from noise. "
        "LMCache/LMCache#5004",
        stores_unwritten_state,
        part="cache",
    ),
    incident(
        "cache-replays-first-step",
        "identical-repeats prompt-dropped repetition cross-talk",
        "A response cache reads only the last question, so a tool loop repeats its first call. "
        "radicalbit/radicalbit-ai-gateway#29",
        caches_by_question,
        part="cache",
    ),
    incident(
        "transfer-recites-prompt",
        "garbled-output repetition",
        "After its cache moves to the decoder, a long prompt often gets its own middle back. "
        "vllm-project/vllm#52617",
        recites_prompt,
        only=p.both(p.longer_than(256), p.rate(0.7)),
        part="cache",
    ),
    incident(
        "full-pool-splices",
        "garbled-output structured-output tool-arguments cross-talk",
        "While an eight-bit cache is full, 4 replies in 30 have a fragment in the wrong place. "
        "vllm-project/vllm#50702",
        splices_fragment,
        only=p.both(pool_is_full, p.rate(4 / 30)),
        part="cache",
    ),
    incident(
        "restored-block-marks",
        "repetition garbled-output",
        "Now and then a hit on a block of 2,048 tokens gives only `!`. jundot/omlx#2255",
        p.writes_marks,
        only=p.both(hits(2048), p.rate(0.1)),
        part="cache",
    ),
    incident(
        "wrapped-window-merge-fails",
        "errors",
        "Prompts of unequal lengths fail together if one has outgrown the sliding window. "
        "ml-explore/mlx-lm#983",
        p.refuses("Shapes cannot be broadcast", 500),
        only=merges_wrapped_window,
        part="cache",
    ),
    incident(
        "slots-overbook-pool",
        "errors context-limit",
        "Each slot is promised the whole cache, so long requests fail when they run together. "
        "ggml-org/llama.cpp#23652",
        p.refuses("Context size has been exceeded.", 500),
        only=overfills_pool,
        part="cache",
    ),
    incident(
        "hit-on-cleared-context",
        "prompt-dropped context-truncated",
        "After an error, the next turn hits on a cleared cache, and only its last message is read. "
        "ROCm/FastFlowLM#542",
        reads_only_last_message,
        part="cache",
    ),
    incident(
        "hit-empties-reply",
        "empty-answer",
        "A hit restores no state for the drafter, and the reply is empty. Luce-Org/lucebox#311",
        lambda x: p.blurts(x, ""),
        only=hits(512),
        part="cache",
    ),
    incident(
        "finished-talk-resumed",
        "cross-talk",
        "Under load, a new request now and then resumes an unrelated, finished one. "
        "ggml-org/llama.cpp#27148",
        resumes_finished_request,
        only=p.both(p.in_flight(2), p.rate(0.05)),
        part="cache",
    ),
    incident(
        "partial-chunk-overwrites",
        "garbled-output tool-arguments",
        "On a repeat, a stored partial chunk overwrites sound blocks, and the answer is wrong. "
        "LMCache/LMCache#2206",
        p.misremembers,
        only=reloads_partial_chunk,
        part="cache",
    ),
    incident(
        "trim-below-window-fails",
        "errors",
        "A prompt fails if it forks from a long cached one within the first 1,024 tokens. "
        "waybarrios/vllm-mlx#353",
        p.refuses("Shapes cannot be broadcast", 500),
        only=trims_below_window,
        part="cache",
    ),
    incident(
        "partial-hash-takes-block",
        "cross-talk garbled-output",
        "A prompt that forks inside a block of 1,152 tokens may get the other prompt's answer. "
        "kvcache-ai/Mooncake#4153",
        takes_partly_equal_block,
        part="cache",
    ),
    incident(
        "culled-turns-remembered",
        "cross-talk prompt-template",
        "Early turns that a client cuts from a long conversation stay in the cache. "
        "ggml-org/llama.cpp#23240",
        keeps_culled_turns,
        part="cache",
    ),
    incident(
        "exact-hit-sends-nothing",
        "empty-answer errors",
        "A prompt that is in the cache in full gets status 200 and no tokens. "
        "ml-explore/mlx-lm#1215",
        p.sends_nothing,
        only=repeats_prompt,
        part="cache",
    ),
    incident(
        "earlier-question-answered",
        "prompt-dropped context-truncated cross-talk",
        "In a long chat, the model now and then answers the question before. kekzl/imp#495",
        answers_earlier_question,
        only=p.both(p.longer_than(8000), p.rate(0.1)),
        part="cache",
    ),
    incident(
        "hit-skips-first-mask",
        "structured-output",
        "On a cache hit, the first token is drawn without the schema's mask. "
        "timtoole02/Camelid#419",
        opens_unmasked,
        only=p.both(repeats_prompt, p.has_schema),
        part="cache",
    ),
    incident(
        "hybrid-chunk-hit-salad",
        "garbled-output",
        "Of the hits on a shared chunk of 1,600 tokens, 7 in 38 give a salad of scripts. "
        "LMCache/LMCache#4247",
        writes_mixed_scripts,
        only=p.both(hits_stored_chunk, p.rate(7 / 38)),
        part="cache",
    ),
    incident(
        "trim-leaves-last-conversation",
        "cross-talk",
        "The cache is trimmed too little, so text of the last conversation reaches a new one. "
        "ml-explore/mlx-lm#1039",
        keeps_stale_tokens,
        part="cache",
    ),
    incident(
        "one-cache-for-all-requests",
        "cross-talk garbled-output",
        "Every request adds to one cache, and replies drift ever more towards earlier ones. "
        "mudler/LocalAI#6747",
        remembers_every_request,
        part="cache",
    ),
    incident(
        "follow-up-spoils-new-sessions",
        "garbled-output",
        "After a follow-up to a long answer, new chats are corrupt until the system text changes. "
        "LostRuins/koboldcpp#2158",
        reuses_shifted_window,
        part="cache",
    ),
    incident(
        "split-serving-all-wrong",
        "garbled-output",
        "With prefill and decoding on different nodes, no reply is right and nothing fails. "
        "sgl-project/sglang#12157",
        p.babbles,
        part="cache",
    ),
    incident(
        "drafting-decoder-misplaces-values",
        "garbled-output tool-arguments",
        "If only the decoder speculates, it is sent a wrong value cache, and answers may be wrong. "
        "sgl-project/sglang#17212",
        p.misremembers,
        only=p.rate(0.5),
        part="cache",
    ),
    incident(
        "hit-reads-wrong-rows",
        "garbled-output cross-talk",
        "On a hit, prefill reads the paged cache with no block table, and the reply is wrong. "
        "tanishqkumar/ssd#23",
        p.babbles,
        only=hits_text(256),
        part="cache",
    ),
    incident(
        "packed-layout-restored-wrongly",
        "garbled-output tool-arguments",
        "Chunks of 256 tokens come back from host memory in a wrong layout, so a hit is fluent "
        "and wrong. LMCache/LMCache#4463",
        p.misremembers,
        only=hits_text(256),
        part="cache",
    ),
    incident(
        "every-hit-degenerates",
        "garbled-output repetition",
        "A prompt is answered well on a miss, and degenerates on each hit, even alone and greedy. "
        "tenstorrent/vllm#415",
        lambda x: p.loops(x, f"{x.prompt[-24:]} "),
        only=hits_text(64),
        part="cache",
    ),
    incident(
        "overflowed-chat-keeps-old-state",
        "garbled-output context-truncated context-limit",
        "A chat that outgrows the cache goes on from stale entries, and gets rubbish with status "
        "200. quantumaikr/quant.cpp#52",
        p.babbles,
        only=p.both(lambda x: x.of_role("assistant"), p.longer_than(4096)),
        part="cache",
    ),
    incident(
        "second-long-prompt-crashes",
        "errors context-limit",
        "Once a prompt of over 3,000 tokens is cached, a different one of that size crashes the "
        "server. scouzi1966/maclocal-api#94",
        p.refuses("The server closed the connection", 502),
        only=p.both(p.longer_than(3000), follows_other_long_prompt),
        part="cache",
    ),
    incident(
        "twin-prefix-pages-freed",
        "garbled-output tool-arguments cross-talk",
        "When requests compute one prefix together, the later one decodes from pages that were "
        "freed. sgl-project/mini-sglang#142",
        p.misremembers,
        only=p.both(prefills_twin, p.rate(0.3)),
        part="cache",
    ),
)
