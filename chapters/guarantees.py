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
# # Guarantees
#
# {nb-download}`Download this chapter as a notebook <guarantees.ipynb>`
#
# **What can we promise about new rows, even if the model is wrong about the world?**
#
# Only the regions below use the paper's Gaussian, whose covariance gives them their shape. The sets and
# the gate need none.
#
# A model's confidence is only as good as its assumptions. Here we set aside some labelled *calibration*
# rows, on which the model never trains, and use them to make three promises that need no faith in the
# model. Each is made by an object that wraps any fitted scikit-learn classifier or encoder. A *gate* is
# a rule that either accepts the model's answer for a row or refuses to answer.
#
# | Class | Promise |
# |---|---|
# | `PredictionSets` | The set holds the true label, at a chosen rate |
# | `ConfidenceRegions` | The region holds the reference representation, at a chosen rate |
# | `SelectiveClassifier`, the *gate* | The error on accepted rows is at most a chosen {term}`risk`, with a chosen confidence |
#
# All three assume that new rows are like the calibration rows. For sets and regions the rows must be
# {term}`exchangeable`: if we shuffled a new row in among the calibration rows, nothing could tell us
# which one it was. That holds when all are drawn from one population, and fails when the new rows are
# noisier, or come from a sensor that has drifted. The gate needs a little more, that the rows are also
# independent.

# %%
import math
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import rrl
from rrl import plots, shifts

plots.use_style()

# %% [markdown]
# We fit two models on 3,000 rows of the synthetic world. Logistic regression keeps its defaults, since
# the point is that the promises hold for any model. Another 8,000 rows are the whole population, both
# clean and under noise of size $\tau$. We draw calibration rows from it at random, and can then measure
# exactly what each promise is worth.

# %%
rng = np.random.default_rng(1)
world = rrl.datasets.make_world(11_000, random_state=0)
X_train, X = np.split(world.X, [3000])
y_train, y = np.split(world.y, [3000])
noisy = {tau: shifts.gaussian_noise(X, tau, rng) for tau in (0, 1, 2)}
models = {
    "logistic regression": LogisticRegression().fit(X_train, y_train),
    "ReliableClassifier": rrl.ReliableClassifier().fit(X_train, y_train),
}
model = models["ReliableClassifier"]
everyone = np.arange(len(y))

# %% [markdown]
# ## Sets of labels
#
# A *prediction set* lists every label whose probability reaches some cut. We want it to hold the true
# label in a share $\alpha$ of rows. To find the cut, split {term}`conformal prediction`
# {cite:p}`angelopoulos2021` sorts the $n$ calibration rows by the probability that their true label
# got, from the highest down. Because the rows are exchangeable, a new row is equally likely to land in
# any of the $n + 1$ places in that order. So if we cut at rank
#
# $$
# q = \lceil (n + 1)\, \alpha \rceil,
# $$ (eq-conformal-rank)
#
# its true label makes the cut with probability at least $q / (n + 1) \ge \alpha$. Rounding down could
# fall short of the promise. Here $\alpha = 0.9$ and $\tau = 2$.

# %%
proba = model.predict_proba(noisy[2])
rows = rng.choice(everyone, 500)
rank = math.ceil((500 + 1) * 0.9)
cut = np.sort(proba[rows, y[rows]])[::-1][rank - 1]
held = proba >= cut

print(f"coverage {held[everyone, y].mean():.3f}, mean size {held.sum(1).mean():.2f}")

# %% [markdown]
# `PredictionSets` finds the same cut.

# %%
sets = rrl.PredictionSets(model, coverage=0.9).calibrate(noisy[2][rows], y[rows])
assert np.isclose(sets.threshold_, cut)

# %% [markdown]
# *Coverage* is the share of rows whose set holds the true label. The promise is about its average over
# calibration sets, so we repeat that for thirty of them. We also break
# the assumption, by calibrating on clean rows and testing on noisy ones.


