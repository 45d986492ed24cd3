# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Any model behind the encoder
#
# {nb-download}`Download this chapter as a notebook <any_model.ipynb>`
#
# **Can a model that you already trust answer a damaged row, and say how unsure it is?**
#
# This chapter takes both halves of the paper's Gaussian {cite:p}`yang2026`. The mean $\mu(x)$ says what a
# damaged row probably held, and the covariance $\Sigma(x)$ says how far that guess may be off. Your model
# knows of neither, so we hand them over as random draws. A healthy row needs no guess, and must be left
# alone.
#
# Our table is ggplot2's diamonds, which Hadley Wickham compiled and `plotnine` ships. It has three
# categories and six numbers, from which we predict a price in dollars. The model that we trust, $f$, is
# gradient boosting. `ReliableRegressor` takes it and the frame as they are.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from plotnine.data import diamonds
from sklearn.base import clone
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, r2_score

import rrl
from rrl import plots

plots.use_style()
rng = np.random.default_rng(0)
stones = diamonds.sample(frac=1, random_state=0)
prices = stones.pop("price")
X, y = stones.iloc[:3000], prices.iloc[:3000]
new, truth = stones.iloc[3000:6000], prices.iloc[3000:6000]

boosting = HistGradientBoostingRegressor(max_leaf_nodes=15, learning_rate=0.07)
model = rrl.ReliableRegressor(boosting).fit(X, y)
boosting.fit(X, y)
X.head(3)

# %% [markdown]
# ## Faults that nobody injected
#
# The columns `x`, `y` and `z` are a stone's length, width and depth in millimetres. As published, a few
# are 0, and a few have their decimal point in the wrong place. `repair` returns the same frame, with the
# cells that it blames replaced.

# %%
sizes = ["x", "y", "z"]
wrong = (stones[sizes] == 0) | (stones[sizes] > 30)
faulty = stones[wrong.any(axis=1)]
mended = model.repair(faulty)
n_mended = ((mended[sizes] > 0) & (mended[sizes] < 11)).all(axis=1).sum()
assert n_mended >= 21 and (mended.dtypes == stones.dtypes).all()

some = [48410, 2207, 11182, 11963]
shown = {
    "published": faulty.loc[some, ["carat", *sizes]],
    "repaired": mended.loc[some, sizes],
}
pd.concat(shown, axis=1).round(2)

# %% [markdown]
# Of the {eval}`len(faulty)` such rows, {eval}`int(n_mended)` now have possible sizes.
#
# ## A healthy row is left alone
#
# Any test for faults also accuses some healthy rows, and each of those loses your model's answer. So we
# bound their share by $\varepsilon = 1\%$. A row gets five scores, such as the log odds that it is noisy,
# or that a cell is broken. We set their limits together, on $n$ held-out rows. At a step $r = 0, 1, \dots$,
# the limit of score $j$ is its $(\lfloor r / c_j \rfloor + 1)$-th largest value, for a fixed weight $c_j$.
# We take the last step at which fewer than $k = \lfloor \varepsilon (n + 1) \rfloor$ of those rows reach
# any limit. A new row is *blamed* only if it exceeds one.
#
# ```{prf:proposition} Few healthy rows are blamed
# :label: prop-blame
#
# Let the scores be fixed beforehand, and let a new row be {term}`exchangeable` with the held-out ones. The
# probability that such a step exists and the new row is blamed is at most $\varepsilon$.
# ```
#
# ```{prf:proof}
# Give each of the $n + 1$ rows a rank $R$: the least, over $j$, of $c_j$ times the number of other rows
# whose score $j$ is at least its own. If the new row exceeds a limit of step $r$, its $R$ is at most $r$.
# Every held-out row with $R \le r$ reaches a limit, and fewer than $k$ do. So fewer than $k$ other rows
# have an $R$ as low as the new row's. That can be said of at most $k$ of the $n + 1$ rows, and by
# exchangeability each is equally likely to be one. The probability is at most $k / (n + 1) \le \varepsilon$.
# ```
#
# With only a few hundred rows there may be no such step. Each limit is then the largest score, which a new
# row exceeds with a probability of at most $1 / (n + 1)$. And to waste no rows, the package scores each
# fold by an encoder that has not seen it, and then refits on all. The proof does not cover that refit, so
# we measure it.

# %%
touched = np.mean(model.predict(new) != boosting.predict(new))
assert 0 < touched < 0.015

