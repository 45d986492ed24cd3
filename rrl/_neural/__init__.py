"""The paper's objective, trained."""

from rrl._neural.encoder import NeuralEncoder

__all__ = ["NeuralEncoder"]
