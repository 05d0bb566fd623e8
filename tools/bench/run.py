"""Compares Kiln's int8 with ONNX Runtime's and OpenVINO's: speed, error, and the cost of converting.

Other options go to `kiln convert`.
"""

import argparse
import sys

import numpy as np
from support.table import Table
from zoo import measures

from bench import conversions, machine, timing
from bench.contenders import CONTENDERS
from bench.conversions import Conversion
from bench.runners import Feed, Runner, stock
from bench.stages import passes_s
from bench.workloads import WORKLOADS, Model

# A peer with less of its GEMMs and convolutions in int8 was set up badly. Attention's own stay in fp32.
LEAST_INT8_SHARE = 0.5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    usual = [name for name, contender in CONTENDERS.items() if contender.by_default]
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=usual)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--error-samples", type=int, default=8, help="0 measures no error")
    parser.add_argument("--max-error", type=float, help="Kiln's budget; by default the faster peer's error")
    parser.add_argument(
        "--reconvert", nargs="+", choices=conversions.CONVERTERS, default=[], help="even if cached"
    )
    parser.add_argument(
        "--keep-files", action="store_true", help="run a cached file of Kiln's even if Kiln was rebuilt since"
    )
    parser.add_argument("--convert-only", action="store_true", help="fill the cache, for a quiet run later")
    options, others = parser.parse_known_args()
    options.contenders = [name for name in CONTENDERS if name in options.contenders]
    options.for_kiln = others
    return options


def budget_for(model: Model, options: argparse.Namespace) -> list[str]:
    max_error = options.max_error or model.max_error or conversions.error_of_faster_peer(model)
    return [*(("--metric", model.metric) if model.metric else ()), "--max-error", f"{max_error:.3g}"]


def convert_all(model: Model, options: argparse.Namespace) -> dict[str, Conversion]:
    wanted = {CONTENDERS[name].converter for name in options.contenders}
    done = {}
    for name in (name for name in conversions.CONVERTERS if name in wanted):
        again = name in options.reconvert
        if name in conversions.KILN_CONVERTERS:
            arguments = [*budget_for(model, options), *options.for_kiln]
            done[name] = conversions.with_kiln(model, arguments, name, again, options.keep_files)
        elif model.transformer or name != "ort-dynamic":
            done[name] = conversions.with_peer(name, model, again)
    return done


def print_conversions(converted: dict[Model, dict[str, Conversion]]) -> None:
    costs = dict.fromkeys(("seconds", "passes alone", "CPU seconds", "peak MB", "private MB", "file MB"), 0)
    table = Table({"model": 15, "converter": 16} | costs | {"measured": 0, "result": 30})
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


def load_all(model: Model, done: dict[str, Conversion], names: list[str], threads: int) -> dict[str, Runner]:
    paths = {None: model.path} | {name: each.output for name, each in done.items() if each.cost.status == 0}
    chosen = {name: CONTENDERS[name] for name in names}
    return {name: c.load(paths[c.converter], threads) for name, c in chosen.items() if c.converter in paths}


def errors_of(model: Model, runners: dict[str, Runner], feeds: list[Feed]) -> dict[str, str]:
    if not feeds:
        return dict.fromkeys(runners, "")
    reference = runners.get("fp32") or stock(model.path, 0)
    want = [reference.run(feed) for feed in feeds]
    outputs = {
        name: want if r is reference else [r.run(feed) for feed in feeds] for name, r in runners.items()
    }
    return {name: f"{measures.error(model.metric, got, want):.3g}" for name, got in outputs.items()}


def int8_layers_of(runners: dict[str, Runner], feed: Feed) -> dict[str, list[bool]]:
    converted = {name: runner for name, runner in runners.items() if CONTENDERS[name].converter}
    return {name: each.layers_in_int8(feed) for name, each in converted.items() if each.layers_in_int8}


def measure(work: str, done: dict[str, Conversion], options: argparse.Namespace, table: Table) -> list[str]:
    """Prints the workload's rows, and returns what is wrong with its peers."""
    model, feeds_of = WORKLOADS[work]
    feeds = feeds_of("fresh", max(options.error_samples, 1))
    errors, layers = None, {}
    for threads in options.threads:
        runners = load_all(model, done, options.contenders, threads)
        if errors is None:
            errors = errors_of(model, runners, feeds[: options.error_samples])
            layers = int8_layers_of(runners, feeds[0])
        times_ms = timing.interleave(runners, feeds[0], options.rounds)
        peers = [name for name in runners if CONTENDERS[name].is_peer]
        peer = min(peers, key=lambda name: np.median(times_ms[name]), default=None)
        for name, each_ms in times_ms.items():
            speeds = (
                timing.speed_ratio(times_ms[b], each_ms) if b in runners else "" for b in ("fp32", peer)
            )
            in_int8 = f"{sum(layers[name])} of {len(layers[name])}" if name in layers else ""
            label = f"{name} *" if name == peer else name
            table.row(work, threads, label, f"{np.median(each_ms):.1f}", *speeds, errors[name], in_int8)
        del runners
    return [
        f"{work}: {name} does not run in int8, and is no peer"
        for name, each in layers.items()
        if CONTENDERS[name].is_peer and not sum(each) > LEAST_INT8_SHARE * len(each)
    ]


def main() -> int:
    options = parse_arguments()
    print(machine.describe(), flush=True)
    models = dict.fromkeys(WORKLOADS[work][0] for work in options.work)
    converted = {model: convert_all(model, options) for model in models}
    print_conversions(converted)
    faults = [
        f"{model.name}: {name} gave no model; see {each.folder / 'log'}"
        for model, done in converted.items()
        for name, each in done.items()
        if each.cost.status
    ]
    if not options.convert_only:
        speeds = dict.fromkeys(("speed over fp32", "speed over the peer"), 16)
        table = Table(
            {"work": 16, "threads": 0, "contender": 16, "ms": 7} | speeds | {"error": 7, "layers in int8": 0}
        )
        for work in options.work:
            faults += measure(work, converted[WORKLOADS[work][0]], options, table)
        print("\n* is the peer. A speed is the median of the rounds' ratios, with their quartiles.")
        print("Error is relative L2, unless the workload has a measure of its own.")
    print(*faults, sep="\n", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
