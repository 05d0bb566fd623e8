"""Converts random Llamas of one width and several depths, to show how time and memory grow."""

import argparse
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from support import cost, kiln
from support.table import Table
from zoo.catalogue import CACHE

from bench import machine
from bench.llm import texts

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES, SAMPLE_TOKENS = 32, 256


def write_checkpoint(layers: int, folder: Path) -> int:
    """With the widths of Llama 3.2 1B. Returns the number of weights."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.save_pretrained(folder)
    ids = tokenizer(texts.manual(), verbose=False)["input_ids"]
    starts = range(0, SAMPLES * SAMPLE_TOKENS, SAMPLE_TOKENS)
    passages = [json.dumps({"text": tokenizer.decode(ids[at : at + SAMPLE_TOKENS])}) for at in starts]
    folder.with_name("samples.jsonl").write_text("\n".join(passages))

    torch.manual_seed(0)
    widths = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": len(tokenizer)}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    # At the usual 0.02, each layer would outweigh all before it, as no trained one does.
    config = LlamaConfig(
        **widths, **heads, num_hidden_layers=layers, tie_word_embeddings=True, initializer_range=0.01
    )
    model = LlamaForCausalLM(config)
    model.to(torch.bfloat16).save_pretrained(folder)
    return model.num_parameters()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `kiln convert`.")
    parser.add_argument("--layers", type=int, nargs="+", default=[2, 16])
    options, others = parser.parse_known_args()

    print(machine.describe())
    columns = "weights", "fp32 GB", "export's peak GB", "seconds", "for each million", "peak GB", "verdict"
    table = Table(dict.fromkeys(("layers", *columns), 0))
    for layers in options.layers:
        folder = CACHE / "bench" / "llm" / f"random-{layers}"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            weights = pool.submit(write_checkpoint, layers, folder / "checkpoint").result()
        os.environ["KILN_PYTHON"] = sys.executable
        command = [kiln.KILN, "convert", folder / "checkpoint", "--samples", folder / "samples.jsonl"]
        command += ["--precision", "int4", "-o", f"{folder}/int4/", *others]

        # The first run ends with the export, which the second finds in the cache.
        export = cost.measure([*command, "--timeout", 1], folder / "export.log")
        taken = cost.measure(command, folder / "log")
        if taken.status > 1:
            sys.exit((folder / "log").read_text())
        table.row(
            layers,
            f"{weights / 1e6:.0f}M",
            f"{4 * weights / 1e9:.1f}",
            f"{export.peak_bytes / 1e9:.1f}",
            f"{taken.wall_s:.0f}",
            f"{taken.wall_s / weights * 1e6:.2f}",
            f"{taken.peak_bytes / 1e9:.1f}",
            json.loads((folder / "int4" / "report.json").read_text())["verdict"],
        )


if __name__ == "__main__":
    main()
