"""Converts the zoo's models to int8 with each tool, and scores all on samples that none of them saw.

Each cell is the error by the model's own measure, and the speed over fp32 on one thread. Other options go
to `kiln convert`.
"""

import argparse
import sys

import numpy as np
from support.table import Table
from zoo import measures
from zoo.catalogue import MODELS

from bench import conversions, machine, runners, timing
from bench.workloads import ZOO_MODELS

LOADERS = {
    "ort-default": runners.stock,
    "ort-best": runners.stock,
    "openvino": runners.openvino,
    "kiln": runners.provider,
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--models", nargs="+", choices=ZOO_MODELS, default=list(ZOO_MODELS))
    parser.add_argument("--tools", nargs="+", choices=LOADERS, default=list(LOADERS))
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--convert-only", action="store_true", help="fill the cache, for a quiet run later")
    return parser.parse_known_args()


def convert(tool, model, for_kiln):
    if tool != "kiln":
        return conversions.with_peer(tool, model)
    return conversions.with_kiln(model, [*MODELS[model.name].task_options, "--threads", 1, *for_kiln])


def score(model, converted, rounds):
    """Returns a cell for each tool."""
    feeds = model.feeds("fresh", None)
    loaded = {"fp32": runners.stock(model.path, 1)}
    want = [loaded["fp32"].run(feed) for feed in feeds]
    errors = {}
    for tool in (tool for tool, each in converted.items() if each.cost.status == 0):
        try:
            runner = LOADERS[tool](converted[tool].output, 1)
            errors[tool] = measures.error(MODELS[model.name].metric, [*map(runner.run, feeds)], want)
            loaded[tool] = runner
        except Exception as error:  # The runtimes' errors have no narrower base class.
            print(f"{model.name}, {tool}: {str(error)[:200]}", file=sys.stderr)

    typical = sorted(feeds, key=lambda feed: sum(array.size for array in feed.values()))[len(feeds) // 2]
    times_ms = timing.interleave(loaded, typical, rounds)
    cells = {tool: "no model" if each.cost.status else "does not run" for tool, each in converted.items()}
    for tool, error in errors.items():
        cells[tool] = f"{error:.3f} / {np.median(times_ms['fp32'] / times_ms[tool]):.2f}x"
    return len(feeds), cells


def main():
    options, for_kiln = parse_arguments()
    print(machine.describe())
    columns = {"model": 15, "measure": 11, "samples": 0} | dict.fromkeys(options.tools, 14)
    table = Table(columns | {"Kiln's verdict": 30})
    for name in options.models:
        converted = {tool: convert(tool, ZOO_MODELS[name], for_kiln) for tool in options.tools}
        if not options.convert_only:
            count, cells = score(ZOO_MODELS[name], converted, options.rounds)
            outcome = converted["kiln"].outcome if "kiln" in converted else ""
            table.row(name, MODELS[name].metric or "relative L2", count, *cells.values(), outcome)


if __name__ == "__main__":
    main()
