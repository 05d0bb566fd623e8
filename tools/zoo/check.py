"""Converts the zoo's models, and judges each result on samples that Kiln never saw.

A rejection is an answer and not a fault. Other options go to `kiln convert`.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import onnx
from support import kiln
from support.graphs import load_feeds
from support.table import Table
from zoo import sizes
from zoo.catalogue import CACHE, MODELS, SAMPLE_COUNTS, fetch

BUDGETS = {"int8": 0.05, "fp8": 0.10, "fp16": 0.01, "bf16": 0.03, "int16": 0.01, "fp32": 1e-4}

# The error on a few dozen other samples scatters around the one that was verified.
SCATTER = 1.25

# At other batch sizes and lengths, a verdict promises this many times the budget.
OTHER_SIZES = 2


def attention_count(report: dict) -> int:
    return sum(report["ops"].get(op, 0) for op in ("Attention", "PackedAttention", "CachedAttention"))


def fresh_errors(original, converted, feeds):
    """On stock ONNX Runtime and through the provider; and the worse of the two at each other size."""
    reference = kiln.stock_session(original)
    want = [reference.run(None, feed) for feed in feeds]
    sessions = [open_session(converted) for open_session in (kiln.stock_session, kiln.provider_session)]
    errors = [kiln.worst_error([session.run(None, feed) for feed in feeds], want) for session in sessions]
    return errors, sizes.errors(reference, sessions, feeds)


def judge(name, result, budget):
    """Returns the errors on fresh samples and at other sizes, if a model was handed out, and the faults."""
    if result.status not in (0, 1) or not result.report:
        return [], [f"exit status {result.status}: {result.stderr.strip()[-400:]}"]
    if result.output.exists() != (result.status == 0):
        return [], [
            f"exit status {result.status}, but the model is {'there' if result.status else 'missing'}"
        ]
    if result.status == 1:
        return [], []

    folder, faults = fetch(name), []
    fused, blocks = attention_count(result.report), MODELS[name].attention_blocks
    if fused != blocks:
        faults.append(f"{fused} of {blocks} attention blocks are fused")
    try:
        onnx.checker.check_model(result.output, full_check=True)
        errors, by_size = fresh_errors(folder / "model.onnx", result.output, load_feeds(folder / "fresh"))
    except Exception as error:  # ONNX Runtime's errors have no narrower base class.
        return [], [*faults, f"invalid file: {error}"]
    if not all(error <= budget * SCATTER for error in errors):
        faults.append(f"{result.verdict} within {budget}, but the fresh samples' error is {max(errors):.3g}")
    faults += [
        f"{result.verdict} within {budget}, but the error on {label} is {error:.3g}"
        for label, error in by_size.items()
        if not error <= budget * OTHER_SIZES
    ]
    return errors + ([max(by_size.values())] if by_size else []), faults


def convert(name, precision, budget, sample_count, scratch, *others):
    folder = fetch(name)
    samples = load_feeds(folder / "samples", sample_count)
    options = ("--precision", precision, "--max-error", budget, "--allow-unproven", *others)
    return kiln.convert(scratch, folder / "model.onnx", samples, *options, timeout=None)


def describe(name, result):
    report = result.report
    if not report or not report.get("outputs"):
        return [result.verdict or "failed", "", "", "", "", ""]
    speedup = (report.get("latency") or {}).get("speedup")
    return [
        result.verdict,
        f"{report['lowered']['macs']:.0%}",
        f"{report['lowered']['weight_bytes']:.0%}",
        f"{attention_count(report)}/{MODELS[name].attention_blocks}",
        f"{speedup:.2f}x" if speedup else "",
        f"{result.error:.2g}",
    ]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME")
    parser.add_argument("--precisions", nargs="+", choices=BUDGETS, default=["int8", "fp8", "fp16"])
    parser.add_argument("--sample-count", type=int, default=SAMPLE_COUNTS["samples"])
    parser.add_argument("--max-error", type=float, help="in place of each precision's default")
    return parser.parse_known_args()


def main():
    options, others = parse_arguments()
    for name in options.models:
        fetch(name)
    reports = CACHE / "reports"
    reports.mkdir(exist_ok=True)

    columns = {"model": 15, "precision": 0, "verdict": 8, "MACs": 0, "bytes": 0, "attention": 0, "speed": 0}
    table = Table(columns | {"error": 8, "fresh: stock, provider, other sizes": 0, "seconds": 0})
    notes, failed = [], False
    for name in options.models:
        for precision in options.precisions:
            budget = options.max_error or BUDGETS[precision]
            with tempfile.TemporaryDirectory() as scratch:
                start_s = time.monotonic()
                result = convert(name, precision, budget, options.sample_count, scratch, *others)
                seconds = round(time.monotonic() - start_s)
                errors, faults = judge(name, result, budget)
                if result.report:
                    (reports / f"{name}.{precision}.json").write_text(
                        Path(scratch, "converted.json").read_text()
                    )
            table.row(
                name, precision, *describe(name, result), ", ".join(f"{e:.2g}" for e in errors), seconds
            )
            if result.verdict not in ("verified", None):
                notes.append(f"{name} {precision}: {result.report['reason']}")
            notes += [f"FAULT {name} {precision}: {fault}" for fault in faults]
            failed |= bool(faults)
    print("", *notes, f"The reports are in {reports}.", sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
