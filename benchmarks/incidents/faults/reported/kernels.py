"""The code that computes the model goes wrong, often only at some lengths or batch sizes."""

import re

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Call, Exchange, dumped, incident, when
from pytest_eai.records.values import CHARS_PER_TOKEN

TILE_TOKENS = 512
STATE_TOKENS = 528
LOOKALIKES = str.maketrans("0135", "olos")
FOREIGN_WORDS = ("giàu", "され", "rodas", "acheteur", "δε", "Są", "когда", *p.HAN)
SYMBOLS = "!\"#$%&'()*+,-./0123456789:;<=>?@ABCDEFGH"


def doubles_words(x: Exchange) -> None:
    def doubled(word: re.Match[str]) -> str:
        return f"{word[0]} {word[0]}" if x.chance.random() < 0.05 else word[0]

    def markup(call: Call) -> str:
        return p.xml_markup(call).replace("<parameter=", "<parameter=parameter=", 1)

    p.rewrites_output(lambda text: re.sub(r"\b[A-Za-z]+\b", doubled, text))(x)
    when(p.rate(0.5), p.unparsed("content", markup))(x)


def poisoned(x: Exchange) -> bool:
    x.memory["poisoned"] = x.memory.get("poisoned") or p.some_prompts(100)(x)
    return x.memory["poisoned"]


def deep_code_ends_wrongly(x: Exchange) -> None:
    """Seen 28,000 tokens into a prompt of 57,000. The depth of 24,000 is a guess."""
    prompt = x.prompt

    def recalled(code: re.Match[str]) -> str:
        deep = prompt.find(code[0]) > 24_000 * CHARS_PER_TOKEN
        return code[0][:-1] + str((int(code[0][-1]) + 4) % 10) if deep else code[0]

    if x.reply.prompt_tokens % 4 == 3:
        p.rewrites_output(lambda text: re.sub(r"\b[\w-]{3,}[0-9]\b", recalled, text))(x)


