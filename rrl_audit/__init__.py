"""The audit: read a table, cross-validate a model on it, and say how far that can be trusted."""

from collections.abc import Callable
from inspect import signature
from typing import TYPE_CHECKING, Any

from rrl_audit.options import Options, ScoreOptions
from rrl_audit.quiet import quiet

if TYPE_CHECKING:  # The heavy imports come late, so that --help is instant.
    from rrl_audit.results import Audit, ScoreResult

__all__ = ["audit", "score"]


def audit(data: Any, label: Any = None, **keywords: Any) -> "Audit":
    """Say how far a model of `data` can be trusted, as ``rrl audit`` does.

    Each keyword is the command's option of that name, and `random_state` is its ``--seed``.

    Parameters
    ----------
    data, new : path, DataFrame, or array of shape (n, m)
    label, id, split_by, group : a column's name, its number counted from 1, or n values
        `group` may also be a list of columns. A row whose label is None or NaN is only scored.
    task : "classification" or "regression", optional
        By default the label decides. In a regression, `risk` is the share of intervals that miss.
    catch : a class, optional
        Flag as few rows as possible, so that at most the share `risk` of this class is missed.
    model : "reliable", "boosting", "logistic", "linear", an estimator, or the path of its pickle
        What to audit; by default our own estimator. Yours gets the columns as pandas reads them.
        If it is fitted, it is audited as it is and must not have trained on these rows. Opening a
        pickle runs any code in it, so name only a file that you trust.
    proba : columns, or an array of shape (n,) or (n, classes)
        Probabilities to audit instead, from a model that did not train on these rows.
    text : a column, or a list of them
        Raw text, to embed. The model is taught typos, and its gate is certified for them too.
    encoder : a hub name, a folder or a TextEncoder, optional
    feature_groups : dict, or a group for each column
        Columns that fail together, such as ``{"gps": ["lat", "lon"], "audio": "mel_*"}``.
    edges : path, Graph, or table of pairs of ids
        Without `id`, rows count from 0. A third column holds weights.
    out : path, optional
        A folder for ``report.html``, ``rows.csv``, ``results.json`` and ``model.rrl``.

    Returns
    -------
    Audit
        It displays in a notebook, and holds ``results``, ``rows``, ``model`` and ``gate``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> result = audit(X, y, progress=False)
    >>> result.results["accuracy"] > 0.9, result.model.predict(X[:2])
    (True, array([0, 0]))
    """
    from rrl_audit.study.assessment import assess

    return _run("audit", assess, Options(data, label, **keywords))


def score(
    audited: Any = None, data: Any = None, label: Any = None, **keywords: Any
) -> "ScoreResult":
    """Score new rows with the model of an audit, as ``rrl score`` does.

    Parameters
    ----------
    audited : path, an audit, or its ``model``
        It may also be given as `model`, if it needs no pickle.
    data : path, DataFrame, or array of shape (n, m)
        Columns match by name, or by position if a header is missing.
    label, id : a column's name, its number counted from 1, or n values
        By default those of the audit, if `data` has them. Labels only measure the result.
    model : path, optional
        The pickle of your own model, if that was audited. Any other file is refused unopened.
    out : path, optional
        A folder for ``report.html``, ``rows.csv`` and ``results.json``.
    missing : values that mean missing, besides those of the audit
    encoder : a hub name or a folder, optional
        Where to find the audit's text encoder. Any but an identical copy is refused.
    repair : bool
        Undo the faults that the rows share, such as a changed unit, before they are scored. The
        risk is then an estimate and no certificate. `data` itself is never altered.

    Returns
    -------
    ScoreResult
        It displays in a notebook, and holds ``results`` and ``rows``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = audit(X[::2], y[::2], model="logistic", progress=False).model
    >>> score(model, X[1::2] + 3).results["new"]["shift_found"]
    True
    """
    from rrl_audit.scoring import score_file

    if audited is None:
        audited = keywords.pop("model", None)
    return _run("score", score_file, ScoreOptions(audited, data, label, **keywords))


@quiet()
def _run(command: str, work: Callable[..., Any], options: Options | ScoreOptions) -> Any:
    """Do a command's work and save its result. A wrong folder is refused before the work starts."""
    from rrl_audit.report.folder import check_folder

    if options.out is None:
        return work(options)
    check_folder(options.out, options.inputs, command)
    result = work(options)
    result.save(options.out)
    return result


# So that help() and the manual show each keyword with its type and its default.
vars(audit)["__signature__"] = signature(Options).replace(return_annotation="Audit")
vars(score)["__signature__"] = signature(ScoreOptions).replace(return_annotation="ScoreResult")
# And so that the error for a wrong keyword names the function that the user called.
Options.__init__.__qualname__ = "audit"
ScoreOptions.__init__.__qualname__ = "score"