# %% tags=["hide-input"]
class Cached:
    """A model's answers, computed once. Its input is pairs (τ, row number)."""

    def __init__(self, model):
        self.classes_ = model.classes_
        self.table = np.array([model.predict_proba(rows) for rows in noisy.values()])

    def predict_proba(self, pairs):
        return self.table[pairs[:, 0], pairs[:, 1]]


def at(tau, rows=everyone):
    return np.column_stack([np.full(len(rows), tau), rows])


def quietly(guarantee, *arguments, **options):
    """Calibrate without the warnings, such as that nothing was certified."""
    with warnings.catch_warnings(action="ignore"):
        return guarantee.calibrate(*arguments, **options)


cached = {name: Cached(model) for name, model in models.items()}


# %% mystnb={"figure": {"caption": "Coverage at τ = 2 matches the promise (dotted) for either model, if the calibration rows were as noisy. If they were clean, neither keeps it. Thirty calibration sets of 500 rows, ± 1 standard deviation.", "name": "fig-sets"}, "image": {"alt": "Measured against promised coverage. In the left panel both lines lie on the diagonal, and in the right panel far below it."}} tags=["hide-input"]
def sets_trial(seed):
    def measure(rng, tau, promised):
        rows = rng.choice(everyone, 500)
        for name, given in cached.items():
            sets = quietly(rrl.PredictionSets(given, promised), at(tau, rows), y[rows])
            held = given.table[2] >= sets.threshold_
            empty, measured = ~held.any(axis=1), held[everyone, y].mean()
            yield {"model": name, "measured": measured, "empty": empty.mean()}

    return measure


grid = {"tau": [2, 0], "promised": [0.7, 0.8, 0.9, 0.95, 0.99]}
table = rrl.sweep(sets_trial, grid, seeds=30)
fig, axes = plt.subplots(1, 2, figsize=(6.6, 3.2), sharey=True)
for ax, (tau, part) in zip(axes, table.groupby("tau", sort=False), strict=True):
    plots.lines(part, "promised", "measured", by="model", ax=ax)
    ax.plot([0.7, 1], [0.7, 1], "k:", lw=0.8)
    ax.set(title=f"Calibrated at τ = {tau}", xlabel="promised coverage")
    ax.set(ylabel="measured coverage")
    ax.get_legend().set_visible(tau == 2)
    ax.label_outer()
plt.show()

table["gap"] = table.measured - table.promised
means = table.groupby(["tau", "promised", "model"]).mean()
ours, rival = (means.loc[0, 0.9, name] for name in reversed(models))
assert means.gap[2].abs().max() < 0.015 and (means.gap[0] < -0.1).all()
assert ours.measured < rival.measured and ours["empty"] > 0.9 * (1 - ours.measured)

# %% [markdown]
# When the calibration rows are as noisy as the new ones, mean coverage is within
# {eval}`f"{math.ceil(1000 * means.gap[2].abs().max()) / 1000}"` of the promise. When they are clean it falls far short, and
# our model is the further off. Calibrated on clean rows, its 90% sets cover
# {eval}`f"{ours.measured:.0%}"` of the noisy rows, and those of logistic regression
# {eval}`f"{rival.measured:.0%}"`. Clean rows are so easy that the cut lands near 1. Our model lowers
# its confidence under noise, so {eval}`f"{ours['empty']:.0%}"` of its sets are empty, while logistic
# regression stays confident enough to pass the cut more often. A calibrated model does not excuse us
# from calibrating the sets on the right rows.
#
# ## Regions around a representation
#
# The same ranking turns a covariance into a region, with the {term}`Mahalanobis distance` as the score.
# Real data has no $z^*$, so the reference is the clean row's encoding, and the calibration rows are
# perturbed copies. We calibrate 90% regions on digits with *mixed* noise, in which each row has its own
# $\tau$ between 0 and 2. The encoders are the paper's, with its one global covariance, and the two of
# {doc}`per_row`. We then measure their coverage at one level of noise at a time.

