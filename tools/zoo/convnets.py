"""Convolutional networks whose layers are written out here: a trained MobileNetV2, and a random detector."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from zoo import hub, images
from zoo.catalogue import Part
from zoo.exported import export

Feeds = Callable[[Part], list[dict[str, np.ndarray]]]


def _block(
    inputs: int,
    outputs: int,
    size: int = 1,
    stride: int = 1,
    groups: int = 1,
    activation: type[nn.Module] = nn.SiLU,
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=1), activation())


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def _mobilenet_v2(weights: dict[str, torch.Tensor]) -> nn.Module:
    """`weights` has timm's names."""

    def load(module: nn.Module, name: str) -> nn.Module:
        module.load_state_dict({key: weights[f"{name}.{key}"] for key in module.state_dict()})
        return module

    def block(conv: str, norm: str, stride: int = 1, activation: type[nn.Module] = nn.ReLU6) -> nn.Module:
        outputs, inputs, size, _ = weights[f"{conv}.weight"].shape
        groups = outputs if inputs == 1 else 1
        made = _block(inputs * groups, outputs, size, stride, groups, activation)
        return nn.Sequential(load(made[0], conv), load(made[1], norm), made[2])

    layers = [block("conv_stem", "bn1", 2)]
    layers.append(block("blocks.0.0.conv_dw", "blocks.0.0.bn1"))
    layers.append(block("blocks.0.0.conv_pw", "blocks.0.0.bn2", activation=nn.Identity))
    for stage, (count, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], 1):
        for i in range(count):
            name = f"blocks.{stage}.{i}"
            widen = block(f"{name}.conv_pw", f"{name}.bn1")
            depthwise = block(f"{name}.conv_dw", f"{name}.bn2", 1 if i else stride)
            narrow = block(f"{name}.conv_pwl", f"{name}.bn3", activation=nn.Identity)
            layers.append((Residual if i else nn.Sequential)(widen, depthwise, narrow))
    classifier = load(nn.Linear(1280, 1000), "classifier")
    return nn.Sequential(
        *layers, block("conv_head", "bn2"), nn.AdaptiveAvgPool2d(1), nn.Flatten(), classifier
    )


class CrossStage(nn.Module):
    """Splits the channels, takes one half through bottlenecks, and joins every stage."""

    def __init__(self, inputs: int, outputs: int, count: int = 1, adds: bool = False) -> None:
        super().__init__()
        self.half_width = half = outputs // 2
        self.first, self.last = _block(inputs, outputs), _block((2 + count) * half, outputs)
        kind = Residual if adds else nn.Sequential
        self.bottlenecks = nn.ModuleList(
            kind(_block(half, half, 3), _block(half, half, 3)) for _ in range(count)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).split(self.half_width, 1))
        for bottleneck in self.bottlenecks:
            parts.append(bottleneck(parts[-1]))
        return self.last(torch.cat(parts, 1))


class PoolPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = _block(width, width // 2), _block(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """The layers of YOLOv8n, up to its raw box and class logits."""

    def __init__(self) -> None:
        super().__init__()

        def stage(inputs: int, count: int) -> nn.Module:
            wide = 2 * inputs
            return nn.Sequential(_block(inputs, wide, 3, 2), CrossStage(wide, wide, count, adds=True))

        def branch(inputs: int, width: int) -> nn.Module:
            return nn.Sequential(
                _block(inputs, width, 3), _block(width, width, 3), nn.Conv2d(width, width, 1)
            )

        self.fine = nn.Sequential(_block(3, 16, 3, 2), stage(16, 1), stage(32, 2))
        self.middle = stage(64, 2)
        self.coarse = nn.Sequential(stage(128, 1), PoolPyramid(256))
        self.ups = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrinks = nn.ModuleList([_block(64, 64, 3, 2), _block(128, 128, 3, 2)])
        self.downs = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.boxes = nn.ModuleList(branch(inputs, 64) for inputs in (64, 128, 256))
        self.classes = nn.ModuleList(branch(inputs, 80) for inputs in (64, 128, 256))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.ups[0](torch.cat([nn.functional.interpolate(coarse, scale_factor=2), middle], 1))
        levels = [self.ups[1](torch.cat([nn.functional.interpolate(middle, scale_factor=2), fine], 1))]
        for shrink, down, beside in zip(self.shrinks, self.downs, (middle, coarse), strict=True):
            levels.append(down(torch.cat([shrink(levels[-1]), beside], 1)))
        heads = zip(self.boxes, self.classes, levels, strict=True)
        return torch.cat([torch.cat([box(x), kind(x)], 1).flatten(2) for box, kind, x in heads], 2)


def _photographs(side: int, mean: tuple[float, ...], deviation: tuple[float, ...]) -> Feeds:
    return lambda part: [
        {"images": images.to_tensor(crop, mean, deviation)} for crop in images.photograph_crops(part, side)
    ]


def _export(path: Path, model: nn.Module, feeds: Feeds) -> Feeds:
    example, axes = feeds(Part("samples", 1))[0], {0: "batch"}
    export(path, model, lambda net, images: net(images), example, {"images": axes}, {"logits": axes})
    return feeds


def mobilenet_v2(path: Path) -> Feeds:
    model = _mobilenet_v2(load_file(hub.download("timm/mobilenetv2_100.ra_in1k", "model.safetensors")))
    return _export(path, model, _photographs(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))


def detector(path: Path) -> Feeds:
    """Each batch norm gets the statistics of photographs, so activations have a trained network's size."""
    torch.manual_seed(0)
    model, feeds = Detector(), _photographs(416, (0, 0, 0), (1, 1, 1))
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.6, 1.2)
            # Without an offset into SiLU's straight part, a deep random network is chaotic.
            nn.init.normal_(norm.bias, 1, 0.3)
    some = feeds(Part("samples", len(images.PHOTOGRAPHS)))
    with torch.no_grad():
        model.train()(torch.from_numpy(np.concatenate([feed["images"] for feed in some])))
    return _export(path, model, feeds)
