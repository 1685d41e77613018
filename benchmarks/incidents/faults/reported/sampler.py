"""The sampler picks tokens wrongly, or does not end a reply where it should."""

import re
from collections.abc import Callable

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Exchange, Fault, dumped, incident
from pytest_eai.records.values import CHARS_PER_TOKEN

DRAFT_CHARS = 3 * CHARS_PER_TOKEN
DRAFT_BLOCK_CHARS = 64 * CHARS_PER_TOKEN
SOUND_DRAW_CHARS = 1000 * CHARS_PER_TOKEN


def same_draws(x: Exchange) -> None:
    asked = {key: value for key, value in x.body.items() if not key.startswith("stream")}
    x.reply = x.memory.setdefault(dumped(asked), x.reply)


def avoids_repeated_numbers(x: Exchange) -> None:
    def other(found: re.Match[str]) -> str:
        window = found.string[max(found.start() - 128 * CHARS_PER_TOKEN, 0) : found.start()]
        repeated = found[0] in re.findall(r"\d+", window)
        return found[0] + "0" if repeated and x.chance.random() < 0.2 else found[0]

    p.rewrites_output(lambda text: re.sub(r"\d{2,}", other, text))(x)


def stray_token(x: Exchange) -> str:
    return p.rubbish(x, CHARS_PER_TOKEN)


def drafts_outlive_end(x: Exchange) -> None:
    if x.reply.content and not x.reply.calls and not x.reply.ended:
        tail = p.rubbish(x, x.chance.randint(1, 4) * CHARS_PER_TOKEN)
        p.says(x, x.reply.content + tail)


def samples_as_neighbour(x: Exchange) -> None:
    first = x.neighbours[0].sent or x.neighbours[0].body
    for key in ("temperature", "top_p", "top_k", "repetition_penalty"):
        if key in first:
            x.body[key] = first[key]
        else:
            x.body.pop(key, None)


def writes_unseen_tokens(x: Exchange) -> None:
    p.blurts(x, "", ended="length")
    x.reply.completion_tokens = min(x.output_limit or 2000, 2000)


def nearly_greedy(x: Exchange) -> bool:
    return 1e-5 <= (x.body.get("temperature") or 0) <= 1e-4


def hot_rubbish(x: Exchange) -> None:
    p.babbles(x)
    p.swaps_tokens(0.3, lambda y: y.chance.choice(("!", *p.HAN)))(x)


def runs_hot(x: Exchange) -> bool:
    temperature = x.body.get("temperature")
    return temperature is None or temperature >= 1


def beside_unseeded(x: Exchange) -> bool:
    return any((other.sent or other.body).get("seed") is None for other in x.neighbours)


def ends_after_thought(x: Exchange) -> None:
    if x.reply.reasoning:
        p.says(x, "")


def limit_hides_stop(x: Exchange) -> None:
    """Six tokens are accepted in a step, and the limit is looked at before the stop."""
    stop, reply = x.body.get("stop"), x.reply
    room = (x.output_limit or 10**9) - reply.completion_tokens
    if not stop or reply.ended == "length" or reply.calls or not 0 <= room < 6:
        return
    unstopped = x.model({key: value for key, value in x.body.items() if key != "stop"})
    if unstopped.content != reply.content:
        reply.content, reply.ended = unstopped.content, "length"
        reply.completion_tokens = x.output_limit or reply.completion_tokens


def sampling(x: Exchange) -> bool:
    return x.body.get("temperature") != 0


def has_nucleus(x: Exchange) -> bool:
    return 0 < (x.body.get("top_p") or 1) < 1


def leaves_argmax_path(x: Exchange) -> bool:
    return sampling(x) and (x.body.get("top_k") != 1 or has_nucleus(x))


def few_candidates(x: Exchange) -> bool:
    return 1 <= (x.body.get("top_k") or 0) <= 5


def penalty_in_batch(x: Exchange) -> bool:
    return any(each.body.get("frequency_penalty") for each in (x, *x.neighbours))


def seeds_differ(x: Exchange) -> bool:
    return any(other.body.get("seed") != x.body.get("seed") for other in x.neighbours)


def stops_unless(x: Exchange, missed: Callable[[str, int, int], bool]) -> None:
    """The answer ends at the first stop string that is not missed.

    `missed` gets the answer, and where in it a stop string starts and ends.
    """
    if stops := p.stop_strings(x):
        del x.body["stop"]
        text = x.reply.content
        for found in re.finditer("|".join(map(re.escape, stops)), text):
            if not missed(text, *found.span()):
                p.says(x, text[: found.start()])
                return