# %% tags=["hide-input"]
digits = rrl.datasets.load_split("digits", 0, repeat_to=0)
encoders = {
    "global": rrl.RidgeEncoder("global").fit(digits.X_train),
    "per-row": rrl.RidgeEncoder("per_row").fit(digits.X_train),
    "ReliableClassifier": rrl.ReliableClassifier().fit(digits.X_train, digits.y_train),
}
clean = {name: encoder.encode(digits.X_test).mean for name, encoder in encoders.items()}


def regions_trial(seed):
    rng = np.random.default_rng(seed)
    old, new = np.array_split(rng.permutation(len(digits.X_test)), 2)
    mixed = shifts.mixed_noise(digits.X_test, 2, rng)
    regions = {
        name: rrl.ConfidenceRegions(encoder).calibrate(mixed[old], clean[name][old])
        for name, encoder in encoders.items()
    }

    def measure(rng, τ):
        moved = mixed if τ == "mixed" else shifts.gaussian_noise(digits.X_test, τ, rng)
        for name, region in regions.items():
            inside = region.contains(moved[new], clean[name][new])
            yield {"encoder": name, "coverage": inside.mean()}

    return measure


table = rrl.sweep(regions_trial, {"τ": ["mixed", 0.1, 0.5, 1, 2]}, seeds=6)
coverage = table.pivot_table("coverage", "encoder", "τ", sort=False)
ours = coverage.loc["ReliableClassifier"].drop("mixed").min()
faint = coverage.loc["per-row", 0.1]
assert (coverage["mixed"] - 0.9).abs().max() < 0.03
assert coverage.loc["global", 2] < 0.6 and faint < 0.5 and ours > 0.8
coverage.round(2)

# %% [markdown]
# All three keep the promise, which is about the mix. But the global covariance does so by covering
# every row with little noise, and only {eval}`f"{coverage.loc['global', 2]:.0%}"` of those at
# $\tau = 2$. The per-row ridge encoder fails at the other end, where noise is too faint to see, and
# covers {eval}`f"{faint:.0%}"` at $\tau = 0.1$. Our classifier covers at least {eval}`f"{math.floor(100 * ours)}%"` at
# every level. Coverage at one level is measured, and not guaranteed.
#
# ## A gate with a certified risk
#
# Often we want one answer or none {cite:p}`geifman2017`. A gate accepts a row if its top probability
# is at least a threshold $t$. We want the error $R(t)$ among accepted rows to be at most a risk $r$. If
# $t$ accepts $n_t$ calibration rows and $e_t$ of them are wrong, then
#
# $$
# p(t) = P\big(\operatorname{Binomial}(n_t,\, r) \le e_t\big)
# $$ (eq-binomial)
#
# is an exact p-value against the claim that $R(t) > r$. If that claim were true, the chance of seeing
# this few errors would be at most $p(t)$.
#
# A threshold that has passed such a test is *certified*. We allow a chance $\delta$ that this
# certificate is false, here 10%, and pass a threshold if $p(t) \le \delta$. But if we tried every
# threshold and kept the best, one would pass by luck. A *fixed-sequence test* avoids that
# {cite:p}`angelopoulos2021ltt`. It tries the thresholds in order, from strict to loose, and stops at
# the first failure. To end on a threshold that is too risky, it has to pass the first such threshold,
# so only that one test can mislead us. The strictest thresholds accept too few rows to pass, so our
# sequence starts at the one that accepts 200 rows.

# %%
rows = rng.choice(everyone, 1500)
confidence = proba.max(axis=1)
wrong = proba.argmax(axis=1) != y

order = rows[np.argsort(-confidence[rows])]
p = stats.binom.cdf(wrong[order].cumsum(), np.arange(1, 1501), 0.05)
first_failure = 200 + np.argmax(p[200:] > 0.1)
accepted = confidence >= confidence[order[first_failure - 1]]

assert first_failure > 200
print(f"one test on noisy rows: error {wrong[accepted].mean():.1%}")

