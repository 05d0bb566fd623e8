"""Compares Kiln's int8 with ONNX Runtime's and OpenVINO's: speed, error, and the cost of converting.

Other options go to `kiln convert`.
"""

import argparse
import sys

import numpy as np
from support.kiln import worst_error
from support.table import Table

from bench import conversions, timing
from bench.stages import passes_s
from bench.workloads import WORKLOADS

# Each is the converter whose output it runs, and what runs it.
CONTENDERS = {
    "fp32": (None, timing.load_stock),
    "ort-dynamic": ("ort-dynamic", timing.load_stock),
    "ort-best": ("ort-best", timing.load_stock),
    "openvino": ("openvino", timing.load_openvino),
    "kiln-stock": ("kiln", timing.load_stock),
    "kiln": ("kiln", timing.load_provider),
}
BASELINES = ("fp32", "ort-best")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--error-samples", type=int, default=8)
    parser.add_argument("--max-error", type=float, help="Kiln's budget; by default the error of ort-best")
    parser.add_argument(
        "--reconvert", nargs="+", choices=conversions.CONVERTERS, default=[], help="even if cached"
    )
    options, others = parser.parse_known_args()
    options.contenders = [name for name in CONTENDERS if name in (*BASELINES, *options.contenders)]
    options.for_kiln = others
    return options


def convert_all(model, options):
    wanted = {CONTENDERS[name][0] for name in options.contenders}
    done = {
        peer: conversions.with_peer(peer, model, peer in options.reconvert)
        for peer in conversions.CONVERTERS
        if peer in wanted - {"kiln"} and (model.transformer or peer != "ort-dynamic")
    }
    if done["ort-best"].cost.status != 0:
        sys.exit(f"the baseline did not convert; see {done['ort-best'].folder / 'log'}")
    if "kiln" in wanted:
        budget = options.max_error or conversions.error_on_samples(model, done["ort-best"])
        arguments = ["--max-error", f"{budget:.3g}", *options.for_kiln]
        done["kiln"] = conversions.with_kiln(model, arguments, "kiln" in options.reconvert)
    return done


def print_conversions(converted):
    columns = {
        "model": 10,
        "converter": 11,
        "seconds": 0,
        "passes alone": 0,
        "CPU seconds": 0,
        "peak MB": 0,
        "private MB": 0,
    }
    table = Table(columns | {"file MB": 0, "measured": 0, "result": 30})
    for model, by_converter in converted.items():
        for converter, each in by_converter.items():
            sizes = (each.cost.peak_bytes, each.cost.private_peak_bytes, each.size_bytes)
            figures = (
                round(each.cost.wall_s),
                f"{passes_s(each.report):.1f}" if each.report else "",
                round(each.cost.cpu_s),
                *(round(size / 1e6) for size in sizes),
            )
            table.row(model.name, converter, *figures, "earlier" if each.cached else "now", each.outcome)


def load_all(model, by_converter, contenders, threads):
    paths = {None: model.path} | {name: c.output for name, c in by_converter.items() if c.cost.status == 0}
    chosen = {name: CONTENDERS[name] for name in contenders}
    return {name: load(paths[source], threads) for name, (source, load) in chosen.items() if source in paths}


def errors_of(runners, feeds):
    outputs = {name: [run(feed) for feed in feeds] for name, run in runners.items()}
    return {name: worst_error(got, outputs["fp32"]) for name, got in outputs.items()}


def print_speeds(converted, options):
    ratios = {f"speed over {baseline}": 0 for baseline in BASELINES}
    table = Table({"work": 15, "threads": 0, "contender": 11, "ms": 7} | ratios | {"error": 7})
    for work in options.work:
        model, feeds_of = WORKLOADS[work]
        feeds, errors = feeds_of("fresh", options.error_samples), None
        for threads in options.threads:
            runners = load_all(model, converted[model], options.contenders, threads)
            errors = errors or errors_of(runners, feeds)
            times_ms = timing.interleave(runners, feeds[0], options.rounds)
            for name, each_ms in times_ms.items():
                speeds = (timing.speed_ratio(times_ms[baseline], each_ms) for baseline in BASELINES)
                table.row(work, threads, name, f"{np.median(each_ms):.1f}", *speeds, f"{errors[name]:.3g}")
            del runners


def main():
    options = parse_arguments()
    print(timing.describe_machine(), flush=True)
    models = dict.fromkeys(WORKLOADS[work][0] for work in options.work)
    converted = {model: convert_all(model, options) for model in models}
    print_conversions(converted)
    print_speeds(converted, options)
    print("\nA speed is the median of the rounds' ratios, with their quartiles. Error is relative L2.")
    return int(any(each["kiln"].cost.status != 0 for each in converted.values() if "kiln" in each))


if __name__ == "__main__":
    sys.exit(main())