# %% [markdown]
# Of the new rows, {eval}`f"{touched:.1%}"` are touched. All others get boosting's own answer, to the last
# digit.
#
# ## A damaged row is drawn
#
# The answer to a damaged row should be an average over every clean row $z$ that could lie behind it. For
# boosting that integral has no formula, so we estimate it from $D = 16$ draws:
#
# $$
# \hat y(x) = \int f(z)\, p(z \mid x)\, dz \approx \frac{1}{D} \sum_{d=1}^{D} f(z_d).
# $$ (eq-draws)
#
# Statisticians know this as multiple imputation {cite:p}`rubin1987`. Only the missing and blamed cells
# are drawn: numbers from the row's Gaussian, and categories from their probabilities. Each number then
# stays within its column's range, and a discrete one moves to the nearest value that $f$ knows. A column that
# mostly holds one value, such as a word count, keeps it in most draws. All rows share the same random
# numbers, so no answer depends on the rest of its batch.
#
# We damage every new row in four ways, and measure $R^2$. The strongest rival *foresees* the faults: it
# has twice the trees, and trains on a copy of the rows with each of them.


# %%
def with_gaps(rows, share=0.3):
    return rows.mask(rng.random(rows.shape) < share)


def with_wrong(rows, values):
    """In each row, the weight, the length or the width takes its value from `values`."""
    columns = ["carat", "x", "y"]
    chosen = rng.integers(3, size=(len(rows), 1)) == np.arange(3)
    return rows.assign(**rows[columns].mask(chosen, values[columns].to_numpy()))


def damaged(rows):
    numbers = rows.select_dtypes("number")
    slips = 100.0 ** rng.choice([-1, 1], (len(rows), 1))
    return {
        "as published": rows,
        "30% missing": with_gaps(rows),
        "a slip by 100": with_wrong(rows, numbers * slips),
        "a zero": with_wrong(rows, numbers * 0),
        "another stone's": with_wrong(rows, numbers.sample(frac=1, random_state=0)),
    }


# %% tags=["hide-input"]
foreseeing = clone(boosting).set_params(max_iter=200, early_stopping=False)
foreseeing.fit(pd.concat(damaged(X).values()), np.tile(y, 5))
tests = damaged(new.iloc[:1500])
methods = {
    "boosting": boosting.predict,
    "repaired": lambda rows: boosting.predict(model.repair(rows)),
    "drawn": model.predict,
    "foreseeing": foreseeing.predict,
}
r2 = pd.DataFrame(
    {
        name: {kind: r2_score(truth[:1500], f(rows)) for kind, rows in tests.items()}
        for name, f in methods.items()
    }
)
foreseen = r2.drawn - r2.foreseeing
assert 0 < (r2.drawn - r2.boosting)["as published"] < 0.015
assert (r2.drawn - r2.boosting).drop("as published").min() > 0.1
assert abs(r2.drawn - r2.repaired).max() < 0.01
assert abs(foreseen.pop("another stone's")) < 0.02 and foreseen.min() > 0
style = r2.round(3).style.format(precision=3).set_table_attributes('class="dataframe"')
style.highlight_max(axis=1, props="font-weight: bold")

# %% [markdown]
# Bold marks the best of each row. Even the published rows gain, through the few that are touched. For a
# number, repairing the row does nearly all the work. We beat the
# foreseeing rival on gaps, slips and zeros without knowing of them. Where a value is another stone's,
# we are about level with it.
#
# For classes, {eq}`eq-draws` averages probabilities, and the draws matter more. Boosting cannot tell a
# guess from a measurement, so it is as sure of a repaired row as of a whole one. Log loss, the mean of
# $-\log p$ for the true class, shows this. Here we ask whether a stone costs over \$3,000.

# %%
classifier = rrl.ReliableClassifier(
    estimator=HistGradientBoostingClassifier(max_iter=40)
)
classifier.fit(X, y > 3000)
gappy, dear = tests["30% missing"], truth[:1500] > 3000
repaired = log_loss(dear, classifier.estimator_.predict_proba(classifier.repair(gappy)))
drawn = log_loss(dear, classifier.predict_proba(gappy))
assert drawn < 0.95 * repaired