# %% [markdown]
# A single start can be unlucky, so `SelectiveClassifier` runs up to four sequences, and gives each an equal
# share of $\delta$. If you pass cross-validated probabilities of *other* rows as `pilot=`, it runs just
# one, from the start that they expect to accept most; {doc}`benchmarks_streams` measures the gain. It can also certify
# one threshold for several shifts at once, by testing a shifted copy of every row for each.

# %%
gate = rrl.SelectiveClassifier(model, risk=0.05, confidence_level=0.9)
gate.calibrate(X[rows], y[rows], [lambda X, rng: shifts.gaussian_noise(X, 2, rng)])

accepted = gate.accept(noisy[2])
print(f"clean and noisy at once: error {wrong[accepted].mean():.1%} on noisy rows")


# %% [markdown]
# The threshold depends on the risk that we ask for. Move the slider to set it. The figure shows each
# test as an upper bound on the error: a threshold passes if its bound lies under the risk.


# %% mystnb={"figure": {"caption": "The gate at τ = 2, calibrated on 1,500 noisy rows. Each sequence of tests starts at a triangle, and runs to the right until the upper bound crosses the risk. The gate keeps the sequence that gets furthest, where the true error is still under the risk. A very small risk cannot be certified from so few rows.", "name": "fig-risk"}} tags=["hide-input"]
counts = np.arange(1, 1501)
errors = wrong[order].cumsum()
true_error = np.array([wrong[confidence >= t].mean() for t in confidence[order]])


def starts_of_sequences(risk):
    """The numbers of accepted rows at which the gate starts its tests."""
    fewest = np.ceil(np.log(0.1 / np.arange(1, 5)) / np.log1p(-risk))
    n_starts = int(np.clip(1 + math.log(1500 / fewest[0], 3), 1, 4))
    return np.geomspace(fewest[n_starts - 1], 0.7 * 1500, n_starts).round()


def draw(risk):
    gate = rrl.SelectiveClassifier(cached["ReliableClassifier"], risk)
    taken = quietly(gate, at(2, rows), y[rows]).accept(at(2))
    n_taken = taken[rows].sum()
    error = wrong[taken].sum() / max(taken.sum(), 1)
    starts = starts_of_sequences(risk)
    bound = stats.beta.ppf(1 - 0.1 / len(starts), errors + 1, counts - errors)
    assert error <= risk
    assert risk == 0.03 or gate.certified_ == (risk > 0.03)  # 3% depends on the draw
    if 0 < n_taken < 1500:  # the band ends at the crossing, but for tied rows
        assert bound[n_taken - 1] <= risk < bound[n_taken : n_taken + 5].max()
    fig, ax = plt.subplots(figsize=(6, 3.4))
    ax.axvspan(0, n_taken, color="C0", alpha=0.15, lw=0, label="accepted")
    ax.plot(counts, bound, color="C1", label="upper bound")
    ax.plot(counts[10:], true_error[10:], color="C0", label="true error")
    ax.axhline(risk, color="k", ls=":", lw=0.8, label="risk")
    ax.plot(starts, np.full(len(starts), risk), "k>", ms=6, label="a start")
    title = f"Accepts {taken.mean():.0%} of new rows, and errs on {error:.1%}"
    ax.set(title=title if taken.any() else "Nothing is certified")
    ax.set(xlim=(0, 1500), xlabel="calibration rows accepted, most confident first")
    ax.set(ylim=(0, 0.36), ylabel="error on accepted rows")
    ax.legend(loc="upper center", ncols=3, fontsize="small", columnspacing=1)
    return fig


risks = [0.002, 0.03, 0.05, 0.08, 0.12, 0.16, 0.2]
alt = "Error against the rows accepted. More are accepted as the risk grows."
plots.slider(draw, risks, label="risk r", start=0.05, alt=alt)

