"""Reliable representation learning: a mean and a covariance for every row.

Each name is loaded when it is first used, so importing `rrl` loads neither matplotlib nor pandas.
"""

import sys
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rrl._store.records import OldModules
from rrl._version import __version__ as __version__

sys.meta_path.append(OldModules)

if TYPE_CHECKING:
    from rrl import datasets as datasets
    from rrl import losses as losses
    from rrl import metrics as metrics
    from rrl import plots as plots
    from rrl import shifts as shifts
    from rrl._batch import BatchCheck as BatchCheck
    from rrl._batch import Fault as Fault
    from rrl._estimators.classifier import ReliableClassifier as ReliableClassifier
    from rrl._estimators.regressor import ReliableRegressor as ReliableRegressor
    from rrl._gaussians import Gaussians as Gaussians
    from rrl._guarantees.causes import Cause as Cause
    from rrl._guarantees.causes import Verdict as Verdict
    from rrl._guarantees.conformal import ConfidenceRegions as ConfidenceRegions
    from rrl._guarantees.conformal import PredictionSets as PredictionSets
    from rrl._guarantees.day import Day as Day
    from rrl._guarantees.gate import SelectiveClassifier as SelectiveClassifier
    from rrl._guarantees.ledger import Revealed as Revealed
    from rrl._guarantees.monitor import Monitor as Monitor
    from rrl._neural import NeuralEncoder as NeuralEncoder
    from rrl._paper import PaperVariant as PaperVariant
    from rrl._paper import RidgeEncoder as RidgeEncoder
    from rrl._paper import paper_trial as paper_trial
    from rrl._search import NeighborSets as NeighborSets
    from rrl._store.files import load as load
    from rrl._store.files import save as save
    from rrl._structure.causal import CausalGraph as CausalGraph
    from rrl._structure.fuse import fuse as fuse
    from rrl._structure.graph import Graph as Graph
    from rrl._structure.taxonomy import Taxonomy as Taxonomy
    from rrl._sweep import sweep as sweep
    from rrl._text import TextEncoder as TextEncoder
    from rrl_audit import audit as audit
    from rrl_audit import score as score
else:
    _HOMES = {  # each is "module:name", or "module:" for the module itself
        "BatchCheck": "rrl._batch:BatchCheck",
        "CausalGraph": "rrl._structure.causal:CausalGraph",
        "Cause": "rrl._guarantees.causes:Cause",
        "ConfidenceRegions": "rrl._guarantees.conformal:ConfidenceRegions",
        "Day": "rrl._guarantees.day:Day",
        "Fault": "rrl._batch:Fault",
        "Gaussians": "rrl._gaussians:Gaussians",
        "Graph": "rrl._structure.graph:Graph",
        "Monitor": "rrl._guarantees.monitor:Monitor",
        "NeighborSets": "rrl._search:NeighborSets",
        "NeuralEncoder": "rrl._neural:NeuralEncoder",
        "PaperVariant": "rrl._paper:PaperVariant",
        "PredictionSets": "rrl._guarantees.conformal:PredictionSets",
        "ReliableClassifier": "rrl._estimators.classifier:ReliableClassifier",
        "ReliableRegressor": "rrl._estimators.regressor:ReliableRegressor",
        "Revealed": "rrl._guarantees.ledger:Revealed",
        "RidgeEncoder": "rrl._paper:RidgeEncoder",
        "SelectiveClassifier": "rrl._guarantees.gate:SelectiveClassifier",
        "Taxonomy": "rrl._structure.taxonomy:Taxonomy",
        "TextEncoder": "rrl._text:TextEncoder",
        "Verdict": "rrl._guarantees.causes:Verdict",
        "audit": "rrl_audit:audit",
        "datasets": "rrl.datasets:",
        "fuse": "rrl._structure.fuse:fuse",
        "load": "rrl._store.files:load",
        "losses": "rrl.losses:",
        "metrics": "rrl.metrics:",
        "paper_trial": "rrl._paper:paper_trial",
        "plots": "rrl.plots:",
        "save": "rrl._store.files:save",
        "score": "rrl_audit:score",
        "shifts": "rrl.shifts:",
        "sweep": "rrl._sweep:sweep",
    }
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rrl' has no attribute {name!r}")
        return resolve_name(_HOMES[name])

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
