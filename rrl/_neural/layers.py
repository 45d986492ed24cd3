"""Small networks with hand-written gradients, and their optimiser."""

import math
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from rrl._checks import Array
from rrl._signal.spectrum import WIDE_RANK, fit_spectrum

Weights = dict[str, list[Array]]  # for each part of the network: matrix, bias, matrix, bias, ...
Backward = Callable[[Array], list[Array]]
_LIMIT = 30.0  # of a log-variance, so that even a collapsed Σ is positive definite


def initial_layers(widths: list[int], rng: np.random.Generator) -> list[Array]:
    """Small random matrices and zero biases, in single precision."""
    layers = []
    for n_inputs, n_outputs in pairwise(widths):
        matrix = rng.normal(0, 0.5 / np.sqrt(n_inputs), (n_inputs, n_outputs))
        layers += [matrix, np.zeros(n_outputs)]
    return [array.astype(np.float32) for array in layers]


def mlp(layers: list[Array], X: Array) -> tuple[Array, Backward]:
    """A ReLU network's output, and a function from the output's gradient to the layers'."""
    inputs: list[Array] = []
    for matrix, bias in zip(layers[::2], layers[1::2], strict=True):
        inputs.append(X * (X > 0) if inputs else X)
        X = inputs[-1] @ matrix + bias

    def backward(slope: Array) -> list[Array]:
        gradients: list[Array] = []
        for k in reversed(range(len(inputs))):
            gradients = [inputs[k].T @ slope, slope.sum(axis=0), *gradients]
            if k > 0:
                slope = slope @ layers[2 * k].T * (inputs[k] > 0)
        return gradients

    return X, backward


class VarianceHead(NamedTuple):
    """The log-variances, from a row's energy in the directions where clean rows have little.

    If clean rows have variance λ along an axis, the score test for a noise variance above s weights
    that axis by 1 / (λ + s)². The head reads such an energy at three values of s.
    """

    axes: Array  # (m, k) the leading principal axes
    along: Array  # (k, 3) the weight of each axis in each energy, less that of the other axes
    overall: Array  # (m, 3) the weight of the other axes
    ceiling: float  # the log energy of the noisiest training rows

    @classmethod
    def fit(cls, X: Array, noise: float) -> Self:
        n, m = X.shape
        _, axes, variances, rest = fit_spectrum(X, np.ones(n), WIDE_RANK).truncated(WIDE_RANK)
        weights = (np.r_[variances, [rest] * (m - len(variances))][:, None] + [0.03, 0.3, 3]) ** -2
        weights = (weights / weights.sum(axis=0)).astype(np.float32)
        along = weights[: len(variances)] - weights[-1]
        ceiling = math.log(3 + 3 * noise**2)
        return cls(axes.astype(np.float32), along, weights[[-1] * m], ceiling)

    def __call__(self, layers: list[Array], X: Array) -> tuple[Array, Backward]:
        energy = (X @ self.axes) ** 2 @ self.along + X**2 @ self.overall
        energy = np.log(np.maximum(energy, 0) + 1e-3)
        # The layers correct Σ ∝ energy. Beyond the noise that they saw, that rule alone goes on.
        correction, backward = mlp(layers, np.minimum(energy, self.ceiling))
        squashed = np.tanh((energy[:, 1:2] + correction) / _LIMIT)
        return _LIMIT * squashed, lambda slope: backward(slope * (1 - squashed**2))


class Adam:
    """Adam (Kingma and Ba, 2015), with a running average of the weights."""

    def __init__(self, weights: Weights, learning_rate: float) -> None:
        self.weights = weights
        self.average = deepcopy(weights)
        self.moments = [np.zeros_like([array, array]) for array in _arrays(weights)]
        self.learning_rate = learning_rate
        self.steps = 0

    def step(self, gradients: Weights) -> None:
        self.steps += 1
        rate = self.learning_rate * (1 - 0.99**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        arrays = map(_arrays, [self.weights, self.average, gradients])
        for weights, average, gradient, (first, second) in zip(*arrays, self.moments, strict=True):
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            weights -= rate * first / (np.sqrt(second) + 1e-8)
            average += max(0.01, 8 / (7 + self.steps)) * (weights - average)


def _arrays(weights: Weights) -> list[Array]:
    return sum(weights.values(), [])
