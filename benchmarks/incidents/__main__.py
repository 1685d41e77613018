"""Runs the scan on incidents and on sound endpoints, and says whether the targets hold."""

import argparse
import itertools
import sys
from collections.abc import Mapping, Sequence

from scipy.stats import binomtest

from benchmarks.incidents.exchange import Incident
from benchmarks.incidents.families import SETS
from benchmarks.incidents.faults import agent
from benchmarks.incidents.scanning import Scanned, scan
from benchmarks.incidents.slips import slipping
from benchmarks.incidents.sound import LOOK_ALIKES, LookAlike, sound
from benchmarks.incidents.trials import MODEL, SEEING_MODEL, Trial, try_incident, try_look_alike
from pytest_eai.stages.scan import images
from pytest_eai.stages.scan.agent.run import MOST_TOKENS
from pytest_eai.stages.scan.agent.turn import AGENT_RUN
from pytest_eai.stages.scan.rounds import ALL_PROBES

CAUGHT, FALSE_ALARMS = 0.9, 0.01
REQUESTS, SECONDS = 500, 180  # without the agent run and the images
ALIKES = (*LOOK_ALIKES, *agent.LOOK_ALIKES)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.incidents", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=["cost", "incidents", "later", "sound"],
        help=f"cost, sound, agent-sound, a set ({', '.join(SETS)}), a family, an incident or a "
        "look-alike",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the scan and of the faults")
    parser.add_argument("--rounds", type=int, default=3, help="scans of each look-alike")
    parser.add_argument("--verbose", "-v", action="store_true", help="print every scan's notes")
    options = parser.parse_args()
    names = set(options.names)
    sets = [_chosen(families, whole, names) for whole, families in SETS.items()]
    alikes = [each for each in LOOK_ALIKES if names & {"sound", each.name}]
    alikes += [each for each in agent.LOOK_ALIKES if names & {"agent-sound", each.name}]
    groups = (members for chosen in sets for members in chosen.values())
    found = {each.name for each in itertools.chain(alikes, *groups)}
    families = itertools.chain(*SETS.values())
    if unknown := names - found - {"cost", "sound", "agent-sound", *SETS, *families}:
        parser.error(f"nothing is called {', '.join(sorted(unknown))}")
    held = [
        "cost" not in names or cost(options.seed),
        *(catches(chosen, options.seed, options.verbose) for chosen in sets if chosen),
        not alikes or false_alarms(alikes, options.seed, options.rounds, options.verbose),
    ]
    return 0 if all(held) else 1


def _chosen(
    families: Mapping[str, Sequence[Incident]], whole: str, names: set[str]
) -> dict[str, list[Incident]]:
    chosen = {
        family: [each for each in members if names & {whole, family, each.name}]
        for family, members in families.items()
    }
    return {family: members for family, members in chosen.items() if members}


def cost(seed: int) -> bool:
    print(
        "| probes | model | gate | requests | prompt tokens | output tokens | seconds | in flight |"
    )
    print("| --- " * 8 + "|")
    apart = {"agent run": [AGENT_RUN], "images": images.PROBES}
    others = [name for name in ALL_PROBES if name not in (AGENT_RUN, *images.PROBES)]
    models = {"never slips": sound, "slips in 10%": slipping(sound, seed, fixed=False)}
    held = []
    for part, label in itertools.product(("the others", *apart), models):
        model = SEEING_MODEL if part == "images" else MODEL
        scanned = scan(models[label], model, seed, probes=apart.get(part, others))
        t = scanned.traffic
        print(
            f"| {part} | {label} | {scanned.summary.gate} | {t.requests} | {t.prompt_tokens:,} "
            f"| {t.output_tokens:,} | {scanned.seconds:.0f} | {t.most_in_flight} |"
        )
        held.append(part in apart or (t.requests <= REQUESTS and scanned.seconds <= SECONDS))
        held.append(part != AGENT_RUN or t.prompt_tokens + t.output_tokens <= MOST_TOKENS)
    return all(held)


def catches(families: Mapping[str, Sequence[Incident]], seed: int, verbose: bool) -> bool:
    rows: dict[str, list[Trial]] = {}
    for family, members in families.items():
        for each in members:
            trial = try_incident(each, seed)
            rows.setdefault(family, []).append(trial)
            astray = trial.caught and each.part and not trial.rightly_named
            blame = f", but NOT TRACED to the {each.part}" if astray else ""
            print(f"{each.name}: {trial.outcome}{blame}. {_brief(trial.scanned)}", flush=True)
            if verbose:
                _print_notes(trial.scanned)
    everything = list(itertools.chain(*rows.values()))
    print("\n| family | incidents | stopped and named | with no reference | named first | missed |")
    print("| --- " * 6 + "|")
    for family, trials in {**rows, "all": everything}.items():
        caught = [trial for trial in trials if trial.caught]
        alone = sum(not trial.needed_reference for trial in caught)
        first = sum(trial.named_first for trial in caught)
        missed = ", ".join(
            f"`{t.incident.name}`" for t in trials if not t.caught and family in rows
        )
        print(f"| {family} | {len(trials)} | {len(caught)} | {alone} | {first} | {missed} |")
    print(f"\nStopped: {_rate([trial.stopped for trial in everything])}.")
    if known := [trial.rightly_named for trial in everything if trial.incident.part]:
        print(f"Rightly named, of those whose faulty part is known: {_rate(known)}.")
    return sum(trial.caught for trial in everything) >= CAUGHT * len(everything)


def _rate(outcomes: Sequence[bool]) -> str:
    hits, total = sum(outcomes), len(outcomes)
    low, high = binomtest(hits, total).proportion_ci(0.95, method="exact")
    return f"{hits} of {total}, {hits / total:.0%} (95% interval {low:.0%} to {high:.0%})"


def false_alarms(alikes: Sequence[LookAlike], seed: int, rounds: int, verbose: bool) -> bool:
    gates = []
    for turn, each in itertools.product(range(rounds), alikes):
        own_seed = seed + turn * len(LOOK_ALIKES) + ALIKES.index(each)
        scanned = try_look_alike(each, own_seed, narrowed=each in agent.LOOK_ALIKES)
        gates.append(scanned.summary.gate)
        print(f"{each.name}, seed {own_seed}: {gates[-1]}. {_brief(scanned)}", flush=True)
        if verbose or gates[-1] != "pass":
            _print_notes(scanned)
    failed, undecided = gates.count("fail"), gates.count("undecided")
    print(f"\nOf {len(gates)} scans of sound endpoints, {failed} failed; {undecided} undecided.")
    return failed <= FALSE_ALARMS * len(gates)


def _brief(scanned: Scanned) -> str:
    codes = ", ".join(dict.fromkeys(note.code for note in scanned.summary.notes)) or "none"
    return f"Notes: {codes}. Altered {scanned.traffic.changed} of {scanned.traffic.requests}."


def _print_notes(scanned: Scanned) -> None:
    if scanned.summary.reason:
        print(f"    {scanned.summary.reason}")
    for note in scanned.summary.notes:
        print(f"    {note.code}: {note.text}")


if __name__ == "__main__":
    sys.exit(main())
