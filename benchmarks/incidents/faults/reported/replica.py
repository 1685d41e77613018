"""Some of the hosts behind one address are faulty, and the others are sound."""

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import Call, Exchange, Trigger, incident
from pytest_eai.records.values import CHARS_PER_TOKEN

UNSYNCED_REQUESTS = 20
SINGLE_SLOT_ENGINES = 4


def pick_host(x: Exchange, hosts: int) -> int:
    """A router draws one of its hosts, and names it in the reply."""
    host = x.chance.randrange(hosts)
    x.envelope["provider"] = f"host-{host}"
    return host


def one_of_eleven_hosts(x: Exchange) -> None:
    host = pick_host(x, 11)
    if host < 8:
        x.body.pop("response_format", None)


def json_starts_again(x: Exchange) -> None:
    if text := x.reply.content:
        p.says(x, text[: x.chance.randint(1, len(text))] + text, ended=x.reply.ended)


def one_host_loses_calls(x: Exchange) -> None:
    host = pick_host(x, 5)
    if host == 0 and x.reply.calls:
        p.keeps_only_finish_reason(x)


def one_host_collapses(x: Exchange) -> None:
    host = pick_host(x, 2)
    asked = x.body.get("reasoning") or x.body.get("reasoning_effort") not in (None, "none")
    if host == 0 and asked and x.chance.random() < 0.96:
        p.loops(x, f"{p.rubbish(x, 12)} {x.chance.choice(p.HAN)} ")


def one_host_prints_progress(x: Exchange) -> None:
    host = pick_host(x, 4)
    if host == 0 and x.chance.random() < 0.5:
        p.blurts(x, "0 MB/s eta")


def some_hosts_stop_loop(x: Exchange) -> None:
    host = pick_host(x, 8)
    if host < 2 and x.past_calls:
        x.reply.calls = []


def decays_after_opening(x: Exchange) -> None:
    text, sound = x.reply.content, 60 * CHARS_PER_TOKEN
    if len(text) > sound:
        p.says(x, text[:sound] + p.rubbish(x, len(text) - sound))


def in_turn(replicas: int) -> Trigger:
    def trigger(x: Exchange) -> bool:
        x.memory["turn"] = x.memory.get("turn", 0) + 1
        return x.memory["turn"] % replicas == 0

    return trigger


def leaks_nested_quotes(call: Call) -> str:
    inner = "".join(
        f'<|DSML|parameter name="{key}">{value}</|DSML|parameter>'
        for key, value in p.values_of(call.arguments).items()
    )
    return f'<|DSML|invoke name="{call.name}">{inner}</|DSML|invoke>'


def nests_quotes(call: Call) -> bool:
    return any('"' in text and "'" in text for text in p.strings_of(call))


def just_registered(x: Exchange) -> bool:
    x.memory["requests"] = x.memory.get("requests", 0) + 1
    return x.memory["requests"] <= UNSYNCED_REQUESTS


def meets_busy_engine(x: Exchange) -> bool:
    return x.chance.random() < len(x.neighbours) / SINGLE_SLOT_ENGINES


