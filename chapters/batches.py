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
# # Faults that a batch shares
#
# {nb-download}`Download this chapter as a notebook <batches.ipynb>`
#
# **A column changes its unit overnight, and every row still looks normal. Can we tell, and can we undo
# it without harming healthy data?**
#
# This chapter needs no covariance for each row. In {doc}`gaps`, a sensor broke in one row, and that row's
# Gaussian showed it. Real feeds more often break in many rows at once: a unit changes, a default fills
# in, a level is renamed, or a join goes wrong. Such faults show in a whole *batch*, such as one day's
# rows. The rows' Gaussians return at the end, to answer for the cells that a repair must leave empty.
#
# ## One row cannot show it
#
# We generate parcels with six measurements, which follow a parcel's size and its shape. A parcel is
# "bulky" if it is long, give or take the judgement of whoever sorted it.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

import rrl
from rrl import plots

plots.use_style()
pd.set_option("display.max_colwidth", None)
rng = np.random.default_rng(0)
names = ["length", "width", "height", "weight", "price", "tape"]


def parcels(n):
    size_and_shape = rng.normal(size=(n, 2))
    effects = np.array([[6, 4, 3, 5, 4, 3], [2, -3, -2, 0, 2, 1]])
    X = rng.normal(
        size_and_shape @ effects + [50, 35, 25, 40, 30, 20], [5, 2, 2, 2, 2, 2]
    )
    y = np.where(rng.normal(X[:, 0], 3) > 50, "bulky", "regular")
    return pd.DataFrame(X, columns=names), y


X, y = parcels(1000)
X_new, y_new = parcels(500)
model = rrl.ReliableClassifier().fit(X, y)

# %% [markdown]
# Today the ruler has slipped, and every length is 8 cm too great. That is about one standard deviation.

# %%
slipped = X_new.assign(length=X_new.length + 8)
healthy_accuracy = model.score(X_new, y_new)
slipped_accuracy = model.score(slipped, y_new)
noticed = np.mean(model.diagnose(slipped).condition != "clean")
assert slipped_accuracy < healthy_accuracy - 0.12
assert noticed < 0.15

# %% [markdown]
# Accuracy falls from {eval}`f"{healthy_accuracy:.0%}"` to {eval}`f"{slipped_accuracy:.0%}"`, yet
# `diagnose` finds something wrong with only {eval}`f"{noticed:.0%}"` of the rows. It is right to be quiet,
# since each row could be a healthy parcel that is rather long.
#
# ## A hundred rows can
#
# The fault is one more {term}`condition`, which all the rows share. The column shows $x = a z + b$, where
# $z$ is its clean value. To test for it, we predict the length from the rest of the row, and call that
# prediction $t$. In healthy rows, $x$ is Gaussian around $t$, with some variance $\sigma^2$. The
# *log-likelihood ratio* says how much more probable a batch of $n$ rows is with the fault than without:
#
# $$
# \Lambda = \sum_{i=1}^{n} \log
# \frac{\mathcal N(x_i;\ a t_i + b,\ a^2 \sigma^2)}{\mathcal N(x_i;\ t_i,\ \sigma^2)}.
# $$ (eq-batch-ratio)
#
# We call each row's term its *evidence*, and compute it for $a = 1$ and $b = 8$.

# %%
regression = LinearRegression().fit(X[names[1:]], X.length)


def predicted_length(rows):
    return regression.predict(rows[names[1:]])


sigma = np.std(X.length - predicted_length(X))


def evidence(rows):
    t = predicted_length(rows)
    return norm.logpdf(rows.length, t + 8, sigma) - norm.logpdf(rows.length, t, sigma)


