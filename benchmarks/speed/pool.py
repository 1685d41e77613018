"""How close dispatch comes to keeping every slot busy."""

import heapq
import math
import random
import time
from collections.abc import Iterator, Sequence

from benchmarks.speed.clients import Work, measure, pytest_eai
from benchmarks.speed.endpoint import Pace
from benchmarks.speed.figure import Figure, Setting

MEAN_WAITS = {32: 0.35, 256: 3.0}  # seconds, by requests in flight: about a minute a run
LONGEST_WAIT = 6  # times the mean. One straggler would hide every idle slot


def heavy_tailed(count: int, mean: float) -> list[float]:
    draw = random.Random(0)
    mu = math.log(mean) - 0.5
    return [min(draw.lognormvariate(mu, 1), LONGEST_WAIT * mean) for _ in range(count)]


def perfect_pool_seconds(latencies: Sequence[float], slots: int) -> float:
    """Each attempt starts, in order, at the instant that a slot is free."""
    free_at = [0.0] * slots
    for latency in latencies:
        heapq.heapreplace(free_at, free_at[0] + latency)
    return max(free_at)


def pool(setting: Setting) -> Iterator[Figure]:
    for in_flight, mean in MEAN_WAITS.items():
        work = Work(setting.scaled(425), 10, in_flight, workers=2)
        # Streamed, since the client reads a stream in batches and so sees its end a little late.
        pace = Pace(heavy_tailed(work.attempts, mean), chunks=20, gap=0.01)
        began = time.monotonic()
        _, traffic = measure(pytest_eai, work, pace)
        whole = time.monotonic() - began
        taken = traffic.last_reply - traffic.first_request
        perfect = perfect_pool_seconds([wait + pace.streaming for wait in pace.waits], in_flight)
        yield Figure(
            f"{work.attempts:,} attempts on 2 workers, {in_flight} in flight",
            f"{taken:.1f} s against {perfect:.1f} s ({taken / perfect - 1:+.1%}), at most "
            f"{traffic.most_in_flight} in flight; the whole command {whole:.0f} s",
            "within 5% of a perfect pool, and never over the limit",
            taken <= 1.05 * perfect and traffic.most_in_flight <= in_flight,
        )
