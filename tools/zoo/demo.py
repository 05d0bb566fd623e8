"""Converts a model to int8 and sums up the result: the user's own, MiniLM, or a generated one."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from support import graphs
from support.kiln import BUILD, KILN
from zoo import catalogue, hub


def default_job(folder):
    """The arguments of `kiln convert`."""
    print(f"Fetching all-MiniLM-L6-v2 into {os.path.relpath(catalogue.CACHE)}", flush=True)
    try:
        source = catalogue.fetch("minilm")
        return [source / "model.onnx", "--samples", source / "samples", "--max-error", "0.10"]
    except hub.Unreachable as error:
        print(f"{error}\nConverting a small generated transformer instead.")
    model = graphs.encoder(layers=2, width=256)
    samples = graphs.save_feeds(graphs.random_feeds(model, batch=1, length=32), folder / "generated-samples")
    return [graphs.save_model(model, folder / "generated.onnx"), "--samples", samples]


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `kiln convert`.")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--samples", type=Path)
    parser.add_argument("--folder", type=Path, default=BUILD / "demo", help="where the results go")
    options, others = parser.parse_known_args()
    if options.samples and not options.model:
        parser.error("samples need the model that they are for: make demo MODEL=... SAMPLES=...")

    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    output, report = folder / "model.int8.onnx", folder / "report.json"
    for earlier in (output, report):  # They would pass for this run's, were it to fail.
        earlier.unlink(missing_ok=True)

    job = [options.model] if options.model else default_job(folder)
    job += ["--samples", options.samples] if options.samples else []
    command = [KILN, "convert", *job, *others, "-o", output, "--report", report, "--store", folder / "store"]
    words = [os.path.relpath(word) if isinstance(word, Path) else word for word in command]
    print("$", *words, flush=True)
    return subprocess.run([KILN, *words[1:]]).returncode


if __name__ == "__main__":
    sys.exit(main())
