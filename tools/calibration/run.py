"""Converts seeded models of every kind of output, and scores each verified one on fresh inputs.

It fails if more than 5% of those verified are over budget, or if from 128 samples up fewer than 80% are
verified with most of their work lowered.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime as ort
from support import kiln

from calibration.cases import CASES, Outputs
from calibration.scoring import Array

FRESH_INPUTS = 1000
MOST_OVER_BUDGET, LEAST_USEFUL, ENOUGH_SAMPLES = 0.05, 0.8, 128


@dataclass
class Outcome:
    case: str
    samples: int
    seed: int
    verdict: str
    reason: str
    lowered: float
    used: float  # The error on fresh inputs, as a share of the budget; NaN if there is no model.

    @property
    def is_verified(self) -> bool:
        return self.verdict == "verified"

    @property
    def is_useful(self) -> bool:
        return self.is_verified and self.lowered > 0.5

    @property
    def is_over(self) -> bool:
        return self.is_verified and not self.used <= 1


def outputs_of(session: ort.InferenceSession, x: Array) -> Outputs:
    return list(zip(*(session.run(None, {"x": row[None]}) for row in x), strict=True))


def convert(seed: int, name: str, samples: int) -> Outcome:
    case = CASES[name](1000 * samples + seed)
    rng = np.random.default_rng([samples, seed, 1])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "samples.npz"
        np.savez(path, allow_pickle=False, **case.draw(rng, samples))
        done = kiln.convert(folder, case.model, path, "--goal", "size", "--threads", "1", *case.options)
        if not done.report:
            raise RuntimeError(f"{name} on {samples} samples, seed {seed}: {done.stderr}")
        used = float("nan")
        if done.verdict == "verified":
            fresh = case.draw(rng, FRESH_INPUTS)
            want = outputs_of(kiln.stock_session(case.model), fresh["x"])
            used = case.used(want, outputs_of(kiln.provider_session(done.output), fresh["x"]), fresh)
    report = done.report
    return Outcome(name, samples, seed, done.verdict, report["reason"], report["lowered"]["macs"], used)


def print_table(outcomes: Sequence[Outcome], names: Sequence[str], sizes: Sequence[int]) -> None:
    def cell(some: Sequence[Outcome]) -> str:
        counts = [sum(each.is_verified for each in some), sum(each.is_useful for each in some)]
        return f"{counts[0]}, {counts[1]}, {sum(each.is_over for each in some)}"

    print("\nA cell counts those verified, those of them mostly lowered, and those over budget.\n")
    print("| case | " + " | ".join(f"{size} samples" for size in sizes) + " | most of a budget used |")
    print("|---" * (len(sizes) + 2) + "|")
    for name in (*names, None):
        rows = [each for each in outcomes if name in (each.case, None)]
        cells = [cell([each for each in rows if each.samples == size]) for size in sizes]
        most = max((each.used for each in rows if each.is_verified), default=float("nan"))
        title = f"`{name}`" if name else f"all, of {len(rows) // len(sizes)} each"
        print(f"| {title} | {' | '.join(cells)} | {most:.2f} |")


def meets_targets(outcomes: Sequence[Outcome]) -> bool:
    verified = sum(each.is_verified for each in outcomes)
    over = sum(each.is_over for each in outcomes)
    enough = [each for each in outcomes if each.samples >= ENOUGH_SAMPLES]
    useful = sum(each.is_useful for each in enough)
    print(f"\n{over} of {verified} verified are over budget, where {MOST_OVER_BUDGET:.0%} may be.")
    print(
        f"{useful} of {len(enough)} with enough samples are mostly lowered, where {LEAST_USEFUL:.0%} must be."
    )
    return over <= MOST_OVER_BUDGET * verified and useful >= LEAST_USEFUL * len(enough)


def main() -> int:
    parser = argparse.ArgumentParser(prog="calibration", description=__doc__, allow_abbrev=False)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--samples", nargs="+", type=int, default=[32, 128, 512])
    parser.add_argument("--seeds", type=int, default=5, help="conversions of each case and size")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="conversions at a time")
    arguments = parser.parse_args()

    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    orders = list(product(seeds, arguments.cases, arguments.samples))
    outcomes = []
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for each in pool.map(convert, *zip(*orders, strict=True)):
            said = f"{each.lowered:.0%} lowered, {each.used:.2f} of the budget"
            print(
                f"{each.case}, {each.samples} samples, seed {each.seed}: {each.verdict}:",
                said if each.is_verified else each.reason,
                flush=True,
            )
            outcomes.append(each)
    print_table(outcomes, arguments.cases, arguments.samples)
    return 0 if meets_targets(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
