"""Times the conversion of generated models, at one size and at ten times that size."""

import tempfile

from support import kiln
from support.graphs import Graph, random_feeds
from support.table import Table

from bench.stages import job_s, passes_s


def residual_stack(layers, width):
    g = Graph()
    x = g.input("x", ["batch", width])
    for _ in range(layers):
        branch = g.Relu(g.Add(g.MatMul(x, g.weight(width, width)), g.weight(width)))
        x = g.Add(x, g.Mul(branch, 1 / layers))
    g.output(x, ["batch", width], name="y")
    return g.model()


def many_outputs(count, width):
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input("x", ["batch", 1024]), g.weight(1024, width)))
    for index in range(count):
        g.output(g.Add(hidden, g.weight(width)), ["batch", width], name=f"y{index}")
    return g.model()


# Each has its maker, the two sizes, and what is timed. The runtime's loading is not linear in the nodes.
CASES = {
    "nodes": (residual_stack, [(200, 16), (2000, 16)], passes_s),
    "weights": (residual_stack, [(8, 1024), (8, 3240)], passes_s),
    "outputs": (many_outputs, [(200, 32), (2000, 32)], job_s),
}


def main():
    table = Table({"ten times the": 0, "nodes": 6, "MB": 4, "timed": 8, "seconds": 0, "over the first": 0})
    for what, (make, sizes, seconds_of) in CASES.items():
        first_s = None
        for size in sizes:
            model = make(*size)
            with tempfile.TemporaryDirectory() as folder:
                options = ("--goal", "size", "--threads", 1, "--max-error", 0.05)
                done = kiln.convert(folder, model, random_feeds(model), *options, timeout=None)
            assert done.status == 0, done.stderr
            seconds = seconds_of(done.report)
            first_s = first_s or seconds
            size_mb = round(done.report["size"]["source_bytes"] / 1e6)
            figures = (seconds_of.__name__.removesuffix("_s"), f"{seconds:.2f}", f"{seconds / first_s:.1f}")
            table.row(what, len(model.graph.node), size_mb, *figures)


if __name__ == "__main__":
    main()