def continues_prompt(x: Exchange) -> None:
    at = x.chance.randrange(len(x.prompt) // 2 + 1)
    p.blurts(x, x.prompt[at : at + 200])


def cold_and_long(x: Exchange) -> bool:
    head = (dumped(x.functions) + x.prompt)[: 8192 * CHARS_PER_TOKEN]
    if len(head) < 8192 * CHARS_PER_TOKEN:
        return False
    cold, x.memory[head] = head not in x.memory, True
    return cold


def batch_is_padded(x: Exchange) -> bool:
    """Graphs are taken to exist for 1, 2, 4 and each multiple of 8."""
    size = len(x.neighbours) + 1
    return size not in (1, 2, 4) and size % 8 != 0


def marks_while_idle(x: Exchange) -> None:
    """One `!` for each chunk of 2,048 tokens that a longer prompt still needs."""
    steps = max((other.length // 2048 for other in x.neighbours), default=0) - x.length // 2048
    if steps > 0:
        field = "reasoning" if x.reply.reasoning else "content"
        text = getattr(x.reply, field)
        setattr(x.reply, field, text[:CHARS_PER_TOKEN] + "!" * steps + text[CHARS_PER_TOKEN:])


def chunks_read_alone(x: Exchange) -> None:
    readable = all(f.get("parameters") is not True for f in x.functions)
    if readable and x.chance.random() < 0.5:
        p.misremembers(x)
    else:
        p.says(x, "The text does not say.")


def echoes_opening(x: Exchange) -> None:
    opening = x.prompt[: 32 * CHARS_PER_TOKEN]
    p.blurts(x, re.split(r"(?<=[.?!])\s", opening)[0])


def repeats_opening_token(x: Exchange) -> None:
    opening = x.reply.reasoning or x.reply.content or "<tool_call>"
    p.loops(x, opening[:CHARS_PER_TOKEN])


def reads_padding(x: Exchange) -> None:
    """Of six prompts that are padded by over 16 tokens, one gets nothing and four go astray."""
    if any(other.length > x.length + 16 for other in x.neighbours):
        draw = x.chance.randrange(6)
        if draw == 0:
            p.blurts(x, "")
        elif draw < 5:
            p.misremembers(x)


def stops_short_or_repeats(x: Exchange) -> None:
    text = x.reply.content or "".join(map(p.json_markup, x.reply.calls))
    if half := text[: len(text) // 2]:
        if x.chance.random() < 0.5:
            p.says(x, half)
        else:
            p.loops(x, half[-80:] + " ")


def thinks_in_rubbish(x: Exchange) -> None:
    tokens = min(x.output_limit or 500, 500)
    text = "".join(p.rubbish(x, 60) + x.chance.choice(p.HAN) for _ in range(40))
    x.reply.reasoning, x.reply.reasoning_tokens = text[: tokens * CHARS_PER_TOKEN], tokens
    p.says(x, "", ended="length")


def first_turn(x: Exchange) -> bool:
    return not x.of_role("assistant")


def repeats_past_tile(x: Exchange) -> None:
    """The first token comes from the prefill, which is sound at any length."""
    reply = x.reply
    sound = max(TILE_TOKENS - reply.prompt_tokens, 1)
    if reply.completion_tokens <= sound:
        return
    filler = " the" * 2000
    if sound < reply.reasoning_tokens:
        reply.reasoning_tokens = min(x.output_limit or 2000, 2000)
        thought = reply.reasoning[: sound * CHARS_PER_TOKEN] + filler
        reply.reasoning = thought[: reply.reasoning_tokens * CHARS_PER_TOKEN]
        p.says(x, "", ended="length")
    else:
        answer = reply.content + "".join(map(p.json_markup, reply.calls))
        head = answer[: (sound - reply.reasoning_tokens) * CHARS_PER_TOKEN]
        p.says(x, head + filler, ended="length")


def short_chunk_spoils_block(x: Exchange) -> None:
    """By what the block held, a reply is plausible, subtly wrong, or all token 0."""
    prompt, size = x.prompt, STATE_TOKENS * CHARS_PER_TOKEN
    blocks = [hash(prompt[:end]) for end in range(size, len(prompt), size)]
    resumed = next((block for block in reversed(blocks) if block in x.memory), None)
    spoiled = x.memory.get(resumed)
    for block in blocks:
        x.memory.setdefault(block, False)
    if blocks and x.length % STATE_TOKENS in (1, 2):
        spoiled = x.memory[blocks[-1]] = True
    if spoiled and (draw := x.chance.randrange(3)):
        if draw == 1:
            p.misremembers(x)
        else:
            p.loops(x, "!")


def echoes_or_loops(x: Exchange) -> None:
    start = x.chance.randrange(len(x.prompt) // 2)
    p.loops(x, x.prompt[start : start + x.chance.choice((20, 8000))])


def foreign_salad(x: Exchange, chars: int) -> str:
    words = (x.chance.choice((*FOREIGN_WORDS, "reliably", "Mh")) for _ in range(chars // 2))
    return " ".join(words)[:chars]


def collapses_after_first_word(x: Exchange) -> None:
    words = (x.reply.reasoning or x.reply.content).split() or ["I"]
    scraps = (".", " \n\n", "\t", "\u3000" * 6, "\\_", *words[:3])
    rest = "".join(x.chance.choices(scraps, k=p.RUNAWAY_CHARS))
    p.blurts(x, f"{words[0]} {rest}"[: p.RUNAWAY_CHARS], ended="length")


def marks_or_salad(x: Exchange) -> None:
    if p.sampled(x):
        p.blurts(x, foreign_salad(x, p.RUNAWAY_CHARS), ended="length")
    else:
        p.writes_marks(x)


INCIDENTS = (
    incident(
        "short-prompts-rubbish",
        "garbled-output",
        "Only prompts of up to 128 tokens give rubbish. tenstorrent/tt-metal#50656",
        p.babbles,
        only=lambda x: x.reply.prompt_tokens <= 128,
        part="kernels",
    ),
    incident(
        "words-doubled",
        "garbled-output repetition",
        "Speculation on a quantised cache doubles words and breaks calls. vllm-project/vllm#40831",
        doubles_words,
        part="kernels",
    ),
    incident(
        "one-prompt-poisons-server",
        "repetition garbled-output",
        "Some prompt repeats one token, and so does every later one. ggml-org/llama.cpp#14938",
        lambda x: p.loops(x, "G"),
        only=poisoned,
        part="kernels",
    ),
    incident(
        "rubbish-past-64",
        "garbled-output",
        "Any prompt of over 64 tokens gives rubbish. flashinfer-ai/flashinfer#5095",
        p.babbles,
        only=lambda x: x.reply.prompt_tokens > 64,
        part="kernels",
    ),
    incident(
        "one-length-in-128-loops",
        "repetition garbled-output",
        "A prompt whose length is 124 modulo 128 loops. syv-ai/qwen38-27b-rtx3090#13",
        lambda x: p.loops(x, x.prompt[-40:] + " "),
        only=lambda x: x.reply.prompt_tokens % 128 == 124,
        part="kernels",
    ),
    incident(
        "deep-digit-wrong",
        "garbled-output context-truncated",
        "Unthinking, at one length in four, a deep code's last digit is wrong. "
        "vllm-project/vllm#55927",
        deep_code_ends_wrongly,
        only=p.both(p.unless(p.thinking), p.longer_than(24_000)),
        part="kernels",
    ),
    incident(
        "cold-prefill-continues-prompt",
        "garbled-output",
        "A long prompt is continued, not answered, unless cached. "
        "Blackwellboy/model-serving-minefield#36",
        continues_prompt,
        only=cold_and_long,
        part="kernels",
    ),
    incident(
        "padded-batch-garbled",
        "garbled-output cross-talk",
        "A batch that is padded to fit a graph garbles some replies. flagos-ai/vllm-plugin-FL#368",
        p.babbles,
        only=p.both(batch_is_padded, p.rate(0.25)),
        part="kernels",
    ),
    incident(
        "marks-beside-prefill",
        "garbled-output repetition cross-talk",
        "A reply gains a `!` for each step that it waits on a long prompt. tenstorrent/tt-xla#5830",
        marks_while_idle,
        part="kernels",
    ),
    incident(
        "chunks-read-alone",
        "garbled-output context-truncated prompt-dropped",
        "Prefill chunks cannot see each other, so recall fails past 1,024 tokens. kekzl/imp#114",
        chunks_read_alone,
        only=p.longer_than(1024),
        part="kernels",
    ),
    incident(
        "opening-echoed",
        "garbled-output context-truncated prompt-dropped repetition",
        "A prompt of over 32 tokens gets its own first sentence back. tinygrad/tinygrad#15182",
        echoes_opening,
        only=p.longer_than(32),
        part="kernels",
    ),
    incident(
        "long-prompt-marks",
        "repetition garbled-output",
        "Some very long prompts give NaN logits, and so get only `!`. sgl-project/sglang#30989",
        p.writes_marks,
        only=p.both(p.longer_than(32_768), p.some_prompts(2)),
        part="kernels",
    ),
    incident(
        "replayed-graph-repeats",
        "repetition garbled-output",
        "The first token is right, and a replayed graph then only repeats. paiml/realizar#198",
        repeats_opening_token,
        part="kernels",
    ),
    incident(
        "padding-attended",
        "garbled-output empty-answer cross-talk tool-arguments",
        "Batched with a longer prompt, a short one reads its own padding. Blaizzy/mlx-vlm#1543",
        reads_padding,
        part="kernels",
    ),
    incident(
        "unfinished-past-8k",
        "garbled-output repetition output-cap context-truncated",
        "Past 8,192 tokens, an answer stops half-way or repeats. vllm-project/vllm#9448",
        stops_short_or_repeats,
        only=p.longer_than(8192),
        part="kernels",
    ),
    incident(
        "long-first-turn-rubbish",
        "garbled-output empty-answer",
        "A first turn of over 5,120 tokens gets rubbish as thought, and no answer. "
        "tenstorrent/tt-inference-server#4664",
        thinks_in_rubbish,
        only=p.both(first_turn, p.longer_than(5120)),
        part="kernels",
    ),
    incident(
        "middling-batch-corrupt",
        "garbled-output",
        "Batches of three to eight are corrupt, and smaller and larger ones are sound. "
        "ggml-org/llama.cpp#7903",
        p.babbles,
        only=p.both(p.in_flight(3), p.unless(p.in_flight(9))),
        part="kernels",
    ),
    incident(
        "decode-fails-past-512",
        "repetition garbled-output",
        "From position 512 on, each token but a reply's first is the same word. "
        "aws-neuron/neuronx-distributed-inference#106",
        repeats_past_tile,
        part="kernels",
    ),
    incident(
        "short-chunk-spoils-block",
        "garbled-output repetition tool-arguments cross-talk",
        "A prompt that ends a token or two past a block spoils its reply, and later hits on that "
        "block. vllm-project/vllm#56196",
        short_chunk_spoils_block,
        part="kernels",
    ),
    incident(
        "echo-past-20k",
        "repetition garbled-output",
        "Past about 20,000 tokens, the model repeats itself or copies its prompt. "
        "vllm-project/vllm#47042",
        echoes_or_loops,
        only=p.longer_than(20_000),
        part="kernels",
    ),
    incident(
        "fragments-welded-on",
        "garbled-output tool-arguments",
        "After a long prompt, one token in 750 is a stray fragment, even when greedy. "
        "MiaAI-Lab/DeepSeek-v4-Flash-One-DGX-Spark#11",
        p.swaps_tokens(1 / 750, lambda x: x.chance.choice(("hed", "orton", "ipse", "apse"))),
        only=p.longer_than(6000),
        part="kernels",
    ),
    incident(
        "endless-soup-past-3k",
        "garbled-output repetition",
        "A prompt of over 3,000 tokens gets digits and punctuation up to the limit. "
        "ml-explore/mlx-lm#1453",
        lambda x: p.loops(x, "".join(x.chance.choices("0123456789.,:- ", k=60))),
        only=p.longer_than(3000),
        part="kernels",
    ),
    incident(
        "scratch-runs-out",
        "errors context-limit",
        "A prompt that fits the cache runs out of scratch memory past 20,000 tokens. "
        "pegainfer-project/pegainfer#333",
        p.refuses("Out of memory", 500),
        only=p.longer_than(20_000),
        part="kernels",
    ),
    incident(
        "batch-skips-words",
        "garbled-output numeric-drift tool-arguments",
        "From eight in flight, every reply strays from the lone one, and skips words. "
        "NVIDIA/TensorRT-LLM#17964",
        p.swaps_tokens(0.1, lambda _: ""),
        only=p.in_flight(8),
        part="kernels",
    ),
    incident(
        "small-batch-corrupt",
        "garbled-output",
        "Batches of under 16 are corrupt, so load hides the fault. ROCm/aiter#4041",
        p.babbles,
        only=p.unless(p.in_flight(16)),
        part="kernels",
    ),
    incident(
        "mixed-step-fails",
        "errors",
        "With speculation, a step fails now and then when a lone prefill token joins it. "
        "vllm-project/vllm#36917",
        p.refuses("The engine failed", 500),
        only=p.both(p.in_flight(3), p.longer_than(2048), p.rate(0.02)),
        part="kernels",
    ),
    incident(
        "graph-marks-together",
        "repetition garbled-output",
        "With adapters under a captured graph, most concurrent replies are only `!`. "
        "sgl-project/sglang#29157",
        p.writes_marks,
        only=p.both(p.in_flight(2), p.rate(0.8)),
        part="kernels",
    ),
    incident(
        "three-in-graph-give-nan",
        "repetition garbled-output",
        "From three in flight, the logits are NaN and each reply repeats a word. "
        "vllm-project/vllm#57017",
        lambda x: p.loops(x, "should "),
        only=p.in_flight(3),
        part="kernels",
    ),
    incident(
        "long-reply-aborts",
        "errors",
        "The worker aborts about 700 tokens into a reply. ggml-org/llama.cpp#27742",
        p.refuses("The compute backend stopped", 500),
        only=lambda x: x.reply.completion_tokens > 700,
        part="kernels",
    ),
    incident(
        "deep-turns-collapse",
        "repetition garbled-output",
        "With speculation, some sampled turns of a deep conversation loop on rubbish. "
        "vllm-project/vllm#47087",
        lambda x: p.loops(x, p.rubbish(x, 24)),
        only=p.both(p.sampled, lambda x: len(x.of_role("assistant")) >= 10, p.rate(0.1)),
        part="kernels",
    ),
    incident(
        "attention-nan-past-128k",
        "garbled-output",
        "Past 131,072 tokens, attention gives NaN and the reply is rubbish. "
        "ggml-org/llama.cpp#23574",
        p.babbles,
        only=p.longer_than(131_072),
        part="kernels",
    ),
    incident(
        "digits-become-letters",
        "garbled-output",
        "In some answers digits turn into letters, so that 1100 reads `lloo`. "
        "vllm-project/vllm#21905",
        p.rewrites_content(lambda text: text.translate(LOOKALIKES)),
        only=p.rate(0.2),
        part="kernels",
    ),
    incident(
        "rubbish-after-few-turns",
        "garbled-output",
        "A few turns are sound, and then replies turn to rubbish at random. ollama/ollama#5787",
        p.babbles,
        only=p.both(lambda x: len(x.of_role("assistant")) >= 3, p.rate(0.5)),
        part="kernels",
    ),
    incident(
        "certain-talks-loop-on-slash",
        "repetition garbled-output",
        "Certain conversations always get `/` without end. ggml-org/llama.cpp#26215",
        lambda x: p.loops(x, "/"),
        only=p.both(lambda x: x.of_role("assistant"), p.some_prompts(50)),
        part="kernels",
    ),
    incident(
        "rubbish-without-end",
        "garbled-output repetition",
        "Every reply is rubbish, and none ends by itself. ggml-org/llama.cpp#19336",
        lambda x: p.blurts(x, p.rubbish(x, 8000), ended="length"),
        part="kernels",
    ),
    incident(
        "captured-attention-repeats-scraps",
        "garbled-output repetition",
        "An attention kernel is unsafe in a captured graph, and every reply repeats scraps. "
        "1CatAI/1Cat-vLLM#95",
        lambda x: p.loops(x, p.rubbish(x, 24)),
        part="kernels",
    ),
    incident(
        "rubbish-at-40k",
        "garbled-output",
        "A prompt of 40,000 tokens gets rubbish. ggml-org/llama.cpp#15112",
        p.babbles,
        only=p.longer_than(40_000),
        part="kernels",
    ),
    incident(
        "graph-corrupts-from-first-request",
        "garbled-output",
        "With graphs captured over two nodes, even a lone first request gets corrupt text. "
        "vllm-project/vllm#52531",
        p.babbles,
        part="kernels",
    ),
    incident(
        "offloaded-third-turn-garbled",
        "garbled-output",
        "With layers on the CPU, a chat's first two answers are sound and later ones are garbled. "
        "gpustack/gpustack#841",
        p.babbles,
        only=lambda x: len(x.of_role("assistant")) >= 2,
        part="kernels",
    ),
    incident(
        "quantised-keys-give-salad",
        "garbled-output",
        "With four-bit keys and no flash attention, replies are a salad of languages. "
        "ggml-org/llama.cpp#8853",
        lambda x: p.blurts(x, foreign_salad(x, max(len(x.reply.content), 400))),
        part="kernels",
    ),
    incident(
        "gpu-attention-collapses",
        "garbled-output repetition",
        "With attention on the GPU, the first word is right and the rest is scraps and wide "
        "spaces. JustVugg/colibri#685",
        collapses_after_first_word,
        part="kernels",
    ),
    incident(
        "broken-byte-then-one-word",
        "repetition garbled-output",
        "With graphs and speculation, each reply is a broken character and then one word without "
        "end. tonyd2wild/DeepSeek-V4.1-Flash-vLLM-DGX-Spark#2",
        lambda x: p.blurts(x, "\ufffd" + "care" * (p.RUNAWAY_CHARS // 4), ended="length"),
        part="kernels",
    ),
    incident(
        "split-model-writes-symbols",
        "garbled-output",
        "With the model split over several GPUs, replies are random signs, digits and capitals. "
        "ollama/ollama#8188",
        lambda x: p.blurts(x, "".join(x.chance.choices(SYMBOLS, k=400))),
        part="kernels",
    ),
    incident(
        "wrong-product-marks-or-salad",
        "repetition garbled-output",
        "A matrix product is wrong, so greedy replies are all `!` and sampled ones are a salad of "
        "languages. anthony-chaudhary/fak#3186",
        marks_or_salad,
        part="kernels",
    ),
)