# %% [markdown]
# The slider shows one draw, certified for noisy rows alone. To certify several shifts costs acceptance, and
# one draw proves little. So we certify sixty gates of each kind on 1,500 rows, for a risk of 5%. The
# first kind is logistic regression certified on clean rows alone, as is usual. The others are certified
# for $\tau = 1$ and $\tau = 2$ too. To give the rival a fair chance, one of them is trained on noisy
# copies of the training rows, with the penalty that does best on other noisy copies.

# %% tags=["hide-input"]
both = [lambda pairs, rng, tau=tau: at(tau, pairs[:, 1]) for tau in (1, 2)]
fit, tune = np.split(shifts.mixed_noise(X_train, 2, rng), [2400])
trained_on_noise = min(
    (LogisticRegression(C=C).fit(fit, y_train[:2400]) for C in (0.001, 0.01, 0.1, 1)),
    key=lambda rival: log_loss(y_train[2400:], rival.predict_proba(tune)),
).fit(np.vstack([fit, tune]), y_train)
GATES = {
    "logistic, no shift listed": (cached["logistic regression"], []),
    "logistic regression": (cached["logistic regression"], both),
    "logistic, trained on noise": (Cached(trained_on_noise), both),
    "ReliableClassifier": (cached["ReliableClassifier"], both),
}


def gate_trial(seed):
    def measure(rng):
        rows = rng.choice(everyone, 1500)
        for name, (given, listed) in GATES.items():
            gate = rrl.SelectiveClassifier(given, random_state=rng)
            quietly(gate, at(0, rows), y[rows], listed)
            taken, mistaken = gate.accept(at(2)), given.table[2].argmax(axis=1) != y
            error = mistaken[taken].sum() / max(taken.sum(), 1)
            yield {
                "gate": name,
                "clean rows accepted": gate.accept(at(0, everyone[:1000])).mean(),
                "accepted at τ = 2": taken.mean(),
                "error at τ = 2": error,
                "gates over 5%": error > 0.05,
            }

    return measure


table = rrl.sweep(gate_trial, seeds=60).drop(columns="seed")
gates = table.groupby("gate", sort=False).mean()
naive, rival, tuned, ours = (gates.loc[name] for name in GATES)
spread = table.groupby("gate")["accepted at τ = 2"].std().max()
assert naive["error at τ = 2"] > 0.15 and ours["error at τ = 2"] < 0.05
assert max(ours["gates over 5%"], rival["gates over 5%"]) <= 0.1
assert ours["clean rows accepted"] >= 0.9 and ours["accepted at τ = 2"] >= 0.3
assert (ours > rival)[["clean rows accepted", "accepted at τ = 2"]].all()
assert abs(ours - tuned)["accepted at τ = 2"] < spread
assert ours["clean rows accepted"] > tuned["clean rows accepted"] + 0.2
gates.round(3)

