"""Run an audit, and summarise it as rows.csv and results.json."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

import rrl
from rrl._store.codec import Encoder
from rrl_audit.arrays import Record
from rrl_audit.model.audit_model import AuditModel
from rrl_audit.model.batch import judge
from rrl_audit.model.predictors import Own, Saved
from rrl_audit.model.rule import CONFIDENCE_LEVEL
from rrl_audit.options import Options
from rrl_audit.report.sheet import as_sheet
from rrl_audit.results import Audit, results_file
from rrl_audit.study import comparison, sensitivity
from rrl_audit.study.cross_validation import Contender, Fit, cross_validate, held_out_answers
from rrl_audit.study.delivery import deliver
from rrl_audit.study.labeled_rows import judge_labeled
from rrl_audit.study.methods import choose
from rrl_audit.study.problem import Problem, pose

MOST_EDGES = 25  # that the results list


def assess(options: Options) -> Audit:
    """Score labelled rows by cross-validation and the rest by the final model, under one rule."""
    problem = pose(options)
    task = problem.task
    can_alter = not (isinstance(problem.given, Saved) or problem.features.empty)
    with threadpool_limits(1):  # the problems are small, and threads would only wait
        methods = choose(problem)
        model, final = deliver(problem, methods[0])
        contenders = cross_validate(problem, methods, final)
        audited = contenders[0]
        decay = sensitivity.decay(problem, contenders) if can_alter else []
        influence = sensitivity.influence(problem, audited) if can_alter else []
        rows, results = judge_labeled(problem, model, audited)

    scored = [rows]
    graph = problem.graph if model.ours else None
    is_new = problem.frame.source.to_numpy() == "new"
    for name, chosen in {"unlabeled": ~problem.labeled & ~is_new, "new": is_new}.items():
        results[name] = None
        if chosen.any():
            linked = model.answers(problem.all_rows, graph)[chosen] if graph else None
            frame = problem.frame[chosen]
            rows, results[name] = judge(model, problem.all_rows[chosen], frame, linked)
            scored.append(rows)

    applies = {
        "novel rows": model.ours,
        "diagnoses": model.ours,
        "the graph": graph is problem.graph,
        "noise and dropped features": can_alter,
        "influence": can_alter,
        "rivals": methods[1:],
        "model.rrl": _can_save(problem, model),
    }
    results = {
        "file": problem.file,
        "label": problem.schema.label,
        "n_rows": np.sum(~is_new),
        "n_labeled": len(problem.y),
        **comparison.scores(task, audited.answers, problem.y),
        "cross_validated": audited.method.trains,
        "methods": _compared(problem, contenders),
        "final_model": _final_scores(problem, final),
        **results,
        "split": {"by": problem.by or None, "n_folds": len(audited.fits)},
        "decay": decay,
        "influence": influence,
        "graph": graph and _edges(problem, model.ours, graph),
        "columns": _columns(problem, problem.all_rows.features.isna()[~is_new]),
        "not_applicable": [part for part in applies if not applies[part]],
    }
    problem.remarks.report_in(problem.reading)
    outcomes = {
        contender.method.name: comparison.outcomes(task, contender.answers, problem.y)
        for contender in contenders
        if not task.is_number
    }
    sheet = as_sheet(pd.concat(scored).sort_index(), task)
    results = results_file(results, model, problem.reading)
    return Audit(results, sheet, options.inputs, model, outcomes)


def _compared(problem: Problem, contenders: list[Contender]) -> list[Record]:
    audited, *rivals = contenders
    answers = {contender.method.name: contender.answers for contender in contenders}
    if problem.graph and audited.method.is_ours:
        answers["without the graph"] = held_out_answers(problem, audited.fits, problem.rows)
    compared = comparison.compare(problem.task, answers, problem.y, problem.folds.once)
    came_fitted = isinstance(problem.given, Own) and not audited.method.trains
    if came_fitted and rivals and comparison.is_too_good(problem.task, compared):
        problem.remarks.add("too_good")
    cut_short = [rival.method.name for rival in rivals if not rival.method.in_full]
    return [each | {"in_full": each["method"] not in cut_short} for each in compared]


def _final_scores(problem: Problem, final: Fit) -> Record:
    """The final model's scores on its calibration rows, with an exact interval for an accuracy."""
    test = final.test & problem.folds.once
    answers = held_out_answers(problem, [Fit(final.predictor, test)])
    n = len(answers)
    figures = comparison.scores(problem.task, answers, problem.y[test]) | {"n_rows": n}
    if "accuracy" in figures:
        binomial = stats.binomtest(round(figures["accuracy"] * n), n)
        figures |= binomial.proportion_ci(CONFIDENCE_LEVEL)._asdict()  # low and high
    return figures


def _edges(problem: Problem, ours: Any, graph: rrl.Graph) -> Record:
    trust = ours.edge_trust(problem.all_rows.features, graph)
    ends = graph.edges
    if problem.schema.id and not isinstance(problem.options.edges, rrl.Graph | None):
        ends = problem.frame.id.map(str).to_numpy()[ends]
    edges = pd.DataFrame(ends, columns=["source", "target"]).assign(trust=trust)
    least = edges.nsmallest(MOST_EDGES, "trust").to_dict("records")
    return {"n_edges": len(trust), "trust": ours.graph_trust_, "least_trusted": least}


def _columns(problem: Problem, gaps: pd.DataFrame) -> list[Record]:
    saved = problem.given.columns if isinstance(problem.given, Saved) else ()
    return [
        {
            "name": column.name,
            "kind": "probability" if column.name in saved else column.kind,
            "used": column.width > 0 or column.name in problem.schema.own,
            "n_missing": gaps[column.names].any(axis=1).sum() if column.width else None,
            "group": problem.feature_groups.get(column.name),
        }
        for column in problem.schema.features.columns
    ]


def _can_save(problem: Problem, model: AuditModel) -> bool:
    try:
        Encoder().encode(model, "model")
    except TypeError as error:
        problem.remarks.add("no_model_file", is_own=isinstance(problem.given, Own), error=error)
        return False
    return True