# %% mystnb={"figure": {"caption": "Single rows of the two batches overlap widely. Their sums part within a few dozen rows. Each line is another 100 rows.", "name": "fig-batch-evidence"}, "image": {"alt": "Left: two overlapping histograms of the evidence in one row. Right: running sums, which rise steadily for the slipped ruler and fall steadily for healthy rows."}} tags=["hide-input"]
fig, (left, right) = plt.subplots(1, 2, figsize=(6.6, 3.2))
for name, rows, color in (("healthy", X_new, "C0"), ("slipped ruler", slipped, "C1")):
    left.hist(
        evidence(rows), np.linspace(-6, 6, 25), color=color, alpha=0.6, label=name
    )
    sums = evidence(rows).reshape(5, 100).cumsum(axis=1)
    right.plot(np.arange(1, 101), sums.T, color=color, lw=1)
    assert (sums[:, -1] * (1 if rows is slipped else -1) > 50).all()
left.set(xlabel="evidence in one row", ylabel="rows")
right.set(xlabel="rows seen", ylabel="summed evidence Λ")
fig.legend(loc="outside lower center", ncols=2)
plt.show()

misleading = np.mean(evidence(slipped) < 0)
assert 0.15 < misleading < 0.3

# %% [markdown]
# Of the faulty rows, {eval}`f"{misleading:.0%}"` point the wrong way. But the evidence adds up in
# proportion to $n$, while its noise grows only as $\sqrt n$.
#
# ## Other customers are not a fault
#
# There is a catch. Suppose that today's customer sends only long parcels. This is *selection*: nothing
# is wrong with any row, and to "repair" the lengths would corrupt them.

# %%
long_ones = X_new[X_new.length > X_new.length.quantile(0.75)]
assert evidence(long_ones).sum() > 5

# %% [markdown]
# The ratio is fooled. It gives this healthy batch
# $\Lambda$ = {eval}`f"{evidence(long_ones).sum():.0f}"` in favour of the fault. The way out is to turn the
# regression around, and ask what the *rest* of a row looks like, given its length. Choosing rows by their
# length cannot change that: a parcel of 60 cm is as heavy as such parcels always were. After an offset,
# a parcel that reads 60 cm is only as heavy as one of 52 cm.

# %%
reverse = LinearRegression().fit(X[["length"]], predicted_length(X))


def mean_residual(rows):
    return np.mean(predicted_length(rows) - reverse.predict(rows[["length"]]))


assert abs(mean_residual(long_ones)) < 1
assert mean_residual(slipped) < -3.5

# %% mystnb={"figure": {"caption": "Both batches are longer than usual. The selected rows stay on the line of the training rows, and the offset rows fall below it.", "name": "fig-selection-or-offset"}, "image": {"alt": "Two scatter plots of the prediction from the other columns against the length. The long parcels are the right end of the training cloud. The slipped batch is the whole cloud, moved to the right."}} tags=["hide-input"]
fig, axes = plt.subplots(1, 2, figsize=(6.6, 3.3), sharex=True, sharey=True)
ends = pd.DataFrame({"length": [25, 85]})
panels = (("only long parcels", long_ones, "C0"), ("slipped ruler", slipped, "C1"))
for ax, (name, rows, color) in zip(axes, panels, strict=True):
    ax.scatter(X.length, predicted_length(X), s=5, color="0.8", label="training")
    ax.scatter(rows.length, predicted_length(rows), s=5, color=color, label="batch")
    ax.plot(ends, reverse.predict(ends), color="k", lw=1)
    ax.set(title=name, xlabel="length x (cm)")
    ax.legend(loc="upper left", markerscale=2)
axes[0].set_ylabel("prediction t (cm)")
plt.show()

