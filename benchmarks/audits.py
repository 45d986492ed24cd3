"""The CPU time of an audit, the luck in its gate, and the alarms of a score."""

import os
import resource
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

import rrl
from benchmarks.business import CLASSES
from rrl_audit.options import Options
from rrl_audit.quiet import quiet
from rrl_audit.study.delivery import deliver
from rrl_audit.study.methods import choose
from rrl_audit.study.problem import pose

ROOT = Path(__file__).parents[1]
STREAMS = [("employment", "y", 0.1), ("beijing", "y_class", 0.05), ("electricity", "y", 0.1)]
RISKS = {"credit": 0.1, "churn": 0.1, "telco": 0.1, "jobs": 0.1}
N_SEEDS = 10
N_BATCHES = 15
BATCH_ROWS = 1000


def audit_time(folder: Path) -> pd.DataFrame:
    """Whole commands, imports and report included, in CPU seconds on one thread."""
    with TemporaryDirectory() as name:
        scratch = Path(name)
        embeddings().to_csv(scratch / "embeddings.csv", index=False, float_format="%.4f")
        tables = {"bank.csv": folder / "bank.csv", "10,000 × 384": scratch / "embeddings.csv"}
        times = [seconds(path.absolute(), scratch / "out") for path in tables.values()]
    return pd.DataFrame({"table": list(tables), "seconds": times})


def embeddings() -> pd.DataFrame:
    """Twenty Gaussian classes that overlap a little."""
    rng = np.random.default_rng(0)
    y = rng.integers(20, size=10_000)
    X = 0.2 * rng.normal(size=(20, 384))[y] + rng.normal(size=(10_000, 384))
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def seconds(table: Path, out: Path) -> float:
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    command = [sys.executable, "-m", "rrl", "audit", table, "--label", "y", "--out", out]
    environment = os.environ | threads
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def audit_gates(folder: Path) -> pd.DataFrame:
    """The share of unseen rows that an audit's gate accepts, where the error is over the risk.

    The plain gate has 30% of the rows and no pilot. Both are around logistic regression.
    """
    runs = []
    for (name, risk), seed in product(RISKS.items(), range(N_SEEDS)):
        table = pd.read_csv(folder / "business" / f"{name}.csv.gz")
        table = table.sample(frac=1, random_state=seed)
        label = CLASSES[name]
        new = table[1300:4300]
        with quiet():
            problem = pose(Options(table[:1300], label, risk=risk, model="logistic"))
            method = choose(problem)[0]
            models = {"audit": deliver(problem, method)[0]}
            with patch("rrl_audit.study.delivery._pilot", return_value=None):
                models["plain"] = deliver(problem, method)[0]
            for gate, model in models.items():
                accepted = model.gate.accept(new)
                wrong = model.predict(new) != new[label]
                run = {"table": name, "risk": risk, "gate": gate, "error of all": wrong.mean()}
                over = wrong[accepted].mean() > risk
                outcome = {"accepted": accepted.mean(), "shut": not accepted.any(), "over": over}
                runs.append(run | outcome)
    return pd.DataFrame(runs).groupby(["table", "risk", "gate"], sort=False, as_index=False).mean()


def audit_alarms(folder: Path) -> pd.DataFrame:
    """Audit the first quarter of a stream, and score the rest in batches without their labels."""
    found = []
    for stream, label, risk in STREAMS:
        with np.load(folder / f"{stream}.npz") as file:
            X = pd.DataFrame(file["X"], columns=file["columns"])
            y = file[label]
        past = np.random.default_rng(0).permutation(len(y) // 4)[:6000]
        model = rrl.audit(X.iloc[past], y[past], risk=risk, progress=False).model
        for rows in np.array_split(np.arange(len(y) // 4, len(y)), N_BATCHES):
            rows = rows[:BATCH_ROWS]
            result = rrl.score(model, X.iloc[rows])
            batch = result.results["new"]
            wrong = (result.rows["prediction"] != y[rows])[result.rows["decision"] == "accept"]
            found.append(
                {
                    "stream": stream,
                    "risk kept": not wrong.mean() > risk,
                    "shift": bool(batch["shift_found"]),
                    "void": batch["guarantee"] == "void",
                    "alarm": batch["status"] in ("worse", "broken"),
                }
            )
    table = pd.DataFrame(found).assign(batches=1)
    return table.groupby(["stream", "risk kept"], sort=False, as_index=False).sum()


SUITES = {
    "audit_alarms": audit_alarms,
    "audit_gates": audit_gates,
    "audit_time": audit_time,
}
