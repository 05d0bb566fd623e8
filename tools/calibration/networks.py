"""Small networks whose last layer is fitted, so that their margins are like a trained model's."""

import numpy as np
import onnx
from numpy.typing import ArrayLike
from support.graphs import Graph

from calibration.scoring import Array

INPUTS, HIDDEN = 48, 96


def fp32(values: ArrayLike) -> Array:
    return np.asarray(values, np.float32)


class Network:
    """Two random hidden layers on x[batch, ..., INPUTS]. `features` is their result in the graph."""

    def __init__(self, seed: int, steps: tuple[int, ...] = ()) -> None:
        self.g = Graph(seed)
        self.rng = np.random.default_rng(seed)
        self.steps = steps
        self.weights = [self.random(rows, HIDDEN) * 2**0.5 for rows in (INPUTS, HIDDEN)]
        self.features = self.g.input("x", ["batch", *steps, INPUTS])
        for weight in self.weights:
            self.features = self.g.Relu(self.g.MatMul(self.features, weight))

    def random(self, rows: int, columns: int) -> Array:
        return fp32(self.rng.standard_normal((rows, columns)) / np.sqrt(rows))

    def noise(self, rng: np.random.Generator, count: int) -> Array:
        return rng.standard_normal((count, *self.steps, INPUTS), np.float32)

    def run(self, x: Array) -> Array:
        for weight in self.weights:
            x = np.maximum(x @ weight, 0)
        return x

    def layer(self, weight: Array, bias: Array) -> str:
        return str(self.g.Add(self.g.MatMul(self.features, weight), bias))

    def random_head(self, width: int, scale: Array | float = 1.0, offset: Array | float = 0.0) -> str:
        """Each column has about that standard deviation and that mean."""
        weight = self.random(HIDDEN, width)
        outputs = self.run(self.noise(self.rng, 256)).reshape(-1, HIDDEN) @ weight
        gain = scale / outputs.std(0)
        return self.layer(fp32(weight * gain), fp32(offset - outputs.mean(0) * gain))

    def fitted_head(self, x: Array, targets: Array) -> str:
        features = self.run(x).reshape(-1, HIDDEN)
        features = np.hstack([features, np.ones((len(features), 1), np.float32)])
        normal = features.T @ features + 0.05 * len(features) * np.diag([1.0] * HIDDEN + [0.0])
        solution = fp32(np.linalg.solve(normal, features.T @ targets.reshape(len(features), -1)))
        return self.layer(solution[:-1], solution[-1])

    def model(self, **outputs: str) -> onnx.ModelProto:
        return self.typed_model(np.float32, **outputs)

    def typed_model(self, dtype: type, **outputs: str) -> onnx.ModelProto:
        for name, value in outputs.items():
            self.g.output(value, None, dtype, name=name)
        return onnx.shape_inference.infer_shapes(self.g.model())


class Classifier(Network):
    """Its inputs lie around a centre for each class, and the classes overlap."""

    def __init__(self, seed: int, classes: int, spread: float, steps: tuple[int, ...] = ()) -> None:
        super().__init__(seed, steps)
        self.centres = fp32(spread * self.rng.standard_normal((classes, INPUTS)))
        x, labels = self.labelled(self.rng, 2048 // int(np.prod(steps)))
        self.logits = self.fitted_head(x, 10 * (np.eye(classes)[labels] - 1 / classes))

    def labelled(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        labels = rng.integers(len(self.centres), size=(count, *self.steps))
        return self.noise(rng, count) + self.centres[labels], labels