# %% [markdown]
# On average the long parcels miss the line by {eval}`f"{abs(mean_residual(long_ones)):.1f}"` cm, and the
# slipped ones by {eval}`f"{abs(mean_residual(slipped)):.1f}"` cm. So a fault must explain a batch
# better than a selection does.
#
# ## One model for every fault
#
# Real columns are skewed, or are categories. So we replace each number by the Gaussian quantile of its
# rank, and each category by indicators, and keep one covariance of those: a *Gaussian copula*. With each
# column's quantiles, it gives the healthy probability $p_0(x \mid \text{rest})$ of a cell. The model stores
# these summaries, and no row.
#
# A fault $f$ turns clean values into others, so it implies its own $p_f(x \mid \text{rest})$. It strikes
# a share $\pi$ of the rows. A selection only changes how common each value is, from $p_0(x)$ to the batch's
# $q(x)$. Against a healthy batch, the two gain
#
# $$
# \Lambda_f = \max_\pi \sum_i \log \left(1 - \pi + \pi \,
# \frac{p_f(x_i \mid \text{rest}_i)}{p_0(x_i \mid \text{rest}_i)}\right)
# $$ (eq-batch-fault)
#
# and
#
# $$
# \Lambda_\text{selection} = \sum_i \log \min\left(\frac{q(x_i)}{p_0(x_i)},\ 20\right).
# $$ (eq-batch-selection)
#
# The cap says that nobody selects under a twentieth of the population by a number, so values that were
# never seen count for the fault. {py:meth}`~rrl.ReliableClassifier.check_batch` sets aside the fewest
# columns that leave the rest looking healthy, and judges each by that rest. It names a fault that clearly
# beats a selection and a new mix of classes, and whose repair leaves little unexplained.

# %%
check = model.check_batch(slipped)
repaired_accuracy = model.score(check.repaired, y_new)
assert repaired_accuracy > healthy_accuracy - 0.02
check.faults[0].note

# %% [markdown]
# On the repaired rows, accuracy is back at {eval}`f"{repaired_accuracy:.0%}"`. Here are other faults, and
# the healthy batch of long parcels. A value that cannot be recovered is marked as missing, and the model
# answers from the rest of the row.

# %%
third = X_new.index % 3 == 0
batches = {
    "inches to cm": X_new.assign(length=2.54 * X_new.length),
    "some in mm": X_new.assign(length=X_new.length.mask(third, 10 * X_new.length)),
    "a default": X_new.assign(length=X_new.length.mask(third, 0)),
    "swapped": X_new.assign(length=X_new.weight, weight=X_new.length),
    "shuffled": X_new.assign(length=rng.permutation(X_new.length)),
    "long parcels": long_ones,
}
checks = {name: model.check_batch(rows) for name, rows in batches.items()}

# %% tags=["hide-input"]
labels = pd.Series(y_new)
table = pd.DataFrame(
    {
        "what it says": check.faults[0].note if check.faults else "No fault.",
        "accuracy": model.score(batches[name], labels[check.repaired.index]),
        "repaired": model.score(check.repaired, labels[check.repaired.index]),
    }
    for name, check in checks.items()
).set_axis(list(checks))
kinds = [[fault.kind for fault in check.faults] for check in checks.values()]
assert sum(kinds, []) == ["rescaled"] * 2 + ["filled"] + ["swapped"] * 2 + ["unrelated"]
assert not kinds[-1] and (table.repaired >= table.accuracy).all()
table.replace("`", "", regex=True).round(2)

# %% [markdown]
# A category is judged in the same way. A new level that takes the place of an old one, in the same kind
# of rows, is a rename. A new level that takes its rows from all the others is only new.

# %%
service = np.where(X.weight > 42, "freight", "post")
with_service = rrl.ReliableClassifier().fit(X.assign(service=service), y)
renamed = X_new.assign(service=np.where(X_new.weight > 42, "cargo", "post"))
check = with_service.check_batch(renamed)
assert set(check.repaired.service) == {"freight", "post"}
check.faults[0].note

# %% [markdown]
# ## On a real table
#
# The obvious rival takes three lines. It finds each column whose mean or spread has moved, and
# standardises it back.


