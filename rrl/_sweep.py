"""The one loop over seeds and shifts."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, wrap_non_picklable_objects
from joblib.parallel import get_active_backend
from threadpoolctl import threadpool_limits
from tqdm import tqdm

Record = Mapping[str, Any]
Trial = Callable[[int], Callable[..., Record | Iterable[Record]]]


def sweep(
    trial: Trial,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | Iterable[int] = 10,
    n_jobs: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit once for each seed, measure under every combination of shifts, and return a tidy table.

    Parameters
    ----------
    trial : callable
        ``trial(seed)`` fits whatever it needs and returns a function ``measure(rng, **shift)``.
        That returns one record (a dict), or yields several, say one for each method.
    grid : dict, optional
        The values of each keyword of ``measure``. Every combination is measured, each with the
        same fresh generator, so that a result does not depend on what else is in the grid.
    seeds : int or list of int
        How many seeds, or which.
    n_jobs : int, optional
        Seeds run through joblib, on one BLAS thread each, so the table is the same for any number
        of jobs and on any backend, as in ``joblib.parallel_config(backend="dask")``.
    progress : bool
        Show a bar. Setting ``TQDM_DISABLE=1`` in the environment also hides it.

    Returns
    -------
    pandas.DataFrame
        One row for each record, with its ``seed`` and its shift.

    Examples
    --------
    >>> def trial(seed):
    ...     return lambda rng, tau: {"variance": tau**2}
    >>> sweep(trial, {"tau": [1, 2]}, seeds=1, progress=False)
       seed  tau  variance
    0     0    1         1
    1     0    2         4
    """
    seed_list = list(seeds if isinstance(seeds, Iterable) else range(seeds))
    grid = grid or {}
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ValueError(f"grid[{name!r}] must be a list of values, got {values!r}.")
    shifts = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    if not seed_list or not shifts:
        raise ValueError("Nothing to sweep: seeds, or a list in grid, is empty.")
    # The backend "multiprocessing" can neither send a closure by itself, nor stream its results.
    job = wrap_non_picklable_objects(partial(_run, trial, shifts))
    return_as = "generator" if get_active_backend()[0].supports_return_generator else "list"
    runs = Parallel(n_jobs, return_as=return_as)(map(delayed(job), seed_list))
    if progress:
        runs = tqdm(runs, total=len(seed_list), unit="seed", leave=False)
    return pd.DataFrame([record for run in runs for record in run])


def _run(trial: Trial, shifts: list[dict[str, Any]], seed: int) -> list[Record]:
    records: list[Record] = []
    with threadpool_limits(1):
        measure = trial(seed)
        for shift in shifts:
            # A stream apart from default_rng(seed), which the trial may use for its data.
            measured = measure(np.random.default_rng([seed, 1]), **shift)
            for record in [measured] if isinstance(measured, Mapping) else measured:
                records.append({"seed": seed, **shift, **record})
    return records