# %% [markdown]
# With gaps, the log loss is {eval}`f"{repaired:.3f}"` on the repaired rows, and {eval}`f"{drawn:.3f}"` over
# the draws.
#
# ## An interval that follows the row
#
# We want an interval that holds the true price in a share $\alpha = 90\%$ of rows, which is its
# {term}`coverage`. The usual {term}`conformal <conformal prediction>` one is the prediction, plus or minus
# the error that nine in ten held-out rows stay within {cite:p}`lei2018`. But a stone of \$15,000 is
# missed by more than one of \$500, and a damaged row by more than a whole one. The law of total variance
# adds the two sources:
#
# $$
# \operatorname{Var}[y \mid x] = \underbrace{\mathbb{E}\big[\operatorname{Var}[y \mid z]\big]}_{\approx\, s(x)^2}
# + \underbrace{\operatorname{Var}\big[f(z)\big]}_{v(x)}.
# $$ (eq-total-variance)
#
# The *size* $s(x)$ comes from a second model, which learns the cross-validated errors. It is a power of
# the prediction, so that it grows beyond the training rows, times a few small trees that read the row.
# The variance $v(x)$ of the answers to the draws is 0 for a healthy row. Two numbers $a$ and $b$ give the
# errors' skew, and the interval is
#
# $$
# \Big[\, \tilde y - q \sqrt{a^2 s^2 + v},\ \ \tilde y + q \sqrt{b^2 s^2 + v} \,\Big].
# $$ (eq-interval)
#
# Your model has seen every row, so no row can tell how far it errs. Hence $\tilde y$ is the answer of its
# *twin*, a clone that is fitted without a fifth of the rows, as are $s$, $a$ and $b$. A spared row's
# *score* is the least $q$ that covers it, and $q$ is the $\lceil (n + 1)\, \alpha \rceil$-th smallest of
# the $n$ scores. A damaged row takes a larger $q$, if copies of those rows with 10%, 30% or 50% of their
# cells missing need one.
#
# Last, the interval is stretched to hold your model's own prediction. If a cell may as well be real as
# broken, it is stretched over both readings. It is then cut at a bound that no training row has crossed,
# such as 0.


# %% mystnb={"figure": {"caption": "A constant width is too wide for cheap stones and misses many dear ones. Ours follows the price. So does a constant width in the logarithm of the price, which suits this table.", "name": "fig-intervals"}, "image": {"alt": "Coverage and width against the predicted price, for three intervals. The constant width's coverage falls from 1 to about a half. The other two stay near 90% while their widths grow."}} tags=["hide-input"]
def margin(scores):
    return np.sort(scores)[int(np.ceil(0.9 * (len(scores) + 1))) - 1]


def split_conformal(target):
    twin = clone(boosting).fit(X[:2400], target[:2400])
    half = margin(abs(target[2400:] - twin.predict(X[2400:])))
    return twin.predict(new)[:, None] + [-half, half]


def judged(ends, truth):
    low, high = ends.T
    miss = np.maximum(low - truth, truth - high).clip(lower=0)
    width = high - low
    return pd.DataFrame(
        {"coverage": miss == 0, "width": width, "score": width + 20 * miss}
    )


ends = {
    "ReliableRegressor": model.predict_interval(new),
    "constant width": split_conformal(y),
    "log y": np.exp(split_conformal(np.log(y))),
}
prediction = pd.Series(boosting.predict(new), new.index)
tenth = prediction.groupby(pd.qcut(prediction, 10), observed=True).transform("median")
tenths = pd.concat(
    {name: judged(ends[name], truth).groupby(tenth).mean() for name in ends},
    names=["method", "predicted price"],
).reset_index()
figure, axes = plt.subplots(1, 2, figsize=(6.6, 3.4))
for ax, measure in zip(axes, ["coverage", "width"], strict=True):
    plots.lines(tenths, "predicted price", measure, by="method", ax=ax).set_xscale(
        "log"
    )
    ax.get_legend().remove()
axes[0].axhline(0.9, color="black", linestyle=":", linewidth=0.8)
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
plt.show()

worst = tenths.groupby("method").coverage.min()
score = tenths.groupby("method").score.mean()
below_zero = np.mean(ends["constant width"][:, 0] < 0)
assert worst["ReliableRegressor"] > 0.8 and worst["constant width"] < 0.6
assert ends["ReliableRegressor"].min() >= 0 and below_zero > 0.1
assert score["ReliableRegressor"] < 0.7 * score["constant width"]
assert abs(score["log y"] / score["ReliableRegressor"] - 1) < 0.05