# %%
def standardised(rows, train):
    shift = np.abs(rows.mean(0) - train.mean(0)) / train.std(0)
    moved = (shift > 0.5) | (np.abs(np.log2(rows.std(0) / train.std(0))) > 1)
    return np.where(
        moved, (rows - rows.mean(0)) / rows.std(0) * train.std(0) + train.mean(0), rows
    )


# %% [markdown]
# We try both on scikit-learn's breast cancer table. Its 30 columns repeat each other so much that one
# faulty column matters little, so we keep seven different measurements. In two batches the column that a
# forest finds most important is multiplied, or raised by one deviation. The other two are healthy.

# %% mystnb={"figure": {"caption": "Both methods undo the faults. Standardising also rewrites healthy selections, and ruins them. Bars show the mean and the standard deviation over five splits.", "name": "fig-batch-repair"}, "image": {"alt": "Accuracy for four batches, as they are, after check_batch, and after standardising. On the two healthy batches the bar for standardising is far shorter than the others."}} tags=["hide-input"]
cells, diagnoses = load_breast_cancer(return_X_y=True)
cells = cells[:, [0, 1, 4, 5, 6, 8, 9]]
records = []
for seed in range(5):
    train, test, y_train, y_test = train_test_split(
        cells, diagnoses, test_size=0.4, stratify=diagnoses, random_state=seed
    )
    fitted = rrl.ReliableClassifier().fit(train, y_train)
    forest = ExtraTreesClassifier(30, random_state=seed).fit(train, y_train)
    top = np.arange(7) == forest.feature_importances_.argmax()
    largest = test[:, top.argmax()] > np.quantile(test[:, top], 0.6)
    cases = {
        "times 2.54": (np.where(top, 2.54 * test, test), y_test),
        "raised": (test + top * train.std(axis=0), y_test),
        "largest 40%": (test[largest], y_test[largest]),
        "only benign": (test[y_test == 1], y_test[y_test == 1]),
    }
    for case, (rows, truth) in cases.items():
        methods = {
            "check_batch": fitted.check_batch(rows).repaired,
            "as it is": rows,
            "standardised": standardised(rows, train),
        }
        for method, mended in methods.items():
            accuracy = fitted.score(mended, truth)
            records.append({"batch": case, "method": method, "accuracy": accuracy})
records = pd.DataFrame(records)
fig, ax = plt.subplots(figsize=(6.6, 3.4))
plots.bars(records, "accuracy", "batch", by="method", ax=ax)
ax.set_xlim(0, 1)
ax.get_legend().remove()
fig.legend(loc="outside lower center", ncols=3)
plt.show()

means = records.pivot_table("accuracy", "batch", "method", sort=False)
faulty, healthy = means[:2].mean(), means[2:].mean()
assert abs(faulty.check_batch - faulty.standardised) < 0.015
assert faulty.check_batch > faulty["as it is"] + 0.04
assert healthy.check_batch > healthy["as it is"] - 0.005
assert healthy.standardised < healthy["as it is"] - 0.1

# %% [markdown]
# Under the faults, both raise accuracy from {eval}`f"{faulty['as it is']:.1%}"` to about
# {eval}`f"{faulty.check_batch:.1%}"`. On
# the healthy batches, standardising cuts accuracy from {eval}`f"{healthy['as it is']:.0%}"` to
# {eval}`f"{healthy.standardised:.0%}"`, while the check keeps {eval}`f"{healthy.check_batch:.0%}"`.
# {doc}`benchmarks_batches` repeats this on ten more tables.
#
# ## What cannot be told apart
#
# The check judges a column by the rest of the row. When the rest cannot tell a fault from a healthy
# change, the check changes nothing, and says so in its `notes`. First, a column may be related to no
# other. Then an offset looks exactly like customers with larger values.

# %%
unrelated = pd.DataFrame(rng.normal(size=(1500, 3)), columns=["a", "b", "c"])
old, new = unrelated[:1000], unrelated[1000:]
blind = (
    rrl.ReliableClassifier().fit(old, old.a > 0).check_batch(new.assign(a=new.a + 1))
)
assert not blind.faults and blind.notes[0].startswith("`a` has changed")
blind.notes

