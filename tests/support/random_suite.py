"""Seeded random graphs, for as many seeds as there is time for."""

import argparse
import collections
import contextlib
import sys
import tempfile

import numpy as np
import onnx
import onnxruntime as ort
from support import kiln
from support.fusion import Fuser, count_ops
from support.random_attention import random_attention, random_attention_feeds
from support.random_graphs import random_graph, random_graph_feeds
from support.random_layouts import random_layout, random_layout_feeds
from support.random_ops import random_ops, random_ops_feeds

# Each precision's default budget.
BUDGETS = {"fp32": 1e-4, "int8": 0.05, "fp8": 0.1, "fp16": 0.01, "bf16": 0.03, "int16": 0.01}
BUDGETS |= {"int31": 1e-4, "int_with_ll": 1e-4, "auto": 0.05}

# A few fresh samples scatter about the budget. A wrong rewrite is off by far more.
SCATTER = 3


def literal_session(model):
    options = kiln.session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return kiln.stock_session(model, options)


def _check_result(result, model, feeds, tolerance):
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    reference = literal_session(model)
    for open_session in (kiln.stock_session, kiln.provider_session):
        error = kiln.session_error(open_session(result), reference, feeds)
        assert error < tolerance, f"{open_session.__name__} is off by {error:.3g}"


def check_fusion(seed, fuser):
    """Returns the ops of the fused graph."""
    model = random_graph(seed)
    fused = fuser(model)
    _check_result(fused, model, random_graph_feeds(seed), 1e-4)
    return set(count_ops(fused))


def _compare(model, feeds, fuser, is_in_scope=lambda outputs: True, optimised=False):
    """Returns how many feeds were compared: those that the original runs on."""
    runs = []
    with contextlib.suppress(Exception):  # The runtime's errors share no narrower base.
        reference = literal_session(model)
        for feed in feeds:
            with contextlib.suppress(Exception):
                runs.append((feed, reference.run(None, feed)))
    runs = [(feed, outputs) for feed, outputs in runs if is_in_scope(outputs)]
    if not runs:
        return 0
    fused = fuser(model)
    assert (fused.graph.input, fused.graph.output) == (model.graph.input, model.graph.output)
    # With its optimiser on, the runtime folds some pools' shapes wrongly, in the original too.
    checks = [(literal_session, None)] + [(kiln.stock_session, 1), (kiln.provider_session, 1)] * optimised
    for open_session, count in checks:
        session = open_session(fused)
        for feed, outputs in runs:
            for got, want in zip(session.run(None, feed)[:count], outputs[:count], strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
    return len(runs)


def check_layout(seed, fuser):
    """A size of 0 in a Reshape means another thing, so only runs with no empty tensor count."""
    return _compare(random_layout(seed), random_layout_feeds(seed), fuser, lambda outputs: outputs[-1] > 0)


def check_ops(seed, fuser):
    return _compare(random_ops(seed), random_ops_feeds(seed), fuser, optimised=True)


def check_attention(seed, fuser):
    return _compare(random_attention(seed), random_attention_feeds(seed), fuser, optimised=True)


def check_conversion(seed):
    """Converts to the seed's precision, and returns the verdict."""
    precision = list(BUDGETS)[seed % len(BUDGETS)]
    model, sizes = random_graph(seed), [(2, 5), (3, 16), (1, 9)]
    options = ("--precision", precision, "--goal", "size", "--threads", 1, "--quiet")
    with tempfile.TemporaryDirectory() as folder:
        result = kiln.convert(folder, model, random_graph_feeds(seed, sizes * 8), *options)
        assert result.status in (0, 1), f"{precision}: {result.stderr}"
        assert result.status == 0 or precision != "fp32", result.stdout
        if result.status == 0:
            fresh = random_graph_feeds(seed + 1, [(1, 1), (4, 4), (2, 19), (5, 7)] * 2)
            _check_result(onnx.load(result.output), model, fresh, SCATTER * BUDGETS[precision])
    return result.verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--fusions", type=int, default=1000, help="graphs to repair and fuse")
    parser.add_argument("--layouts", type=int, default=1000, help="graphs of shape arithmetic to repair")
    parser.add_argument("--ops", type=int, default=1000, help="chains of ops at old and new opsets")
    parser.add_argument("--attentions", type=int, default=1000, help="attention between unlike inputs")
    parser.add_argument(
        "--conversions", type=int, default=180, help="graphs to convert, by turns of precision"
    )
    options = parser.parse_args()

    failed = False
    with Fuser() as fuser:
        for kind, check in (
            ("conversions", check_conversion),
            ("fusions", lambda seed: check_fusion(seed, fuser) and "passed"),
            ("layouts", lambda seed: "passed" if check_layout(seed, fuser) else "never ran"),
            ("ops", lambda seed: "passed" if check_ops(seed, fuser) else "never ran"),
            ("attentions", lambda seed: "passed" if check_attention(seed, fuser) else "never ran"),
        ):
            totals = collections.Counter()
            for seed in range(options.first_seed, options.first_seed + getattr(options, kind)):
                try:
                    totals[check(seed)] += 1
                except Exception as problem:
                    print(f"{kind}, seed {seed}: {' '.join(str(problem).split())[:400]}", flush=True)
                    totals["failed"] += 1
                    failed = True
            if totals:
                print(f"{kind}: {', '.join(f'{count} {key}' for key, count in totals.items())}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
