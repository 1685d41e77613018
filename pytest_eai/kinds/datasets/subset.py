"""Chooses an eval's tasks: by id, by quota or in proportion, and the same ones on every machine."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from pytest_eai.config.places import suggestion
from pytest_eai.kinds.task_file import entry_error, refuse_unknown_options
from pytest_eai.records.suite import EvalSpec

_SALT = "pytest-eai/1:"


def check_entry(spec: EvalSpec, *own_options: str) -> None:
    """Refuse what is wrong with a suite's entry whatever the data, so before any download."""
    if spec.file is not None:
        raise entry_error(
            spec,
            f"the kind {spec.kind} takes no `file`. Name a local copy of its data in "
            f"endpoints.yaml: `datasets: {{{spec.kind}: PATH}}`.",
        )
    refuse_unknown_options(spec, ("count", "quotas", *own_options))
    if sum([spec.ids is not None, "count" in spec.options, "quotas" in spec.options]) > 1:
        raise entry_error(spec, "give only one of `ids`, `options.count` and `options.quotas`.")
    if not _is_count(spec.options.get("count", 1)):
        raise entry_error(spec, "`options.count` must be a whole number of tasks.")
    quotas = spec.options.get("quotas", {})
    if not isinstance(quotas, dict) or not all(map(_is_count, quotas.values())):
        raise entry_error(spec, "`options.quotas` must map categories to whole numbers of tasks.")


def choose(
    spec: EvalSpec,
    categories: Mapping[str, str],
    count: int,
    shares: Mapping[str, int] | None = None,
) -> list[str]:
    """The chosen ids, out of `categories`, which maps each id to its category. Unless the entry
    says otherwise they are `count` in all, split by `shares` or else by the categories' sizes."""
    if spec.ids is not None:
        _require_known(spec, "task id", spec.ids, categories)
        return list(spec.ids)
    sizes = Counter(categories.values())
    quotas = spec.options.get("quotas")
    if quotas is None:
        count = spec.options.get("count", count)
        if count > len(categories):
            raise entry_error(
                spec, f"{count} tasks are wanted, and the data has {len(categories)}."
            )
        quotas = apportion(count, shares or sizes)
    _require_known(spec, "category", quotas, sizes)
    ranked = sorted(categories, key=_rank)
    chosen: set[str] = set()
    for name, quota in quotas.items():
        if quota > sizes[name]:
            raise entry_error(
                spec, f"{quota} {name} tasks are wanted, and the data has {sizes[name]}."
            )
        chosen.update([task for task in ranked if categories[task] == name][:quota])
    return [task for task in categories if task in chosen]


def apportion(count: int, shares: Mapping[str, int]) -> dict[str, int]:
    """Largest remainder; a tie goes to the name that sorts first."""
    whole = sum(shares.values())
    quotas = {name: count * share // whole for name, share in shares.items()}
    by_remainder = sorted(shares, key=lambda name: (-(count * shares[name] % whole), name))
    for name in by_remainder[: count - sum(quotas.values())]:
        quotas[name] += 1
    return quotas


def _rank(task_id: str) -> str:
    return hashlib.sha256((_SALT + task_id).encode()).hexdigest()


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _require_known(spec: EvalSpec, what: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            advice = suggestion(str(name), known)
            raise entry_error(spec, f"the kind {spec.kind} has no {what} {name!r}. {advice}")