# %% [markdown]
# The constant width starts below zero for {eval}`f"{below_zero:.0%}"` of the stones. The *interval score*
# is the width plus twenty times any miss, so lower is better. It is {eval}`f"{score['constant width']:,.0f}"`
# for the constant width, and {eval}`f"{score['ReliableRegressor']:,.0f}"` for ours. But these errors are nearly
# proportional to the price, so three lines that fit $\log y$ do as well, with {eval}`f"{score['log y']:,.0f}"`.
#
# ## What the interval guarantees
#
# ```{prf:proposition} Coverage
# :label: prop-interval
#
# Let the $N \ge 1000$ training rows and a new one be distinct, unweighted and independent draws from one
# population, with no rare level of a category, and let `ordered=False`. Write $\beta = 2 / (N + 1)$.
#
# 1. *Healthy rows.* If the rows have no gap that we must fill, the interval covers $y$ with a probability
#    of at least $\alpha - \delta - \beta$, where $\delta$ is the probability that the new row is
#    answered by draws.
# 2. *Gaps.* Let each cell of the new row be lost independently, at a rate of 10%, 30% or 50%, and let the
#    encoder be fixed beforehand. Given that the row is answered by draws, it is covered before the cut with
#    a probability of at least $\alpha$, if at least $\alpha / (1 - \alpha)$ copies were.
# ```
#
# ```{prf:proof}
# Fix the rows that the twin, $s$, $a$ and $b$ were fitted on. A row's score is then a fixed function of
# that row, so the scores of the $n$ spared rows and of the new one are exchangeable. As in
# {eq}`eq-conformal-rank`, the new score is at most $q$ with a probability of at least $\alpha$. Unless the
# row is drawn, {eq}`eq-interval` then covers $y$, and stretching cannot undo that. The cut matters only if
# $y$ is above or below all $N$ training values, which has a probability of at most $\beta$. The three ways
# to fail add up, which gives the first claim.
#
# For the second, take the copies that lost cells at the new row's rate, and were answered by draws. With
# a fixed encoder, they and the new row are independent draws from one distribution. So the same argument
# holds for their scores, and we use at least their $q$.
# ```
#
# By {prf:ref}`prop-blame`, $\delta$ is about 1%. The probabilities are over the training rows too,
# so we check them over several fits. Our encoder is not fixed beforehand, as it has seen the spared rows,
# and the check covers that as well.


# %% tags=["hide-input"]
def one_fit(seed):
    rows = stones.iloc[6000 + 2000 * seed :][:2000]
    price = prices[rows.index]
    quick = clone(boosting).set_params(max_iter=20, learning_rate=0.3)
    fitted = rrl.ReliableRegressor(quick).fit(rows[:1000], price[:1000], ordered=False)

    def measure(rng, missing):
        gappy = rows[1000:].mask(rng.random((1000, 9)) < missing)
        return dict(judged(fitted.predict_interval(gappy), price[1000:]).mean())

    return measure


fits = rrl.sweep(one_fit, {"missing": [0, 0.1, 0.3, 0.5]}, seeds=6, progress=False)
check = fits.groupby("missing").coverage.agg(["mean", "sem", "min"])
assert check["mean"].between(0.9 - 0.01 - 2 / 1001, 0.96).all()
check.columns = ["coverage", "standard error", "worst fit"]
check.rename(index="{:.0%} missing".format).rename_axis(None).round(3)

# %% [markdown]
# The proposition does **not** cover:
#
# - one kind of row, or one pattern of gaps, by itself;
# - wrong values, whether or not they are noticed;
# - under 1,000 rows, where we spare none, and use cross-validated errors;
# - rows that depend on each other. For those we hold out whole `groups`, or later rows if the order matters.
#
# Two published methods promise more for the first two. {cite:t}`zaffran2023` give the calibration rows the
# new row's gaps, and prove coverage for each pattern of gaps. {cite:t}`outlying2025` detect a new row's
# outlying cells, impute them, and treat the calibration rows likewise. They prove that at most twice the
# stated share is missed, under assumptions on the detector. Both need the calibration rows when they
# answer, and a stored model of ours holds no rows. If you keep some, you can apply their idea on top of
# our interval, as we do here.


# %% tags=["hide-input"]
def blanked(rows, columns):
    return rows.mask(np.tile(rows.columns.isin(columns), (len(rows), 1)))


rows, price, kept, kept_price = new[:1000], truth[:1000], new[2000:], truth[2000:]
patterns = {}
for name, columns, given in [
    ("no depth", ["z"], None),
    ("no colour or clarity", ["color", "clarity"], None),
    ("no weight or size", ["carat", *sizes], None),
    ("a weight of 0", ["carat"], rows.assign(carat=0.0)),
]:
    ours = model.predict_interval(blanked(rows, columns) if given is None else given)
    low, high = model.predict_interval(blanked(kept, columns)).T
    growth = margin(np.maximum(low - kept_price, kept_price - high) / (high - low))
    theirs = ours + growth * np.diff(ours) * [-1, 1]
    patterns[name] = {
        "ours": judged(ours, price).coverage.mean(),
        "calibrated on the pattern": judged(theirs, price).coverage.mean(),
    }