def drafts_past_stop(x: Exchange) -> None:
    """Drafts are copied from the prompt, and a stop string inside one is not looked for."""
    if any(stop in x.prompt for stop in p.stop_strings(x)):
        stops_unless(
            x, lambda text, start, end: text[max(start - DRAFT_CHARS, 0) : end] in x.prompt
        )


def misses_stops(missed: Callable[[str, str], bool]) -> Fault:
    """`missed` gets a stop string, and the character after it."""
    return lambda x: stops_unless(
        x, lambda text, start, end: missed(text[start:end], text[end : end + 1])
    )


def ends_inside_token(stop: str, after: str) -> bool:
    """A token is taken for a word with the space before it, a run of marks, or one of newlines."""
    return bool(re.fullmatch(r" ?[^\W\d]+|[^\w\s]+|\n+", stop[-1] + after)) and after != ""


def penalised(x: Exchange) -> bool:
    penalties = x.body.get("frequency_penalty") or x.body.get("presence_penalty")
    return bool(penalties) or x.body.get("repetition_penalty") not in (None, 1)


def spends_limit_on_drafts(x: Exchange) -> None:
    if limit := x.output_limit:
        p.caps_output(max(1, limit * 47 // 100))(x)


def penalises_prompt(x: Exchange) -> None:
    """A word that the reply copies is avoided, the more so the more often the prompt has it."""
    presence = x.body.get("presence_penalty") or 0
    frequency = x.body.get("frequency_penalty") or 0
    if presence <= 0 and frequency <= 0:
        return
    prompt = x.prompt

    def avoided(word: re.Match[str]) -> str:
        count = prompt.count(word[0])
        penalty = presence + frequency * count if count else 0
        return word[0].swapcase() if x.chance.random() < penalty / 20 else word[0]

    p.rewrites_output(lambda text: re.sub(r"[A-Za-z]{3,}", avoided, text))(x)


def without_block_ends(text: str) -> str:
    """Each block loses about four short tokens."""
    step = DRAFT_BLOCK_CHARS + 6
    return "".join(text[at : at + DRAFT_BLOCK_CHARS] for at in range(0, len(text), step))


def inherits_end_policy(x: Exchange) -> None:
    """The generator is built again only when one of these four settings changes."""
    settings = [x.body.get(name) for name in ("temperature", "top_p", "min_p", "top_k")]
    if x.memory.get("settings") != settings:
        x.memory["settings"], x.memory["endless"] = settings, bool(x.body.get("ignore_eos"))
    if x.memory["endless"] and not x.body.get("ignore_eos"):
        p.says(x, (f"{x.reply.content}\nassistant\n" * 800)[:8000], ended="length")


def drops_words(x: Exchange) -> None:
    def thinned(text: str) -> str:
        return re.sub(r" \w+", lambda word: "" if x.chance.random() < 0.02 else word[0], text)

    p.rewrites_output(thinned)(x)


def draws_invalid_token(x: Exchange) -> None:
    text = x.reply.content
    at = x.chance.randrange(len(text) + 1)
    x.reply.content = text and f"{text[:at]}\ufffd{text[at + CHARS_PER_TOKEN :]}"


def draws_badly_late(x: Exchange) -> None:
    def spoiled(text: str, sound: int) -> str:
        return text[:sound] + p.rubbish(x, max(len(text) - sound, 0))

    reply = x.reply
    left = max(SOUND_DRAW_CHARS - len(reply.reasoning), 0)
    reply.reasoning = spoiled(reply.reasoning, SOUND_DRAW_CHARS)
    reply.content = spoiled(reply.content, left)


def takes_other_row(x: Exchange) -> None:
    """A greedy request stays greedy. The row of a greedy request has a temperature of 1."""
    others = [other for other in x.neighbours if p.sampled(other) != p.sampled(x)]
    if others and x.chance.random() < 0.5:
        theirs = x.chance.choice(others).body
        p.drops(*p.PER_ROW_SETTINGS)(x)
        x.body.update({name: theirs[name] for name in p.PER_ROW_SETTINGS if name in theirs})
        if p.sampled(x):
            x.body["temperature"] = 1


def in_batch_with_greedy(x: Exchange) -> bool:
    """The proxy cannot fail what is under way, so those that join that batch fail in its place."""
    if not p.sampled(x):
        x.memory["batch"] = list(x.neighbours)
        return True
    return any(other is held for other in x.neighbours for held in x.memory.get("batch", ()))


INCIDENTS = (
    incident(
        "greedy-without-top-k",
        "hidden-sampling identical-repeats",
        "With no `top_k`, decoding is greedy. vllm-project/tpu-inference#1386",
        p.sets(temperature=0),
        only=lambda x: (x.body.get("top_k") or 0) < 1,
        part="sampler",
    ),
    incident(
        "same-draws",
        "identical-repeats hidden-sampling",
        "Every request starts from the same random state. yanun0323/Whallm#8",
        same_draws,
        part="sampler",
    ),
    incident(
        "hidden-repeat-penalty",
        "hidden-sampling garbled-output",
        "A default penalty of 1.3 spoils numbers that are repeated. warpfront/hipfire#267",
        avoids_repeated_numbers,
        only=lambda x: not x.body.keys() & {"repeat_penalty", "repetition_penalty"},
        part="sampler",
    ),
    incident(
        "drafts-sampled-wrongly",
        "garbled-output hidden-sampling",
        "Above temperature 0, speculation lets wrong tokens through. 1CatAI/1Cat-vLLM#656",
        p.swaps_tokens(0.02, stray_token),
        only=p.sampled,
        part="sampler",
    ),
    incident(
        "top-k-ignored",
        "hidden-sampling",
        "`top_k` and `min_p` never reach the sampler. Blaizzy/mlx-vlm#1353",
        p.drops("top_k", "min_p"),
        part="sampler",
    ),
    incident(
        "drafts-after-end",
        "garbled-output token-leak",
        "Draft tokens past the end token are appended to most answers. LostRuins/koboldcpp#1276",
        drafts_outlive_end,
        only=p.both(p.unless(p.has_schema), p.rate(0.6)),
        part="sampler",
    ),
    incident(
        "batch-shares-sampler",
        "hidden-sampling identical-repeats cross-talk",
        "Requests in one batch all sample with one request's settings. jjang-ai/vmlx#234",
        samples_as_neighbour,
        only=p.in_flight(2),
        part="sampler",
    ),
    incident(
        "tiny-temperature-blank",
        "empty-answer hidden-sampling garbled-output repetition",
        "A temperature from 0.00001 to 0.0001 gives a blank reply. vllm-project/vllm#3063",
        writes_unseen_tokens,
        only=nearly_greedy,
        part="sampler",
    ),
    incident(
        "rubbish-at-temperature-one",
        "garbled-output hidden-sampling",
        "Replies are sound at a low temperature, and unreadable at 1. sgl-project/sglang#771",
        hot_rubbish,
        only=runs_hot,
        part="sampler",
    ),
    incident(
        "seed-lost-in-batch",
        "hidden-sampling",
        "A seed is ignored while a request without one is in flight. vllm-project/vllm#51226",
        p.drops("seed"),
        only=beside_unseeded,
        part="sampler",
    ),
    incident(
        "draft-ends-before-call",
        "empty-answer tool-arguments",
        "Under load, one reply in 400 ends between its thought and its call. "
        "vllm-project/vllm#41493",
        ends_after_thought,
        only=p.both(p.in_flight(2), p.calls, p.rate(0.0025)),
        part="sampler",
    ),
    incident(
        "limit-hides-stop",
        "token-leak garbled-output output-cap",
        "A stop string a few tokens short of the limit is missed. sgl-project/sglang#31599",
        limit_hides_stop,
        part="sampler",
    ),
    incident(
        "greedy-in-batch",
        "hidden-sampling identical-repeats",
        "A request samples when it is alone, and is greedy in a batch. paiml/aprender#2027",
        p.sets(temperature=0),
        only=p.in_flight(2),
        part="sampler",
    ),
    incident(
        "top-k-indices-wrong",
        "garbled-output hidden-sampling tool-arguments",
        "Off the greedy path, 13 tokens in 100 come from a wrong index. tenstorrent/tt-metal#52928",
        p.swaps_tokens(0.13, stray_token),
        only=leaves_argmax_path,
        part="sampler",
    ),
    incident(
        "nucleus-lost-in-batch",
        "hidden-sampling",
        "`top_p` holds for a request alone, and is unread in a batch. paiml/aprender#2080",
        p.drops("top_p"),
        only=p.both(p.in_flight(2), has_nucleus),
        part="sampler",
    ),
    incident(
        "small-top-k-masks-all",
        "garbled-output hidden-sampling",
        "A small `top_k` with `top_p` sometimes leaves no token to draw. ml-explore/mlx-lm#388",
        p.swaps_tokens(0.02, lambda _: "!"),
        only=p.both(sampling, few_candidates, has_nucleus),
        part="sampler",
    ),
    incident(
        "penalty-spoils-batch",
        "garbled-output hidden-sampling tool-arguments",
        "One request's `frequency_penalty` corrupts every reply in its batch. "
        "huggingface/text-generation-inference#1811",
        p.swaps_tokens(0.1, stray_token),
        only=penalty_in_batch,
        part="sampler",
    ),
    incident(
        "mixed-seeds-lose-tokens",
        "garbled-output tool-arguments",
        "With speculation, a reply loses or garbles tokens beside a request with another seed. "
        "vllm-project/vllm#9441",
        p.swaps_tokens(0.03, lambda x: x.chance.choice(("", p.rubbish(x, CHARS_PER_TOKEN)))),
        only=seeds_differ,
        part="sampler",
    ),
    incident(
        "stop-inside-draft",
        "token-leak garbled-output",
        "A stop string is missed where the reply copies it from the prompt. "
        "snowflakedb/ArcticInference#161",
        drafts_past_stop,
        part="sampler",
    ),
    incident(
        "cut-reply-says-stop",
        "output-cap",
        "A reply that its limit cut ends with `stop`. PaddlePaddle/FastDeploy#4543",
        lambda x: setattr(x.reply, "ended", "stop"),
        only=lambda x: x.reply.ended == "length",
        part="sampler",
    ),
    incident(
        "stop-inside-token-missed",
        "token-leak garbled-output",
        "A stop string is missed unless it ends where a token does. vllm-project/vllm#3672",
        misses_stops(ends_inside_token),
        part="sampler",
    ),
    incident(
        "newer-limit-unread",
        "output-cap",
        "`max_tokens` is kept, and `max_completion_tokens` is unread. ikawrakow/ik_llama.cpp#2321",
        p.drops("max_completion_tokens"),
        part="sampler",
    ),
    incident(
        "greedy-top-p-refused",
        "errors parameter-fallback",
        "Temperature 0 is refused beside a `top_p` below 1. EricLBuehler/candle-vllm#307",
        p.refuses("top_p must be 1 when using greedy sampling"),
        only=lambda x: x.body.get("temperature") == 0 and x.body.get("top_p") not in (None, 1),
        part="sampler",
    ),
    incident(
        "bias-skips-drafts",
        "hidden-sampling",
        "With speculation, `logit_bias` and `min_p` do not hold for drafted tokens. "
        "sgl-project/sglang#10617",
        p.drops("logit_bias", "min_p"),
        part="sampler",
    ),
    incident(
        "neutral-penalty-spoils",
        "garbled-output hidden-sampling",
        "Sending a penalty, even at its default, gives a wrong answer. huggingface/tgi-gaudi#238",
        p.swaps_tokens(0.2, stray_token),
        only=lambda x: any(
            x.body.get(f"{kind}_penalty") is not None for kind in ("frequency", "presence")
        ),
        part="sampler",
    ),
    incident(
        "long-stop-missed",
        "token-leak garbled-output",
        "A stop string of several tokens is not found. ggml-org/llama.cpp#11538",
        misses_stops(
            lambda stop, _: len(re.findall(r" ?[^\W\d]{1,8}|\d{1,3}|[^\w\s]{1,2}|\s+", stop)) > 1
        ),
        part="sampler",
    ),
    incident(
        "penalty-joins-plain-batch",
        "errors",
        "A request with a penalty fails if it joins a batch that has none. vllm-project/vllm#27910",
        p.refuses("The engine failed", 500),
        only=p.both(penalised, lambda x: x.neighbours and not any(map(penalised, x.neighbours))),
        part="sampler",
    ),
    incident(
        "stop-as-string-refused",
        "errors parameter-fallback",
        "`stop` is taken as a list, and refused as a plain string. osaurus-ai/osaurus#1793",
        p.refuses("Invalid request format"),
        only=lambda x: isinstance(x.body.get("stop"), str),
        part="sampler",
    ),
    incident(
        "drafts-spend-limit",
        "output-cap",
        "Rejected drafts count as output, so a reply ends at 47% of its limit. "
        "google-ai-edge/LiteRT-LM#2816",
        spends_limit_on_drafts,
        part="sampler",
    ),
    incident(
        "penalties-count-prompt",
        "hidden-sampling garbled-output",
        "Presence and frequency penalties count the prompt too, so copied words change. "
        "vllm-project/vllm-metal#69",
        penalises_prompt,
        part="sampler",
    ),
    incident(
        "draft-block-overflow-lost",
        "garbled-output tool-arguments",
        "With speculation, a lone request loses a few tokens after every 64. "
        "tenstorrent/tt-metal#56048",
        p.rewrites_output(without_block_ends),
        only=p.unless(p.in_flight(2)),
        part="sampler",
    ),
    incident(
        "ignore-eos-inherited",
        "repetition token-leak cross-talk",
        "After a request with `ignore_eos`, others that sample alike run to their limit. "
        "raullenchai/Rapid-MLX#611",
        inherits_end_policy,
        part="sampler",
    ),
    incident(
        "no-limit-means-hundred",
        "output-cap",
        "A request with no limit on output is cut off at a small default. "
        "huggingface/text-generation-inference#2421",
        p.caps_output(100),
        only=lambda x: not x.output_limit,
        part="sampler",
    ),
    incident(
        "large-limit-empties-answer",
        "empty-answer output-cap",
        "A limit on output above the server's window of 4,096 gets an empty answer. "
        "NVIDIA-NeMo/Export-Deploy#652",
        p.writes_nothing,
        only=lambda x: (x.output_limit or 0) > 4096,
        part="sampler",
    ),
    incident(
        "late-rejection-drops-words",
        "garbled-output tool-arguments",
        "When sampling, a draft is rejected one step late, and a word goes missing. "
        "openvinotoolkit/openvino.genai#4190",
        drops_words,
        only=p.sampled,
        part="sampler",
    ),
    incident(
        "ngram-drafts-give-nonsense",
        "garbled-output",
        "With n-gram speculation, replies are nonsense. huggingface/text-generation-inference#2997",
        p.swaps_tokens(0.3, stray_token),
        part="sampler",
    ),
    incident(
        "banned-tokens-still-written",
        "hidden-sampling",
        "Tokens that `logit_bias` bans are written all the same. sgl-project/sglang#3059",
        p.drops("logit_bias"),
        part="sampler",
    ),
    incident(
        "runtime-update-loses-bias",
        "hidden-sampling",
        "After an update of the runtime, even a `logit_bias` of 100 has no effect. "
        "lmstudio-ai/lmstudio-bug-tracker#1932",
        p.drops("logit_bias"),
        part="sampler",
    ),
    incident(
        "nucleus-draws-invalid-token",
        "garbled-output",
        "With `top_p`, one request in 10,000 gets a token that is not in the vocabulary. "
        "NVIDIA/TensorRT-LLM#1590",
        draws_invalid_token,
        only=p.both(p.sampled, lambda x: x.body.get("top_p", 1) < 1, p.rate(0.0001)),
        part="sampler",
    ),
    incident(
        "device-draws-fail-late",
        "garbled-output",
        "Sampling on the device gives bad tokens once a reply is about 1,000 tokens long. "
        "tenstorrent/tt-metal#31321",
        draws_badly_late,
        only=p.sampled,
        part="sampler",
    ),
    incident(
        "settings-on-wrong-row",
        "hidden-sampling cross-talk",
        "In a batch of greedy and sampled requests, the logits are reordered and their settings "
        "are not. vllm-project/vllm#1179",
        takes_other_row,
        part="sampler",
    ),
    incident(
        "sampler-order-crashes-chat",
        "errors",
        "With a custom order of samplers, any chat request crashes the server. "
        "ikawrakow/ik_llama.cpp#575",
        p.refuses("The server closed the connection", 502),
        part="sampler",
    ),
    incident(
        "zero-temperature-fails-batch",
        "errors parameter-fallback",
        "A request at temperature 0 fails, and so do sound ones that run at the same time. "
        "triton-inference-server/tensorrtllm_backend#464",
        p.refuses("temperature penalty param (0.0) is out of limits"),
        only=in_batch_with_greedy,
        part="sampler",
    ),
    incident(
        "seed-forces-greedy",
        "hidden-sampling identical-repeats",
        "Any `seed` sets the temperature to 0, so all seeds give one reply. ollama/ollama#5044",
        p.sets(temperature=0),
        only=lambda x: "seed" in x.body,
        part="sampler",
    ),
)
