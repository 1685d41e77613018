"""Sampled runs built by hand, and put through the paired test."""

from dataclasses import replace

import numpy as np

from pytest_eai.records.run import GateRules
from pytest_eai.stages.accuracy.power import Power
from pytest_eai.stages.accuracy.sequential import Design, replayed, sample_order
from pytest_eai.stages.accuracy.verdict import standard_of
from tests.scoring.runs import attempt, run_of

RIGHT, WRONG = attempt(stray=""), attempt("wrong", stray="")


def walked(ours, theirs, *, method="gate", saved=False, edition=2, sized=False, **rules):
    """Gives the comparison and the attempts that it took. Each side has rows, or rows by eval."""
    run = run_of(ours, theirs, method=method, rules=GateRules(edition=edition, **rules))
    if saved:
        run = replace(run, reference=replace(run.reference, saved_in="reference.json"))
    (endpoint,) = run.endpoints
    weights = [1] * len(run.suite.evals)
    power = Power(standard_of(run).alpha, run.rules.margin, weights) if sized else None
    design = Design(sample_order(run, endpoint.repeats), "Ask more.", power=power)
    test = replayed(run, design, endpoint)
    return test.comparison(), test.length


def drawn(seed, tasks, kept=1.0, kept_at_reference=1.0):
    """Gives both sides' rows, with one attempt a task and a score of about 80%."""
    rng = np.random.default_rng(seed)
    skills = {name: rng.beta(0.8, 0.2, count) for name, count in tasks.items()}
    return [
        {
            name: [[RIGHT if hit else WRONG] for hit in rng.random(len(own)) < own * share]
            for name, own in skills.items()
        }
        for share in (kept, kept_at_reference)
    ]
