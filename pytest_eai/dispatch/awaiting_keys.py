"""Holds replies to logged traffic until the reference's key replies to the same request are in."""

from collections import Counter, defaultdict

from pytest_eai.planning.plan import Plan, TaskKey
from pytest_eai.records.agreement import KEY_REPEATS
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.scoring.agreement import graded, is_key, keys_among

Held = tuple[AttemptResult, str | None]  # with the worker that ran it


class AwaitingKeys:
    def __init__(self, plan: Plan) -> None:
        self._keys = keys_among(plan.run.reference.results if plan.run.reference else ())
        planned = (key for key in plan.attempts() if key.repeat in KEY_REPEATS)
        self._still_out = Counter((key.eval, key.task) for key in planned)
        self._held: dict[TaskKey, list[Held]] = defaultdict(list)

    def take(self, result: AttemptResult, worker: str | None) -> list[Held]:
        """The results that are final now that this one is in, with their grades."""
        task = result.key.eval, result.key.task
        if is_key(result):
            result = graded(result, ())
            self._keys[task].append(result)
            self._still_out[task] -= 1
            freed = [] if self._still_out[task] else self._held.pop(task, [])
            return [(result, worker), *((graded(r, self._keys[task]), by) for r, by in freed)]
        if result.evidence.gist is None:
            return [(result, worker)]
        if self._still_out[task]:
            self._held[task].append((result, worker))
            return []
        return [(graded(result, self._keys[task]), worker)]
