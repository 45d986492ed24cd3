"""The book's PyTorch listing runs, and its loss is the NumPy one."""

import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from rrl import Gaussians, Graph, NeuralEncoder, shifts
from rrl._neural.layers import VarianceHead, initial_layers
from rrl._neural.objective import Batch, Objective

if os.environ.get("RRL_REQUIRE_TORCH") == "1":
    import torch
else:
    torch = pytest.importorskip("torch")

CHAPTERS = Path(__file__).parents[1] / "chapters"
LISTING = CHAPTERS / "listings" / "pytorch.txt"  # as .py, pytest and the book would import it


@pytest.fixture(scope="module")
def listing():
    torch.set_num_threads(1)
    return runpy.run_path(str(LISTING))


def test_the_page_shows_the_whole_listing():
    page = (CHAPTERS / "pytorch.md").read_text(encoding="utf-8")
    text = LISTING.read_text(encoding="utf-8")
    headings = re.findall(r"^# The \w+", text, re.MULTILINE)
    assert text.startswith(headings[0])
    assert re.findall(r':start-after: "(.*)"', page) == headings
    assert re.findall(r':end-before: "(.*)"', page) == headings[1:]


def test_the_trained_network_gives_gaussians_that_follow_the_noise(listing):
    clean = listing["test"]
    tau = np.random.default_rng(0).uniform(0, 2, len(clean))
    z = listing["model"].encode(shifts.gaussian_noise(clean, tau, 1))
    assert isinstance(z, Gaussians) and z.mean.shape == (len(clean), 16)
    assert stats.spearmanr(tau, z.trace()).statistic > 0.9
    assert 0.85 < listing["covered"].mean() < 0.95


@pytest.mark.parametrize("lambdas", [(), (0.7, 1.5, 0.3)], ids=["defaults", "every term"])
def test_values_and_gradients_equal_the_numpy_ones(listing, lambdas):
    rng = np.random.default_rng(0)
    clean, noisy, ends = rng.normal(size=(3, 8, 5))
    y = np.arange(8) % 3
    widths = {"mean": [5, 6, 4], "variance": [3, 7, 4], "head": [4, 3]}
    weights = {k: [a.astype(float) for a in initial_layers(v, rng)] for k, v in widths.items()}
    head, pairs = VarianceHead.fit(clean, 1), Graph(np.arange(8, 16).reshape(4, 2), 16)
    names = ["lambda_uncertainty", "lambda_structure", "lambda_sparsity"]
    encoder = NeuralEncoder(batch_size=8, **dict(zip(names, lambdas, strict=False)))
    ours = Objective("classification", encoder._scales(4, pairs), "logdet", None, head)
    batch = Batch(np.vstack([noisy, ends]), clean, np.eye(3)[y], pairs)
    value, gradients = ours(weights, weights, batch)

    tensors = {k: [torch.tensor(a, requires_grad=True) for a in v] for k, v in weights.items()}

    def two_layers(part, X):
        W1, b1, W2, b2 = tensors[part]
        return torch.relu(torch.tensor(X) @ W1 + b1) @ W2 + b2

    def network(X):
        energy = np.log((X @ head.axes) ** 2 @ head.along + X**2 @ head.overall + 1e-3)
        raw = torch.tensor(energy[:, 1:2]) + two_layers("variance", energy.clip(max=head.ceiling))
        return two_layers("mean", X), 30 * torch.tanh(raw / 30)

    mean, log_var = network(noisy)
    logits = mean @ tensors["head"][0] + tensors["head"][1]
    task = torch.nn.functional.cross_entropy(logits, torch.tensor(y))
    edges = network(ends[::2]), network(ends[1::2])
    loss = listing["objective"](task, mean, log_var, network(clean)[0], edges, *lambdas)
    loss.backward()

    assert_allclose(loss.item(), value["objective"], rtol=1e-12)
    for part, arrays in gradients.items():
        for tensor, gradient in zip(tensors[part], arrays, strict=True):
            assert_allclose(tensor.grad.numpy(), gradient, rtol=1e-9, atol=1e-14)
