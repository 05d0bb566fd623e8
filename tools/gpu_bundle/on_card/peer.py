"""The networks of networks.py in PyTorch, in fp16. The weights come in the order that they are used."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

WARM_UPS, RUNS = 3, 25

Network = Callable[..., torch.Tensor]
has_gpu = torch.cuda.is_available


def bert(
    weights: Iterator[torch.Tensor], layout: dict[str, Any], ids: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    def linear(x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, next(weights).T, next(weights))

    def norm(x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], None, next(weights))

    words, positions = next(weights), next(weights)
    # With no mask, SDPA can take its fastest kernel.
    keep = None if mask.all() else mask[:, None, None].to(words.device).bool()
    x = norm(functional.embedding(ids.to(words.device), words) + positions[: ids.shape[1]])
    for _ in range(layout["layers"]):
        q, k, v = (linear(x).unflatten(2, (layout["heads"], -1)).transpose(1, 2) for _ in "qkv")
        mixed = functional.scaled_dot_product_attention(q, k, v, keep)
        x = norm(linear(mixed.transpose(1, 2).flatten(2)) + x)
        x = norm(linear(functional.gelu(linear(x))) + x)
    return linear(x[:, 0]).tanh()


def resnet(weights: Iterator[torch.Tensor], layout: dict[str, Any], image: torch.Tensor) -> torch.Tensor:
    def convolve(x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        weight, bias = next(weights), next(weights)
        x = x.to(weight.device).to(weight.dtype, memory_format=torch.channels_last)
        return functional.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    x = functional.max_pool2d(convolve(image, 2).relu_(), 3, 2, 1)
    for stage, depth in enumerate(layout["depths"]):
        for block in range(depth):
            stride = 2 if stage and not block else 1
            y = convolve(convolve(convolve(x).relu_(), stride).relu_())
            x = y.add_(x if block else convolve(x, stride)).relu_()
    return functional.linear(x.mean((2, 3)), next(weights).T, next(weights))


def load(name: str, path: Path, layout: dict[str, Any], device: str = "cuda") -> Network:
    torch.backends.cudnn.benchmark = True
    network, tables = {"bert": (bert, 2), "resnet": (resnet, 0)}[name]
    shapes = [weight["shape"] for weight in layout["weights"]]
    flat = torch.from_numpy(np.fromfile(path, np.float32)).to(device, torch.float16)
    weights = []
    for shape, part in zip(shapes, flat.split([math.prod(shape) for shape in shapes]), strict=True):
        weight = part.view(shape).clone()
        if weight.ndim == 2 and len(weights) >= tables:
            weight = weight.T.contiguous().T  # As in nn.Linear.
        weights.append(weight.to(memory_format=torch.channels_last) if weight.ndim == 4 else weight)
    return lambda **inputs: network(iter(weights), layout, **inputs)


@torch.inference_mode()
def time_network(network: Network, feed: dict[str, np.ndarray]) -> tuple[float, np.ndarray]:
    """As bundle_timer does: from host input to host output."""
    run = functools.partial(network, **{name: torch.from_numpy(array) for name, array in feed.items()})
    times_ms = []
    for _ in range(WARM_UPS + RUNS):
        start = time.perf_counter()
        output = run().float().cpu()
        times_ms.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times_ms[WARM_UPS:]), output.numpy()
