"""The JSON report. Scripts are written against its keys: add to them, and rename none."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from datetime import datetime

from pytest_eai.records.summary import (
    DriftSummary,
    EndpointSummary,
    EvalSummary,
    Note,
    Rank,
    Summary,
)
from pytest_eai.records.values import JsonObject
from pytest_eai.report import details, numbers, wording
from pytest_eai.report.decision import decision_of

FORMAT = 1


def json_report(summary: Summary) -> str:
    return _dumps(_report(summary))


def json_reports(summaries: Sequence[Summary]) -> str:
    """A list, with one report for each summary."""
    return _dumps([_report(summary) for summary in summaries])


def _dumps(value: object) -> str:
    return json.dumps(_as_json(value), indent=2, allow_nan=False) + "\n"


def _as_json(value: object) -> object:
    """A set-up is the user's YAML, so it may hold dates, NaN and keys that are not strings."""
    if is_dataclass(value) and not isinstance(value, type):
        return _as_json(asdict(value))
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return value if isinstance(value, str | int | None) else str(value)


def _report(summary: Summary) -> JsonObject:
    suite = summary.suite
    return {
        "format": FORMAT,
        "model": summary.model,
        "suite": {
            "name": suite.name,
            "version": suite.version,
            "fingerprint": suite.fingerprint,
            "role": suite.role,
            "weights": {info.name: info.weight for info in suite.evals},
            "judge": suite.judge,
        },
        "method": summary.method,
        "simulated": summary.simulated,
        "build": summary.build,
        "profile": summary.profile,
        "decision": decision_of([summary]),
        "title": summary.outline.title,
        "made": summary.made,
        "run": summary.run_id,
        "sittings": summary.sittings,
        "resumed": len(summary.sittings) > 1,
        "leaderboard": summary.leaderboard,
        "rules": summary.rules,
        "remarks": wording.run_remarks(summary),
        "judge_spend": summary.judge_spend,
        "reference": summary.reference and _result(summary, summary.reference),
        "endpoints": [_result(summary, endpoint) for endpoint in summary.endpoints],
    }


def _result(summary: Summary, endpoint: EndpointSummary) -> JsonObject:
    return {
        "name": endpoint.name,
        "date": numbers.day(endpoint.date),
        "verdict": endpoint.verdict,
        "reason": endpoint.reason,
        "gate": endpoint.gate,
        "drift": endpoint.drift and _drift(endpoint.drift),
        "index": endpoint.index,
        "ratio": endpoint.ratio,
        "setup": endpoint.setup,
        "notes": [_note(summary, endpoint, note) for note in details.notes(endpoint)],
        "remarks": endpoint.remarks,
        "gap": endpoint.gap,
        "detectable_loss": endpoint.detectable_loss,
        "repeats_needed": endpoint.repeats_needed,
        "p_value": endpoint.p_value,
        "settings": endpoint.settings,
        "spend": endpoint.spend,
        "ended": endpoint.date,
        "age_days": numbers.age_days(endpoint.date, summary.made),
        "hosted": endpoint.hosted,
        "saved_in": endpoint.saved_in,
        "simulated": endpoint.simulated,
        "unfinished": endpoint.unfinished,
        "due": endpoint.due,
        "history": [asdict(past) | {"date": numbers.day(past.date)} for past in endpoint.history],
        "rank": endpoint.rank and _rank(endpoint.rank),
        "host": endpoint.host or None,
        "served_model": endpoint.served_model or None,
        "api": endpoint.api,
        "build": endpoint.build,
        "attempts": endpoint.attempts,
        "speed": endpoint.speed,
        "dollars_per_task": endpoint.dollars_per_task,
        "stages": endpoint.stages,
        "probes": endpoint.probes,
        "evals": {name: _eval(result) for name, result in endpoint.evals.items()},
    }


def _note(summary: Summary, endpoint: EndpointSummary, note: Note) -> JsonObject:
    return asdict(note) | {"ids": [summary.attempt_id(endpoint, each) for each in note.attempts]}


def _rank(rank: Rank) -> JsonObject:
    return {"place": rank.place, "level_with": rank.level_with, "dropped": bool(rank.dropped)}


def _drift(drift: DriftSummary) -> JsonObject:
    return {
        "distance": drift.distance,
        "reason": drift.reason,
        "text": drift.text,
        "limit": drift.limit,
        "noise": drift.noise,
        "same_text": drift.same_text,
        "prompts": drift.prompts,
        "evidence": drift.evidence,
        "fork_rate": drift.fork_rate,
        "forks": drift.forks,
    }


def _eval(result: EvalSummary) -> JsonObject:
    return {
        "score": result.score,
        "ratio": result.ratio,
        "verdict": result.verdict,
        "reason": result.reason,
        "repeats": result.repeats,
        "errored": result.errored,
        "date": result.date and numbers.day(result.date),
        "by_category": result.by_category,
        "by_length": result.by_length,
        "agreement": result.agreement,
        "outcomes": result.outcomes,
    }
