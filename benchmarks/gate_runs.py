"""What the whole gate costs, end to end, on the simulated model and a simulated clock.

    python -m benchmarks.gate_runs [--runs 5]

Both sides write 100 tokens a second, with 32 requests in flight.
"""

import argparse
from collections import Counter
from statistics import median

from benchmarks.incidents.families import FAMILIES
from benchmarks.incidents.scanning import scan
from benchmarks.incidents.sound import sound
from benchmarks.incidents.trials import MODEL

TRIMMED = next(each.fault for each in FAMILIES["values"] if each.name == "trimmed")
ENDPOINTS = {
    "sound": (sound, 0.0),
    "a 10% loss": (sound, 0.1),
    "string arguments are trimmed": (TRIMMED, 0.0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    seeds = range(parser.parse_args().runs)
    print("| endpoint | gates | attempts | tokens | seconds |\n" + "| --- " * 5 + "|")
    for label, (fault, loss) in ENDPOINTS.items():
        runs = [scan(fault, MODEL, seed, sound, "gate", loss) for seed in seeds]
        gates = ", ".join(
            f"{n} {gate}" for gate, n in Counter(r.summary.gate for r in runs).items()
        )
        columns = (
            [run.summary.attempts for run in runs],
            [run.traffic.prompt_tokens + run.traffic.output_tokens for run in runs],
            [run.seconds for run in runs],
        )
        cells = " | ".join(f"{median(each):,.0f} ({max(each):,.0f})" for each in columns)
        print(f"| {label} | {gates} | {cells} |", flush=True)
    print("\nEach figure is the median, with the most in brackets.")


if __name__ == "__main__":
    main()
