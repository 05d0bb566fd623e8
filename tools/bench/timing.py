"""Times models in turns, so that the machine's drift falls on all alike."""

import time

import numpy as np

from bench.runners import Feed, Runner


def _turn_ms(runner: Runner, feed: Feed, turn_s: float) -> float:
    """The median of as many runs as fit in a turn, and of one at least."""
    times_s: list[float] = []
    while sum(times_s) < turn_s:
        start_s = time.perf_counter()
        runner.run(feed)
        times_s.append(time.perf_counter() - start_s)
    return 1000 * float(np.median(times_s))


def interleave(
    runners: dict[str, Runner], feed: Feed, rounds: int, turn_s: float = 0.05, warm_runs: int = 2
) -> dict[str, np.ndarray]:
    """Returns each runner's milliseconds in each round. The order changes from round to round."""
    rng = np.random.default_rng(0)
    times_ms = {name: np.empty(rounds) for name in runners}
    for runner in [*runners.values()] * warm_runs:  # The runtime plans its memory in the first run.
        runner.run(feed)
    for i in range(rounds):
        for name in rng.permutation(list(runners)):
            times_ms[name][i] = _turn_ms(runners[name], feed, turn_s)
    return times_ms


def speed_ratio(baseline_ms: np.ndarray, times_ms: np.ndarray) -> str:
    """The median of the rounds' ratios, and their quartiles."""
    low, median, high = np.percentile(baseline_ms / times_ms, [25, 50, 75])
    return f"{median:.2f} ({low:.2f}-{high:.2f})"