# %% [markdown]
# A certificate for clean rows says nothing about noisy ones: that gate errs on
# {eval}`f"{naive['error at τ = 2']:.0%}"` of what it accepts. The safety comes from listing the shift,
# and logistic regression gains it too. What a better model buys is acceptance. On the noisy rows the gain
# is small: ours takes {eval}`f"{ours['accepted at τ = 2']:.0%}"` of them, and the rival that was trained
# on noise takes {eval}`f"{tuned['accepted at τ = 2']:.0%}"`, while either share varies by up to
# {eval}`f"{100 * spread:.0f}"` points (one standard deviation) from one calibration set to the next. The
# clear gain is on clean rows. Our model can tell them from noisy ones, so it accepts
# {eval}`f"{ours['clean rows accepted']:.0%}"` of them, against
# {eval}`f"{tuned['clean rows accepted']:.0%}"`.
#
# (gate-proof)=
# ### Why the certificate holds
#
# You can skip this proof on a first reading. The difficulty is that a sequence's start depends on the data,
# since we cannot know beforehand which threshold accepts enough rows to pass.
#
# The gate has one *test* for each copy of the rows, clean or shifted. With `per_class=True` it has one
# for each true class in each copy. A threshold passes if its p-value is at most $\delta / w$ in every
# test, where $w$ is the number of sequences. Call a threshold *bad* if $R(t) > r$ in some test. Each
# sequence should start where $h$ rows are accepted. The number $h$ depends only on the numbers of rows
# and on any `pilot=`. The start is placed in one of two ways.
#
# - **By rows set aside**, if there are shifts or a {doc}`taxonomy <taxonomies>`. A random tenth of the
#   rows guesses a threshold that accepts $h$ rows in every test, and is then not tested.
# - **By rank**, otherwise. The start is the loosest threshold at which some test accepts at most $h$
#   rows. Tied rows are first put in a random order. No row is lost.
#
# ```{prf:theorem} The gate's certificate
# :label: thm-gate
#
# Let the calibration rows be independent draws from one population, and let the model, the shifts and
# any `pilot=` be fixed without them. Let the model and the shifts treat each row by itself. Then, with probability at least $1 - \delta$, no
# sequence passes a bad threshold.
# ```
#
# ````{prf:proof}
# With `per_class=True` we condition on all the labels, so that the classes are independent samples of
# fixed sizes. It is enough to show that one sequence passes a bad threshold with probability at most
# $\delta / w$. Thresholds are floating-point numbers, so there are finitely many. Let $T$ be the first
# bad one at or after the start. A sequence that passes any bad threshold has passed $T$. So fix a bad $t$,
# and a test in which $R(t) > r$. We show that, given $T = t$, this test's errors $e_t$ tend to be at
# least as many as $\operatorname{Binomial}(n_t, r)$. Then $p(t) \le \delta / w$ has probability at
# most $\delta / w$, whichever $t$ it is.
#
# *By rows set aside.* The event $T = t$ depends only on those rows, and the tested rows are independent of
# them. So given $n_t$, the errors are $\operatorname{Binomial}(n_t, R(t))$. It does not matter that the
# copies of one row resemble each other, because we look at a single test.
#
# *By rank.* Let $g$ be the threshold just after the last bad one before $t$, or the strictest of all if
# there is none. Then $T = t$ says that the start lies from $g$ to $t$. Condition on $n_t$, on the rows
# of this test that $t$ rejects, and on the rows of the other tests, which are other classes. The $n_t$
# accepted rows are still independent draws, each wrong with probability $R(t)$.
#
# Two things must hold for $T = t$. First, the start is no later than $t$. That depends on $n_t$ and on the
# rejected rows, which we have fixed. Second, the start is no earlier than $g$, so some test accepts at most
# $h$ rows at $g$. If what we have fixed settles that too, the errors are binomial, and we are done.
#
# Otherwise $g \ne t$, and the event says just that $n_g \le h$ in this test. Split the rows that $t$
# accepts into the surer ones, which $g$ accepts too, and the rest. Since $g$ is not bad, the surer rows
# are wrong at a rate $R(g) \le r < R(t)$, so the rest are wrong at a rate above $R(t)$. The event
# $n_g \le h$ limits the number of surer rows among the $n_t$, and so raises the number of the rest. The
# errors then tend to be more than $\operatorname{Binomial}(n_t, R(t))$, and not fewer.
# ````
#
# The risk under a mixture of the listed shifts, or over all the model's classes together, is an average
# of risks that were tested, so it is certified too. With `groups=`, we condition on each row's group,
# apply the theorem within each, and share $\delta$ among them.
#
# Two cases lie outside the theorem. A shift that is given as a number is sized by the spread of the
# calibration rows, so it is not quite fixed beforehand; a function is. And with `per_class=True`, rows of
# a class that the model never saw must also pass an overall test, but only the known classes are
# proved.
#
# ## When the model changes
#
# A certificate is about one fitted model. The gate keeps no rows, but it has checksums of the model's
# parameters. If the model is refitted or taught a shift, or gets {doc}`another graph <structure>`, the gate
# warns and accepts nothing until you calibrate it again. A set then holds every label, and a region every
# point.

# %%
refitted = LogisticRegression().fit(X_train, y_train)
gate = rrl.SelectiveClassifier(refitted).calibrate(X[rows], y[rows])
assert gate.certified_