# %% [markdown]
# A shuffle of such a column leaves no trace at all. Second, two columns may be related only to each
# other. If one is shuffled, the batch shows that something is wrong, but not which of the two it is, so
# the note names both.

# %%
pair = rrl.ReliableClassifier().fit(X[["length", "weight"]], y)
blind = pair.check_batch(batches["shuffled"][["length", "weight"]])
assert (
    not blind.faults and "`length`" in blind.notes[0] and "`weight`" in blind.notes[0]
)
blind.notes

# %% [markdown]
# Third, the cause may lie before the columns. We embed the digits along 30 principal axes, and then blur
# the images. Every coordinate of the embedding moves, and none is to blame. Such a shift has to be
# taught, as in {doc}`shifts`.

# %%
pixels, digits = load_digits(return_X_y=True)
old, new, y_old, _ = train_test_split(pixels, digits, test_size=500, random_state=0)
embed = PCA(30, random_state=0).fit(old).transform
blurred = ndimage.gaussian_filter(new.reshape(-1, 8, 8), (0, 1, 1)).reshape(-1, 64)
blind = rrl.ReliableClassifier().fit(embed(old), y_old).check_batch(embed(blurred))
assert not blind.faults and blind.notes[0].startswith("Many columns")
blind.notes

# %% [markdown]
# The opposite mistake is possible too. If one column really drifts while its neighbours stay, it looks
# just like a rescaled column, and is repaired. To ask only what has changed lately, pass recent healthy rows as
# `reference=`. The monitor of the {doc}`next chapter <monitoring>` does that for you.
#
# ## How accurate is this batch?
#
# {doc}`shifts` estimated a batch's accuracy by the model's mean {term}`confidence`. Under a shared fault
# that fails, because the model is confidently wrong. The repair mends the estimate too. If $\hat y_i$ is
# the answer that was given to row $i$, and $\tilde x_i$ is that row repaired, the estimate is
#
# $$
# \bar p = \frac1n \sum_{i=1}^{n} p(\hat y_i \mid \tilde x_i).
# $$ (eq-batch-accuracy)

# %%
inches = batches["inches to cm"]
estimate = model.estimate_accuracy(inches)
accuracy = model.score(inches, y_new)
confidence = model.predict_proba(inches).max(axis=1).mean()
assert estimate.low < accuracy < estimate.high < estimate.low + 0.2

# %% [markdown]
# With lengths in the wrong unit, the true accuracy is {eval}`f"{accuracy:.0%}"`, and the mean confidence
# {eval}`f"{confidence:.0%}"`. The estimate is {eval}`f"{estimate.accuracy:.0%}"`, in an interval
# from {eval}`f"{estimate.low:.0%}"` to {eval}`f"{estimate.high:.0%}"`.
#
# An offset is another matter. Perhaps the ruler has slipped, or perhaps parcels have really grown longer,
# and more of them are bulky. The rows are the same in both worlds, so the interval spans both.

# %%
either = model.estimate_accuracy(slipped)
y_longer = np.where(rng.normal(slipped.length, 3) > 50, "bulky", "regular")
real_accuracy = model.score(slipped, y_longer)
assert either.low < slipped_accuracy < real_accuracy - 0.1 < real_accuracy < either.high

# %% [markdown]
# The accuracy is {eval}`f"{slipped_accuracy:.0%}"` if the ruler has slipped, and
# {eval}`f"{real_accuracy:.0%}"` if it has not. The interval runs from {eval}`f"{either.low:.0%}"` to
# {eval}`f"{either.high:.0%}"`. Nothing in the formula needs the answers to be ours, so it can judge any
# other model.