INCIDENTS = (
    incident(
        "most-hosts-ignore-schema",
        "uneven-fleet structured-output",
        "Eight hosts of eleven ignore `response_format`. AnielskieOczko/job-assistant#30",
        one_of_eleven_hosts,
        part="replica",
    ),
    incident(
        "bad-worker-by-prefix",
        "uneven-fleet garbled-output",
        "Routing by prefix pins an eighth of prompts to a broken worker. ai-dynamo/dynamo#12463",
        p.babbles,
        only=p.some_prompts(8, head=256),
        part="replica",
    ),
    incident(
        "migration-restarts-json",
        "structured-output uneven-fleet garbled-output repetition",
        "JSON starts over when its request moves off a failed worker. ai-dynamo/dynamo#7930",
        json_starts_again,
        only=p.both(p.has_schema, p.rate(0.05)),
        part="replica",
    ),
    incident(
        "one-host-loses-calls",
        "uneven-fleet empty-answer tool-arguments tool-markup",
        "One host among several ends with `tool_calls` and sends none. Alex2772/kuni#47",
        one_host_loses_calls,
        part="replica",
    ),
    incident(
        "one-host-collapses-on-effort",
        "uneven-fleet repetition garbled-output",
        "One of two hosts loops if the request asks for reasoning. singnet/Omega#319",
        one_host_collapses,
        part="replica",
    ),
    incident(
        "one-host-prints-progress",
        "uneven-fleet garbled-output cross-talk",
        "One host behind a router sometimes answers with a scrap of a progress bar. "
        "OpenHands/OpenHands#6373",
        one_host_prints_progress,
        part="replica",
    ),
    incident(
        "some-hosts-stop-loop",
        "uneven-fleet empty-answer tool-arguments tool-markup",
        "At some hosts of a router, a tool loop's later calls do not come through. "
        "anomalyco/opencode#1710",
        some_hosts_stop_loop,
        part="replica",
    ),
    incident(
        "some-replies-decay",
        "garbled-output uneven-fleet",
        "At a router, a reply now and then turns to rubbish after its first sentences. "
        "OpenRouterArchived/openrouter-runner#100",
        decays_after_opening,
        only=p.rate(0.1),
        part="replica",
    ),
    incident(
        "overloaded-now-and-then",
        "errors uneven-fleet",
        "Under concurrent load, a hosted model refuses 8 to 16 requests in 100. "
        "NVIDIA/NemoClaw#10631",
        p.refuses("Service temporarily overloaded", 503),
        only=p.both(p.in_flight(2), p.rate(0.12)),
        part="replica",
    ),
    incident(
        "unready-replica-routed",
        "errors uneven-fleet",
        "A balancer sends a share of requests to a replica that is not ready. "
        "gpustack/gpustack#4010",
        p.refuses("Not found", 404),
        only=in_turn(3),
        part="replica",
    ),
    incident(
        "one-host-leaks-quoted-call",
        "tool-markup uneven-fleet",
        "One host behind a router gives a call with nested quotes as raw markup. "
        "mindroom-ai/mindroom#1479",
        p.unparsed("content", leaks_nested_quotes),
        only=p.both(p.any_call(nests_quotes), p.rate(0.25)),
        part="replica",
    ),
    incident(
        "dead-decoder-sends-nothing",
        "empty-answer errors uneven-fleet",
        "A dead decoder stays in the pool, and its requests get status 200 and nothing else. "
        "vllm-project/vllm-ascend#13140",
        p.sends_nothing,
        only=in_turn(2),
        part="replica",
    ),
    incident(
        "one-host-answers-in-thought",
        "empty-answer uneven-fleet",
        "One host behind a router leaves the answer in the reasoning, whole or streamed. "
        "chatboxai/chatbox#3821",
        p.answers_in_reasoning,
        only=p.both(p.reasoned, p.answered, p.rate(0.25)),
        part="replica",
    ),
    incident(
        "second-prefill-worker-downs-model",
        "errors",
        "With two prefill workers in a namespace, all requests are refused by a healthy model. "
        "ai-dynamo/dynamo#14601",
        p.refuses("Service unavailable: the model is not ready", 503),
        part="replica",
    ),
    incident(
        "rescaled-pool-strands-requests",
        "errors uneven-fleet",
        "After replicas are scaled down and up, a request now and then hangs until it times out. "
        "gpustack/gpustack#4525",
        p.refuses("Upstream request timeout", 504),
        only=p.rate(0.1),
        part="replica",
    ),
    incident(
        "sibling-lacks-new-model",
        "errors uneven-fleet",
        "For its first seconds, a new model is unknown to one of a gateway's two replicas. "
        "BerriAI/litellm#36263",
        p.refuses("Invalid model name passed in"),
        only=p.both(just_registered, p.rate(0.5)),
        part="replica",
    ),
    incident(
        "one-host-bills-unsent-answer",
        "empty-answer uneven-fleet",
        "With tools and after thought, one host counts 22 answers in 51 and never streams them. "
        "vercel/ai#20934",
        p.says_instead(""),
        only=p.both(p.streamed, p.has_tools, p.reasoned, p.answered, p.rate(0.25), p.rate(22 / 51)),
        part="replica",
    ),
    incident(
        "shuffled-to-busy-engine",
        "errors uneven-fleet",
        "A router picks one of four single-slot engines at random, and a busy one denies the "
        "request. BerriAI/litellm#1273",
        p.refuses("slot unavailable", 503),
        only=meets_busy_engine,
        part="replica",
    ),
    incident(
        "sticky-backend-lacks-model",
        "errors uneven-fleet",
        "One of two backends lists a model that it does not serve, and sticky sessions keep going "
        "there. maiphucgiang/codebuddy2api#11",
        p.refuses("model service info not found", 404),
        only=p.some_prompts(2, head=200),
        part="replica",
    ),
    incident(
        "deaf-rank-gives-blank-body",
        "empty-answer errors",
        "One rank of a cluster is alive and not listening, so requests get status 200 and an empty "
        "body. jundot/omlx#2708",
        p.sends_nothing,
        part="replica",
    ),
    incident(
        "routed-to-host-without-address",
        "errors uneven-fleet",
        "A router picks a host whose address is not set, and does not fall back. "
        "decolua/9router#2887",
        p.refuses("Invalid URL: ", 502),
        only=p.rate(0.5),
        part="replica",
    ),
    incident(
        "some-hosts-stream-nothing",
        "errors uneven-fleet empty-answer",
        "Now and then a host opens a stream and sends nothing, which its router turns into an "
        "error. diegosouzapw/OmniRoute#1846",
        p.refuses("Stream ended before producing useful content", 502),
        only=p.both(p.streamed, p.rate(0.03)),
        part="replica",
    ),
    incident(
        "no-prefill-pod-under-load",
        "errors",
        "A lone request works, but with long prompts in flight the router finds no prefill pod for "
        "most. vllm-project/aibrix#1714",
        p.refuses("failed to select target pod", 503),
        only=p.both(lambda x: sum(other.length for other in x.neighbours) >= 16_000, p.rate(0.97)),
        part="replica",
    ),
)
