"""The points of the charts on an audit's page, other than those that its results hold."""

import numpy as np
import pandas as pd
from sklearn.calibration import calibration_curve

from rrl.metrics import risk_coverage_curve
from rrl_audit.arrays import Array, Record
from rrl_audit.model.decisions import at_recall

SHARES = np.linspace(0.02, 1, 50)  # at which the curves are drawn
N_BINS = 10  # of confidence, with equally many rows
MOST_POINTS = 300  # of a scatter


def curves(outcomes: Record, rows: pd.DataFrame) -> Record:
    """From the held-out `outcomes` of each method, or for a number from the `rows`."""
    if outcomes:
        return {
            "reliability": {name: _reliability(*each) for name, each in outcomes.items()},
            "steps": {name: _steps(*each) for name, each in outcomes.items()},
        }
    rows = rows.dropna(subset="label").sort_values("prediction")
    return {"sample": rows[:: len(rows) // MOST_POINTS + 1]}


def _steps(is_right: Array, confidence: Array, *ranked: Array) -> pd.DataFrame:
    """What each threshold does: on the confidence, and on the chance of a class that is sought."""
    errors = np.interp(SHARES, *risk_coverage_curve(is_right, confidence))
    steps = pd.DataFrame([at_recall(ranked[0], ranked[1], share) for share in SHARES if ranked])
    return steps.assign(accepted_share=SHARES, accepted_error=errors)


def _reliability(is_right: Array, confidence: Array, *_: Array) -> pd.DataFrame:
    """The mean confidence and the accuracy in each bin."""
    accuracy, confidence = calibration_curve(
        is_right, confidence.clip(max=1), n_bins=N_BINS, strategy="quantile"
    )
    return pd.DataFrame({"confidence": confidence, "accuracy": accuracy})