# %%
answers = ExtraTreesClassifier(50, random_state=0).fit(X, y).predict(slipped)
theirs = model.estimate_accuracy(slipped, predicted=answers)
forest_accuracy = np.mean(answers == y_new)
assert theirs.low < forest_accuracy < theirs.high

# %% [markdown]
# The forest is right on {eval}`f"{forest_accuracy:.0%}"` of these rows, and the interval runs from
# {eval}`f"{theirs.low:.0%}"` to {eval}`f"{theirs.high:.0%}"`.
#
# :::{admonition} How the interval is built
# :class: dropdown
#
# Each reading of the batch gets an interval, and we report their union. One undoes every fault. One
# undoes only those that no drift could give, such as a new unit. One undoes the doubtful changes too.
#
# Within a reading, $\bar p$ is corrected for the batch's mix of classes {cite:p}`saerens2002`, as far as
# that mix explains the shift in the columns' means. Let $u$ be the share of rows, beyond the usual, that
# no {term}`condition` explains. Noise leaves means where they were, so it explains no batch whose means
# have moved. Those rows may be all right or all wrong, which gives
#
# $$
# (1 - u) \, \bar p - \delta \quad \text{to} \quad (1 - u) \, \bar p + u + \delta .
# $$
#
# The margin $\delta$ covers the luck of the batch and of the calibration rows, and is wider after a repair.
# In a batch of under 20 rows, which is too small to check, $u$ is at least $1 - n / 20$. The upper end is higher for another model's answers, as that
# model may know what ours does not.
#
# The interval is no guarantee. It assumes that the model is {term}`calibrated` on the repaired rows.
# :::
#
# ## Summary
#
# - One row cannot show a fault that keeps its values plausible. A batch can, because the evidence adds up.
# - A selection of rows leaves the rest of each row as it was, given the column, and a fault does not.
#   `check_batch` repairs only when the batch shows that difference, and otherwise leaves a note.
# - The probabilities of the repaired rows estimate the accuracy of any model's answers on the faulty ones.

# %% [markdown]
# ## Exercises
#
# **1.** How many rows from the slipped ruler does it take for $\Lambda$ to be positive in 99 batches out
# of 100? Work it out from the mean and the standard deviation of one row's evidence.

# %% tags=["solution"]
terms = evidence(slipped)
needed = int(np.ceil((norm.ppf(0.99) * terms.std() / terms.mean()) ** 2))
positive = np.mean(rng.choice(terms, (5000, needed)).sum(axis=1) > 0)
assert needed < 20 and positive > 0.98

# %% [markdown] tags=["solution"]
# The mean of the sum grows as $n$ and its standard deviation as $\sqrt n$, and the first must be
# {eval}`f"{norm.ppf(0.99):.2f}"` times the second. That takes {eval}`needed` rows, and
# {eval}`f"{positive:.1%}"` of random batches of that size have a positive sum. `check_batch` needs more,
# because it is told neither the column nor the offset, and must also rule out a selection.

# %% [markdown]
# **2.** Suppose that the ruler slips at noon, so that only the second half of the day's rows is wrong.
# Can the check mend the day? What if you check the two halves apart?

# %% tags=["solution"]
morning = X_new[:250]
afternoon = slipped[250:]
day = pd.concat([morning, afternoon])
halves = pd.concat(model.check_batch(half).repaired for half in (morning, afternoon))
error, error_together, error_apart = (
    (rows.length - X_new.length).abs().mean()
    for rows in (day, model.check_batch(day).repaired, halves)
)
assert 2 * error_apart < error_together <= error

# %% [markdown] tags=["solution"]
# Hardly. A length is off by {eval}`f"{error:.1f}"` cm on average, and by {eval}`f"{error_together:.1f}"` cm
# after a check of the whole day. Good and bad lengths overlap, and the repair changes only values that
# are very likely wrong. Checked apart, they are off by {eval}`f"{error_apart:.1f}"` cm. So if your rows
# come from several sources, check each source by itself.
