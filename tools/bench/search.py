"""What a whole int8 job costs at the default budget, as its samples grow tenfold, and on BERT-base.

Other options go to `kiln convert`.
"""

import json
import sys
import tempfile
from pathlib import Path

from support import cost, kiln
from support.graphs import load_feeds, save_feeds
from support.table import Table
from zoo.catalogue import fetch

# The recogniser's outputs are a megabyte a sample, so keeping them in memory would show.
JOBS = (("ppocr-rec", 32), ("ppocr-rec", 320), ("bert-base", 64))


def convert(name, sample_count, folder, options):
    samples = save_feeds(load_feeds(fetch(name) / "samples", sample_count), folder / "samples")
    command = [kiln.KILN, "convert", fetch(name) / "model.onnx", "--samples", samples, *options]
    command += ["-o", folder / "out.onnx", "--report", folder / "report.json", "--store", folder / "store"]
    taken = cost.measure(command, folder / "log")
    assert taken.status in (0, 1), (folder / "log").read_text()
    return taken, json.loads((folder / "report.json").read_text())


def main():
    table = Table({"model": 9, "samples": 0, "verdict": 8, "plans": 0, "seconds": 0, "peak MB": 0})
    for name, sample_count in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            taken, report = convert(name, sample_count, Path(folder), sys.argv[1:])
        outcome = report["samples"]["distinct"], report["verdict"], len(report["plans"])
        table.row(name, *outcome, round(taken.wall_s), round(taken.peak_bytes / 1e6))


if __name__ == "__main__":
    main()
