"""Writes metrics for the textfile collector of Prometheus's node exporter."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest, write_to_textfile

from pytest_eai.records.errors import UsageError
from pytest_eai.records.summary import EndpointSummary, Summary
from pytest_eai.report.decision import decision_of
from pytest_eai.report.files import write_report
from pytest_eai.report.text import one_line

_OUTCOMES = ("pass", "fail", "undecided")


class Metrics:
    def __init__(self, prefix: str, **labels: str) -> None:
        self._prefix, self._labels = prefix, labels
        self._registry = CollectorRegistry()
        self._gauges: dict[str, Gauge] = {}

    def add(self, name: str, meaning: str, value: float | None, /, **labels: str) -> None:
        """Sets one series. What was not measured has none."""
        if value is None:
            return
        labels = self._labels | labels
        if name not in self._gauges:
            full_name = f"{self._prefix}_{name}"
            self._gauges[name] = Gauge(full_name, meaning, labels, registry=self._registry)
        self._gauges[name].labels(*map(one_line, labels.values())).set(value)

    def add_outcome(self, meaning: str, outcome: str, name: str = "outcome", **labels: str) -> None:
        for each in _OUTCOMES:
            self.add(name, f"{meaning} One outcome is 1.", each == outcome, **labels, outcome=each)

    def write(self, path: Path) -> None:
        if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
            write_report(path, generate_latest(self._registry).decode())
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_to_textfile(str(path), self._registry)  # by renaming, so no scrape sees half
        except OSError as error:
            raise UsageError(f"cannot write the metrics {path}: {error.strerror}") from error


def check_metrics(summaries: Sequence[Summary]) -> Metrics:
    metrics = Metrics("eai")
    for summary in summaries:
        run = {"model": summary.model, "check": summary.method}
        ended = summary.made.timestamp()
        metrics.add("last_run_timestamp_seconds", "When the check ended.", ended, **run)
        metrics.add("simulated", "1 if an endpoint was the simulator.", summary.simulated, **run)
        if outcome := decision_of([summary]).outcome:
            metrics.add_outcome("The model's result.", outcome, **run)
        for endpoint in filter(None, (summary.reference, *summary.endpoints)):
            _add_endpoint(metrics, endpoint, **run, endpoint=endpoint.name)
    return metrics


def _add_endpoint(metrics: Metrics, own: EndpointSummary, /, **labels: str) -> None:
    add = partial(metrics.add, **labels)
    if own.gate != "off":
        metrics.add_outcome("The endpoint's result.", own.gate, "endpoint_outcome", **labels)
    if own.build:
        add("build_info", "The deploy that --eai-build named.", 1, build=own.build)
    for probe in own.probes:
        is_measured = probe.status not in ("skipped", "unmeasured")
        failed = probe.status == "failed" if is_measured else None
        add("probe_failed", "1 if the probe found a fault that counts.", failed, probe=probe.name)
        for each in probe.findings:
            named = {"id": each.id, "code": each.code, "status": each.status}
            add("finding", "A finding of the scan.", 1, **named)
    add("score", "The composite score, from 0 to 1.", own.index.value if own.index else None)
    if ratio := own.ratio:
        add("accuracy_ratio", "Its score over the reference's.", ratio.value)
        if ratio.half_width is not None:
            add("accuracy_ratio_low", "The low end of the 95% interval.", ratio.low)
            add("accuracy_ratio_high", "The high end of the 95% interval.", ratio.high)
    if drift := own.drift:
        evidence = drift.evidence or ""
        if measure := drift.fork_rate or drift.distance:
            add("drift", "Its distance from the reference.", measure.value, by=evidence)
        add("drift_limit", "The limit on that distance.", drift.limit, by=evidence)
    if first := own.speed.first_token_seconds:
        add("first_token_median_seconds", "Over the streamed replies.", first.median)
        add("first_token_p95_seconds", "The slow tail.", first.p95)
    if rate := own.speed.tokens_per_second:
        add("median_tokens_per_second", "Over the streamed replies.", rate.median)
        add("p5_tokens_per_second", "The slow tail.", rate.p5)
