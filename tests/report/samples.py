"""Summaries to render. Their figures are made up, and chosen to be easy to find in a report."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

from pytest_eai.checks import CHECKS
from pytest_eai.records.drift import Fork
from pytest_eai.records.examples import Example
from pytest_eai.records.probes import ProbeResult
from pytest_eai.records.run import EvalInfo, SuiteInfo, TaskInfo
from pytest_eai.records.settings import Settings
from pytest_eai.records.summary import (
    DriftSummary,
    EndpointSummary,
    EvalSummary,
    Figure,
    GapPart,
    Note,
    PastResult,
    Slice,
    Speed,
    Spend,
    Spread,
    Summary,
)
from pytest_eai.summary.leaderboard import with_ranks

NOW = datetime(2026, 3, 14, 12, tzinfo=timezone.utc)
REPEATS = {"bfcl": 3, "hle": 10, "aa-lcr": 25}
REFERENCE_SCORES = {"bfcl": 0.72, "hle": 0.31, "aa-lcr": 0.66}
SETTINGS = Settings(temperature=0.6, reasoning_effort="high", max_output_tokens=131072).shown()
CURL = 'curl -sS http://127.0.0.1:9/v1/chat/completions -d \'{"a":  "' + "long " * 40 + "\"}'"

HOSTILE = (
    "<script>window.attacked=1</script><img src=http://127.0.0.1:9/x onerror=window.attacked=1>"
    "\"'> \x1b[2J\x00\x07\x9b\u202e\ud800\uffff\r\n# [bold]x[/bold] :smile: {{7*7}} ]]> &amp; "
    "| a | [link](http://127.0.0.1:9) ![i](x) www.example.com a@example.com @team #12 `c` *d* $e$"
)


def suite(names=REPEATS, role="index"):
    tasks = (TaskInfo("a"), TaskInfo("b"))
    evals = tuple(EvalInfo(name, name, REPEATS.get(name, 3), tasks) for name in names)
    return SuiteInfo("v1.0", "1.0", evals, role)


def verdict_of(ratio):
    return "below" if ratio.high < 1 else "above" if ratio.low > 1 else "within"


def eval_result(name, ratio=None, **changes):
    repeats = REPEATS.get(name, 3)
    score = REFERENCE_SCORES.get(name, 0.5) * (ratio.value if ratio else 1)
    result = EvalSummary(
        score=Figure(score, 0.012),
        ratio=ratio,
        verdict=verdict_of(ratio) if ratio else "none",
        reason=None,
        repeats=repeats,
        errored=0,
        outcomes={"a": ("correct",) * repeats, "b": ("wrong",) * repeats},
        date=NOW,
    )
    return replace(result, **changes)


def endpoint(name, value=0.995, half_width=0.027, names=REPEATS, **changes):
    ratio = Figure(value, half_width)
    result = EndpointSummary(
        name=name,
        date=NOW,
        verdict=verdict_of(ratio),
        reason=None,
        gate="pass" if verdict_of(ratio) == "within" else "fail",
        index=Figure(0.563 * value, 0.008),
        ratio=ratio,
        evals={name: eval_result(name, Figure(value, 1.7 * half_width)) for name in names},
        gap=(GapPart("unexplained", 1 - value),),
        detectable_loss=0.039,
        settings=SETTINGS,
        spend=Spend(71_400_000, 32_900_000, 84.21),
    )
    return replace(result, **changes)


def reference(names=REPEATS, **changes):
    result = endpoint(
        "reference",
        1.0,
        verdict="none",
        gate="off",
        ratio=None,
        evals={name: eval_result(name) for name in names},
        gap=(),
        detectable_loss=None,
        setup={"gpu": "8x NVIDIA B200", "framework": "SGLang 0.5.12", "args": ["--tp", 8]},
    )
    return replace(result, **changes)


def drifted(**changes):
    note = Note("numeric-drift", "Token probabilities differ. Check the weights' precision.")
    text = "The distance is 0.0712, over the limit."
    drift = DriftSummary(Figure(0.0712, 0.011), None, "fail", text, 0.03, 0.004, 7, 24, (note,))
    return replace(drift, **changes)


def capped():
    hle = eval_result(
        "hle",
        Figure(0.52, 0.061),
        errored=2,
        by_category=(Slice("maths", 100, 0.1, 0.35), Slice("history", 50, 0.3, 0.97)),
        by_length=(Slice("under 1k", 200, 0.2, 0.61), Slice("1k to 4k", 50, 0.1, 0.44)),
    )
    note = Note(
        "output-cap",
        "Output stops at 32,768 tokens in 41% of reasoning attempts (reference 0%). "
        "Costs about 15 points. Raise the server's output limit.",
        ("capped/hle/a/1", "capped/hle/b/7"),
    )
    return endpoint(
        "capped",
        0.832,
        0.024,
        reason="The whole interval is under 100%.",
        evals=endpoint("capped", 0.988).evals | {"hle": hle},
        notes=(note,),
        gap=(GapPart("output-cap", 0.151), GapPart("unexplained", 0.017)),
        drift=drifted(),
        settings=SETTINGS | {"output tokens": "32768"},
    )


def noisy():
    return endpoint(
        "noisy",
        0.93,
        0.19,
        gate="undecided",
        reason="The interval reaches under 80%.",
        repeats_needed={"bfcl": 7, "hle": 22},
        remarks=("Replies came from two providers.",),
    )


def unreachable():
    blank = {"score": None, "reason": "no attempt was sent"}
    return EndpointSummary(
        name="down",
        date=NOW,
        verdict="none",
        reason="The key was refused, so no attempt was sent.",
        gate="undecided",
        index=None,
        ratio=None,
        evals={name: eval_result(name, **blank) for name in REPEATS},
        unfinished=True,
    )


def summary(*endpoints, **changes):
    endpoints = endpoints or (capped(), endpoint("sound"), noisy(), unreachable())
    whole = Summary("big-model", suite(), "index", False, "rc-17", reference(), endpoints, NOW)
    whole = replace(whole, **changes)
    return replace(whole, outline=CHECKS[whole.method].outline(whole.suite))


def drift_run():
    bare = {"evals": {}, "index": None, "ratio": None, "gap": (), "detectable_loss": None}
    unmeasured = DriftSummary(None, "no log-probabilities", "undecided", "Not measured: none came.")
    return summary(
        endpoint("four-bit", gate="fail", verdict="none", drift=drifted(), **bare),
        endpoint("mute", gate="undecided", verdict="none", drift=unmeasured, **bare),
        method="drift",
        suite=SuiteInfo("drift", "1", ()),
        reference=reference(**bare),
    )


def leaderboard(count):
    def entry(number):
        value = 1.045 - 0.011 * number if count > 1 else 0.995
        date = NOW - timedelta(days=number * 3)
        ratios = [Figure(value + 0.02 * ((number + week) % 3) * week, 0.03) for week in (3, 2, 1)]
        history = tuple(
            PastResult(date - timedelta(weeks=3 - week), f"b{week}", ratio, verdict_of(ratio))
            for week, ratio in enumerate([*ratios, Figure(value, 0.027)])
        )
        name = f"provider-{number:02}"
        speed = Speed(Spread(0.4, 1.2, 90), Spread(40.0 + 20 * number, 900, 90))
        known = {"history": history, "speed": speed, "dollars_per_task": 0.002 * (number + 1)}
        return endpoint(name, value, gate="off", date=date, due=number > 10, **known)

    return summary(*with_ranks(list(map(entry, range(count)))), leaderboard=True, build=None)


def with_examples(summary, length=40):
    """Each attempt that its notes name, in a run of its own number."""
    summary, examples = replace(summary, run_id=7), {}
    request = {"messages": [{"role": "user", "content": "Weather in Lima? " * length}]}
    ours, theirs = (f'call: weather {{"days": {days}}}' + " word" * length for days in ('"5"', 5))
    for endpoint in summary.endpoints:
        for attempt in (each for note in endpoint.notes for each in note.attempts):
            key = summary.attempt_id(endpoint, attempt)
            examples[key] = Example(request, ours, CURL * (length // 40), "req-81", theirs, key)
    return replace(summary, examples=examples)


def showing(*examples):
    """A failed scan, with a finding for each example."""
    notes = tuple(Note("errors", "It fails.", (), (each,), "failed") for each in examples)
    return preflight(replace(probed("it"), notes=notes))


def written_by_others(text):
    """A summary with `text` wherever an endpoint or a user has a say."""
    slices = (Slice(text, 1, 0.1, 0.2), Slice("other", 1, 0.5, 1.0))
    result = eval_result(text, Figure(0.5, 0.1), reason=text, by_category=slices, by_length=slices)
    shared = {"evals": {text: result}, "settings": {text: text}, "remarks": (text,)}
    theirs = replace(
        capped(),
        name=text,
        reason=text,
        notes=(Note("user", text, (text,)),),
        drift=drifted(text=text, reason=text, forks=(Fork(text, text, text, text),)),
        host=text,
        served_model=text,
        repeats_needed={text: 4},
        history=(PastResult(NOW, text, Figure(0.9, 0.1), "within"),) * 2,
        **shared,
    )
    request = {"messages": [{"role": text, "content": text}], "tools": [text], text: text}
    return summary(
        theirs,
        model=text,
        build=text,
        suite=replace(suite([text], "custom"), name=text, version=f"{text}2"),
        reference=reference(setup={text: text}, saved_in=text, **shared),
        remarks=(text,),
        examples={text: Example(request, text, text, text, text, text, text, text)},
    )


def shapes():
    """Every kind of summary that a report must cope with, by name."""
    many = [f"eval-{'x' * number}" for number in range(0, 130, 13)]
    alone = endpoint("alone", ratio=None, verdict="none", gate="undecided", gap=())
    return {
        "usual": summary(),
        "examples": with_examples(summary()),
        "simulated": summary(simulated=True),
        "drift": drift_run(),
        "preflight": preflight(probed("it", "passed", "failed", "excused"), probed("mute")),
        "hostile-probes": preflight(
            replace(
                probed(HOSTILE),
                probes=(ProbeResult(HOSTILE, "failed", HOSTILE, " ".join(HOSTILE.split())),),
            )
        ),
        "quick": summary(endpoint("q", ratio=Figure(0.97), p_value=0.21), method="quick"),
        "no-reference": summary(alone, reference=None),
        "reference-only": replace(summary(), endpoints=()),
        "unmeasured": summary(unreachable()),
        "partial": summary(endpoint("part", names=["hle"], index=None, ratio=None)),
        "wild": summary(endpoint("wild", 41.0, 950.0), endpoint("zero", 0.0, 0.0), noisy()),
        "long-names": summary(
            endpoint("模型" * 70, names=many),
            endpoint("n" * 300, 0.5, names=many),
            suite=suite(many),
            reference=reference(many),
        ),
        "one": leaderboard(1),
        "stale": summary(endpoint("old", due=True, passed_over=(HOSTILE,)), leaderboard=True),
        "forty": leaderboard(40),
        "hostile": written_by_others(HOSTILE),
    }


def probed(name, *statuses, gate="fail"):
    probes = tuple(
        ProbeResult(f"check-{n}", status, f"It was {status}.", CURL if status == "failed" else None)
        for n, status in enumerate(statuses)
    )
    return EndpointSummary(name, NOW, "none", None, gate, None, None, {}, probes=probes)


def preflight(*endpoints, reference=None, **changes):
    own = SuiteInfo("preflight", "1", ())
    return summary(*endpoints, method="preflight", suite=own, reference=reference, **changes)
