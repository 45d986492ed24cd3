"""What the paper runs: a ridge encoder, its four variants and its protocol."""

from rrl._paper.protocol import paper_trial
from rrl._paper.ridge import RidgeEncoder
from rrl._paper.variants import PaperVariant

__all__ = ["PaperVariant", "RidgeEncoder", "paper_trial"]