refitted.fit(X_train[:100], y_train[:100])
assert not gate.certified_

# %% [markdown]
# ## Groups and rare classes
#
# A promise about the average can fail badly for a part of the population. Suppose that one row in five
# comes from a site with noise of $\tau = 2.5$. If we know each row's site, `groups=` makes the promise
# for each site by itself. That site is hard, so we ask the gate for a risk of 15%.

# %%
site = np.where(everyone % 5 == 0, "noisy site", "other sites")
mixed = shifts.gaussian_noise(X, 2.5 * (site == "noisy site"), rng)
rows = rng.choice(everyone, 3000)

sets = rrl.PredictionSets(model).calibrate(mixed[rows], y[rows], groups=site[rows])
gate = rrl.SelectiveClassifier(model, risk=0.15)
gate.calibrate(mixed[rows], y[rows], groups=site[rows])
held = sets.predict_sets(mixed, groups=site)
accepted = gate.accept(mixed, groups=site)

# %% tags=["hide-input"]
mistaken = model.predict(mixed) != y


def by_site(held, accepted):
    columns = {
        "coverage of 90% sets": held[everyone, y],
        "accepted by the 15% gate": accepted,
        "error on those": np.where(accepted, mistaken, np.nan),
    }
    return pd.DataFrame(columns).groupby(site).mean()


pooled = by_site(
    quietly(rrl.PredictionSets(model), mixed[rows], y[rows]).predict_sets(mixed),
    quietly(rrl.SelectiveClassifier(model, 0.15), mixed[rows], y[rows]).accept(mixed),
)
sites = pd.concat({"pooled": pooled, "with groups": by_site(held, accepted)})
before, after = (
    sites.loc["pooled", "noisy site"],
    sites.loc["with groups", "noisy site"],
)
assert before.iloc[0] < 0.75 and after.iloc[0] > 0.85
assert after.iloc[2] <= 0.15 < 0.2 < before.iloc[2] and after.iloc[1] < before.iloc[1]
sites.round(3)

# %% [markdown]
# Without groups, in the lines marked *pooled*, the sets cover only {eval}`f"{before.iloc[0]:.0%}"` of
# the noisy site's rows, and with groups they cover {eval}`f"{after.iloc[0]:.0%}"`. The pooled gate errs
# on {eval}`f"{before.iloc[2]:.0%}"` of what it accepts there. With groups it keeps its promise, by
# accepting fewer of that site's rows. A group that is too small, or that calibration never saw, gets a
# warning and the cautious answer: its sets hold every label, and the gate accepts none of its rows.
#
# A class can be hidden in the same way. When one class is fifty times rarer than the other, always
# missing it keeps any overall promise. We do not know a new row's class, so it cannot be a group.
# Instead, both sets and gate warn when they see such neglect, and both offer `per_class=True`, which
# makes the promise for each true class by itself. We try that on one column, in which 2% of the rows
# belong to a rare class.

# %% tags=["hide-input"]
label = (rng.random(120_000) < 0.02).astype(int)
value = rng.normal(2.7 * label)[:, None]
(V_train, V_old, V_new), (l_train, l_old, l_new) = (
    np.split(value, 3),
    np.split(label, 3),
)
detector, members = LogisticRegression().fit(V_train, l_train), V_new[l_new == 1]


def rare_class(per_class):
    sets = rrl.PredictionSets(detector, per_class=per_class)
    gate = rrl.SelectiveClassifier(detector, per_class=per_class)
    with warnings.catch_warnings(record=True, action="always") as caught:
        sets.calibrate(V_old, l_old), gate.calibrate(V_old, l_old)
    assert len(caught) == (0 if per_class else 2)
    missed = detector.predict(members[gate.accept(members)]) == 0
    return {
        "rare class covered": sets.predict_sets(members)[:, 1].mean(),
        "error on accepted rare rows": missed.mean(),
        "all rows accepted": gate.accept(V_new).mean(),
    }