patterns = pd.DataFrame(patterns).T
least, most = patterns.ours.min(), patterns.ours.max()
assert 0.8 < least < 0.9 < most
assert patterns["calibrated on the pattern"].between(0.86, 0.94).all()
patterns.round(3)

# %% [markdown]
# Our coverage ranges from {eval}`f"{least:.2f}"` to {eval}`f"{most:.2f}"` over these patterns.
# Calibrating on the pattern brings each to the level, up to the chance of 1,000 rows.
#
# ## Where we lose
#
# All of this rests on columns that say something about one another. A stone's weight gives its size, but
# little else tells its clarity. We give each stone another's clarity.

# %%
swapped = new.assign(clarity=new.clarity.sample(frac=1, random_state=0).array)
noticed = np.mean(model.predict(swapped) != boosting.predict(swapped))
covers = judged(model.predict_interval(swapped), truth).coverage.mean()
assert noticed < 0.03 and covers < 0.7

# %% [markdown]
# Only {eval}`f"{noticed:.1%}"` of these rows are touched, and the intervals cover {eval}`f"{covers:.0%}"`.
# A wrong value that a real row could hold widens nothing.
#
# ## Using your own model
#
# | You have | What to do |
# |---|---|
# | A Pipeline that picks or encodes columns | Pass it as `estimator`. It gets your kind of frame, with its names and types, and the gaps that it was trained with. |
# | Several rows for each subject | Pass `fit(X, y, groups=subjects)`, so that errors are measured on unseen subjects. |
# | Rows in time order | Keep that order. If errors drift with it, they are measured on four later periods, and the worst sets $q$. `ordered_` tells, and `fit(ordered=)` decides. |
# | A model that must not be refitted | Wrap it in scikit-learn's `FrozenEstimator`, and fit on rows that it has not seen. |
# | A classifier that ours might improve | `blend=True` multiplies the two models' probabilities, each to a power that is chosen on held-out rows. Healthy rows then change too. |
# | A model to store | `rrl.save` stores a regressor with the default estimator. With your own, use `pickle`, and open only files that you trust. |
#
# ## Summary
#
# Yes, as long as the columns say something about one another.
#
# - About 99% of healthy rows get your model's own answer.
# - Averaging over draws carries the covariance into a damaged row's answer, and asks nothing of the model.
# - The interval follows each row's error and its damage, and is proved for healthy rows and random gaps.
#
# {doc}`benchmarks_models` repeats the comparison on other tables. The {doc}`next chapter <batches>` turns
# to faults that no single row can show.

# %% [markdown]
# ## Exercises
#
# **1.** Suppose that the model is linear, $f(z) = a^\top z + b$. Find $v(x)$ without drawing anything. Is it
# true? Check it on the six numbers, against the real error that gaps cause in the answer.

# %% tags=["solution"]
numbers, whole = X.select_dtypes("number"), new.select_dtypes("number")
linear = rrl.ReliableRegressor(LinearRegression()).fit(numbers, y)
healthy = whole[linear.diagnose(whole).condition == "clean"]
gappy = with_gaps(healthy)
z = linear.encode(gappy)
a = linear.estimator_.coef_ * gappy.isna().to_numpy()  # only gaps are drawn
stated = np.einsum("ni,nij,nj->n", a, z.covariance(), a).mean()
real = np.mean(np.vecdot(a, z.mean - healthy.to_numpy()) ** 2)
assert 0.5 < stated / real < 2

# %% [markdown] tags=["solution"]
# It is $v(x) = a^\top \Sigma(x)\, a$, taken over the missing cells. On average it is
# {eval}`f"{stated / real:.2f}"` times the real squared error.

# %% [markdown]
# **2.** Why does the interval need a twin? Take $q$ from the errors of your own model on its training rows,
# and measure the coverage.

# %% tags=["solution"]
half = margin(abs(y - boosting.predict(X)))
naive = np.mean(abs(truth - boosting.predict(new)) <= half)
assert naive < 0.89

# %% [markdown] tags=["solution"]
# It is {eval}`f"{naive:.1%}"`. The model has fitted some of those rows' noise, so their scores are not
# exchangeable with a new row's. A model that memorises its rows would give a width of 0.
