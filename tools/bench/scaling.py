"""Times import, the passes and writing on generated models, at one size and at ten times that size."""

import tempfile

from support import kiln
from support.graphs import Graph, random_feeds
from support.table import Table

from bench.stages import passes_s

SIZES = {"nodes": [(200, 16), (2000, 16)], "weights": [(8, 1024), (8, 3240)]}


def residual_stack(layers, width):
    g = Graph()
    x = g.input("x", ["batch", width])
    for _ in range(layers):
        branch = g.Relu(g.Add(g.MatMul(x, g.weight(width, width)), g.weight(width)))
        x = g.Add(x, g.Mul(branch, 1 / layers))
    g.output(x, ["batch", width], name="y")
    return g.model()


def main():
    table = Table({"ten times the": 0, "nodes": 6, "MB": 4, "seconds": 0, "over the first": 0})
    for what, sizes in SIZES.items():
        first_s = None
        for layers, width in sizes:
            model = residual_stack(layers, width)
            with tempfile.TemporaryDirectory() as folder:
                options = ("--goal", "size", "--threads", 1)
                done = kiln.convert(folder, model, random_feeds(model), *options, timeout=None)
            assert done.status == 0, done.stderr
            seconds = passes_s(done.report)
            first_s = first_s or seconds
            size_mb = round(done.report["size"]["source_bytes"] / 1e6)
            table.row(what, len(model.graph.node), size_mb, f"{seconds:.2f}", f"{seconds / first_s:.1f}")


if __name__ == "__main__":
    main()