rare = pd.DataFrame({"overall": rare_class(False), "per class": rare_class(True)}).T
overall, each = rare.to_numpy()
assert overall[0] < 0.5 < 0.87 < each[0] and each[1] < 0.05 < 0.2 < overall[1]
assert 0 < each[2] < overall[2]
rare.round(2)

# %% [markdown]
# Overall 90% sets hold the rare label {eval}`f"{overall[0]:.0%}"` of the time, and per-class sets
# {eval}`f"{each[0]:.0%}"`. The per-class gate brings the rare class's error from
# {eval}`f"{overall[1]:.0%}"` to {eval}`f"{each[1]:.1%}"`. It pays by accepting only
# {eval}`f"{each[2]:.0%}"` of all rows.
#
# ## Summary
#
# - Calibration rows buy promises that hold for any model. A better model makes them more useful.
# - A promise covers rows like the calibration rows and the shifts that you listed, and no others. It
#   ends when the model is refitted or taught a shift, so calibrate last.
# - An overall promise can hide a noisy site or a rare class. Ask for `groups=` or `per_class=True`.
# - Rows that come in time order are seldom like the calibration rows.
#   {doc}`A later chapter <monitoring>` makes a weaker promise that survives this.
#
# ## Exercises
#
# **1.** A gate accepts $n$ calibration rows, and none is wrong. How large must $n$ be to certify a risk
# of 5% with 90% confidence? And a risk of 1%?

# %% tags=["solution"]
needed = {risk: math.ceil(math.log(0.1) / math.log(1 - risk)) for risk in (0.05, 0.01)}
for risk, n in needed.items():
    gate = quietly(rrl.SelectiveClassifier(model, risk), X[: n - 1], y[: n - 1])
    assert not gate.certified_ and gate.rows_needed_ == n

# %% [markdown] tags=["solution"]
# With no errors, {eq}`eq-binomial` is $(1 - r)^n$, which must be at most $\delta$. That takes
# {eval}`needed[0.05]` rows for 5%, and {eval}`needed[0.01]` for 1%. With fewer, even a perfect model gets
# no certificate. The gate then accepts nothing, and its warning gives this number.

# %% [markdown]
# **2.** Calibrate 90% sets on 14 rows. What coverage do you get if you round the rank in
# {eq}`eq-conformal-rank` down instead of up?

# %% tags=["solution"]
given = proba[everyone, y]
ranked = -np.sort(-rng.choice(given, (5000, 14)), axis=1)
new = rng.choice(given, 5000)
down, up = ((new >= ranked[:, rank - 1]).mean() for rank in (13, 14))
assert down < 0.9 < up

# %% [markdown] tags=["solution"]
# The rank is $15 \times 0.9 = 13.5$. Rounding down covers $13/15$ of new rows, and we measure
# {eval}`f"{down:.3f}"`, which breaks the promise. Rounding up covers $14/15$, and we measure
# {eval}`f"{up:.3f}"`.

# %% [markdown]
# **3.** Suppose that every row is wrong with probability 5.1%, whatever its confidence, so that no
# threshold has a risk of 5%. Among 1,500 calibration rows, how often does *some* threshold pass
# {eq}`eq-binomial` at $\delta = 0.1$? How often does the sequence that starts at 200 rows pass its first
# test?

# %% tags=["solution"]
errors = (rng.random((1000, 1500)) < 0.051).cumsum(axis=1)
allowed = stats.binom.ppf(0.1, np.arange(1, 1501), 0.05) - 1
lucky = (errors <= allowed).any(axis=1).mean()
started = np.mean(errors[:, 199] <= allowed[199])
assert started < 0.1 < 0.25 < lucky

# %% [markdown] tags=["solution"]
# Some threshold passes {eval}`f"{lucky:.0%}"` of the time, so keeping the best one would often give a
# false certificate. The sequence passes its first test {eval}`f"{started:.0%}"` of the time, which is within
# the promised 10%.
