"""Times the stack kernels on one thread, against a plain copy and, if it is installed, PyTorch."""

import argparse
import functools
import time

import ml_dtypes
import numpy as np
from support import stack
from support.table import Table

DTYPES = {"bf16": ml_dtypes.bfloat16, "fp16": np.float16, "fp32": np.float32}


def with_pytorch(matrices, transpose):
    """The same formula in eager ops, or None."""
    try:
        import torch
    except ImportError:
        return None
    torch.set_num_threads(1)
    source = torch.from_numpy(matrices.view(np.uint8)).view(getattr(torch, matrices.dtype.name))

    def run():
        x = source.transpose(1, 2).contiguous() if transpose else source
        blocks = x.reshape(-1, stack.BLOCK, x.shape[2] // stack.BLOCK, stack.BLOCK)
        absmax = blocks.abs().amax((1, 3), keepdim=True).float()
        gain = torch.where(absmax > 0, 448 / absmax, 1)
        return (blocks * gain).to(torch.float8_e4m3fn), 1 / gain

    return run


def best_times_ms(runs, rounds):
    times_ms = dict.fromkeys(runs, np.inf)
    for _ in range(rounds):
        for name, run in runs.items():
            start_s = time.thread_time()
            run()
            times_ms[name] = min(times_ms[name], 1000 * (time.thread_time() - start_s))
    return times_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs=3, type=int, default=[8, 7168, 2048], metavar=("N", "M", "K"))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    count, rows, columns = options.shape
    variant = next(iter(stack.VARIANTS))
    matrix = np.random.default_rng(0).standard_normal((rows, columns), np.float32)

    print(f"{count} x [{rows}, {columns}], {variant}. Bandwidth counts bytes read and written.")
    table = Table({"kernel": 21, "from": 0, "ms": 6, "GB/s": 5, "of a copy's": 0, "speed over PyTorch": 0})
    for name in options.dtypes:
        matrices = np.stack([matrix.astype(DTYPES[name])] * count)
        copy = matrices.copy()
        for transpose in (False, True):
            out = stack.allocate(matrices, transpose)
            runs = {
                "kiln": functools.partial(stack.quantise, variant, matrices, transpose, out=out),
                "copy": functools.partial(np.copyto, copy.view(np.uint8), matrices.view(np.uint8)),
            }
            if rows % stack.BLOCK == columns % stack.BLOCK == 0 and (
                peer := with_pytorch(matrices, transpose)
            ):
                runs["pytorch"] = peer
            ms = best_times_ms(runs, options.rounds)
            rate, copy_rate = (matrices.nbytes + matrices.size) / ms["kiln"], 2 * matrices.nbytes / ms["copy"]
            table.row(
                "stack_transpose_quant" if transpose else "stack_quant",
                name,
                f"{ms['kiln']:.1f}",
                f"{rate / 1e6:.1f}",
                f"{rate / copy_rate:.0%}",
                f"{ms['pytorch'] / ms['kiln']:.1f}" if "pytorch" in ms else "",
            )


if __name__ == "__main__":
    main()
