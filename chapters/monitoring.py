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
# # A promise that survives time
#
# {nb-download}`Download this chapter as a notebook <monitoring.ipynb>`
#
# **What can we still promise when tomorrow is not like the calibration rows?**
#
# This chapter needs nothing from the paper's Gaussian: it works around any model. The {term}`gate` of
# {doc}`guarantees` certifies its error for rows like those that it was calibrated on. A real feed seldom
# stays like them. But the true labels often become known, late and in part, and we use them to steer the
# error toward the {term}`risk`, with no assumption about the drift.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import rrl
from rrl import plots

plots.use_style()

# %% [markdown]
# ## The static promise fails
#
# A simulated factory measures 300 parts a day with six sensors, which read two hidden qualities. Each
# part later passes or fails its inspection. Two things change over sixty days. The parts themselves
# drift from the first day, which shows in the readings and does no harm. From day 20 the inspection
# slowly starts to weigh the second quality, which does harm and shows in no reading.

# %%
angles = np.linspace(0.2, 3, 6)
sensors = np.array([np.cos(angles), np.sin(angles)])


def make_day(t, rng, n=300):
    quality = rng.normal([0, min(t, 20) / 25], 1, (n, 2))
    readings = 10 + quality @ sensors + 0.3 * rng.normal(size=(n, 6))
    turn = 0.85 * np.clip((t - 20) / 30, 0, 1)
    merit = quality @ [np.cos(turn), np.sin(turn)] + 0.4 * rng.normal(size=n)
    X = pd.DataFrame(readings, columns=list("abcdef"))
    return X, np.where(merit > 0, "pass", "fail")


rng = np.random.default_rng(0)
model = rrl.ReliableClassifier().fit(*make_day(0, rng, 2000))
X_cal, y_cal = make_day(0, rng, 2000)
stream = [make_day(t, rng) for t in range(60)]

# %% [markdown]
# We certify a gate for a risk of 10%, and run it on every day.

# %%
gate = rrl.SelectiveClassifier(model, risk=0.1).calibrate(X_cal, y_cal)
static = [(model.predict(X) != y)[gate.accept(X)] for X, y in stream]

early = np.concatenate(static[:20]).mean()
late = np.concatenate(static[-10:]).mean()
assert early < 0.105 and late > 0.2

# %% [markdown]
# In the first twenty days it errs on {eval}`f"{early:.0%}"` of the rows that it accepts, and in the last
# ten on {eval}`f"{late:.0%}"`. A test for a change in the readings would not help. It would raise its
# alarm during the harmless drift, and would see nothing new when the harm begins.
#
# ## Late labels mend it
#
# A `Monitor` scores one batch at a time, and takes labels by id whenever they come. Here a day's labels
# arrive after the next day has been scored.


# %%
def run(model, X_cal, y_cal, stream):
    monitor = rrl.Monitor(model, risk=0.1).calibrate(X_cal, y_cal)
    days = []
    for t, (X, _) in enumerate(stream):
        days.append(monitor.score(X))  # .prediction, .accept, .status, .accuracy
        if t > 0:
            monitor.reveal(days[t - 1].ids, stream[t - 1][1])
    monitor.reveal(days[-1].ids, stream[-1][1])
    return monitor, days


monitor, days = run(model, X_cal, y_cal, stream)
print(monitor.promise)

# %% mystnb={"figure": {"caption": "Once the inspection changes, the static gate's error climbs far past the risk (dotted). The monitor's error swings around the risk, because it accepts fewer rows.", "name": "fig-monitor"}, "image": {"alt": "Two panels over sixty days. The static gate's error more than doubles after day 20 while the monitor's stays near 10%. The static gate keeps accepting most rows, and the monitor's share falls."}} tags=["hide-input"]
history = monitor.history
fig, (left, right) = plt.subplots(1, 2, figsize=(6.6, 3.2))
left.plot([wrong.mean() for wrong in static], color="C6", label="static gate")
left.plot(history.error, color="C0", label="Monitor")
left.axhline(0.1, color="k", ls=":", lw=0.8)
left.set(xlabel="day", ylabel="error on accepted rows", ylim=(0, None))
left.legend()
right.plot([len(wrong) / 300 for wrong in static], color="C6")
right.plot(history.accepted_share, color="C0")
right.set(xlabel="day", ylabel="share of rows accepted", ylim=(0, 1))
plt.show()

overall = history.running_error.iloc[-1]
assert abs(overall - 0.1) < 0.015 and np.concatenate(static).mean() > 0.14
assert history.accepted_share[-10:].mean() < 0.5 < history.accepted_share[:20].min()

X, y = map(np.concatenate, zip(*stream[46:49], strict=True))
refit = LogisticRegression().fit(X - 10, y)
refits = [1 - refit.score(X.to_numpy() - 10, y) for X, y in stream[50:]]
assert np.mean(refits) < 0.15

# %% [markdown]
# Over all sixty days the monitor errs on {eval}`f"{overall:.1%}"` of what it accepts. The model has not
# become any better, so the price is paid in answers: the share accepted falls from
# {eval}`f"{history.accepted_share[:20].mean():.0%}"` to
# {eval}`f"{history.accepted_share[-10:].mean():.0%}"`. The cure is to train again. Logistic regression,
# refitted on three days of late labels, answers every row of the last ten days and errs on
# {eval}`f"{np.mean(refits):.0%}"`. A monitor limits the harm until then, and says when it is time.
# {doc}`benchmarks_streams` has real streams, and simpler rivals.
#
# ## The rule
#
# Count only the accepted rows whose labels have come. If there are $n$ of them and $e$ are wrong, the
# *excess* over the risk $r$ is
#
# $$
# E = e - r\, n.
# $$ (eq-excess)
#
# The error on accepted rows is $r + E / n$, so our aim is to keep $E$ small. The monitor's *debt* $D$ is
# the same running total with a floor, so that a good past cannot excuse a long run of errors. Hence
# $D \ge E$. Before each batch, it takes three steps.
#
# 1. **Forecast.** A logistic regression on the latest labels gives the chance that an answer is wrong,
#    from the model's confidence in it. A label's weight halves with each batch, or more slowly if labels
#    are few. If the errors follow a cycle, such as the week, it uses the same day of earlier turns.
# 2. **Steer.** The monitor takes the lowest threshold that, by this forecast, pays the debt back over six
#    times the labels' delay. If none does, it takes the one that pays most.
# 3. **Stop.** It accepts nothing while the debt is over the limit $10 + \tfrac12 M \sqrt{t}$, after $t$
#    batches of at most $M$ labels.
#
# The first two steps do the daily work, and the third gives the proof. Correcting a threshold by its past
# errors is the idea of adaptive conformal inference {cite:p}`gibbs2021`. Pairing a forecast with a
# correction that takes over past a slowly growing limit follows {cite:t}`angelopoulos2023pid`.
#
# ```{prf:theorem} The long-run bound
# :label: thm-monitor
#
# Take any rows and any labels, even if they are chosen after seeing the monitor's answers. Of the first
# $T$ batches, count the accepted rows that get a label while the monitor still remembers them. Let $E_T$
# be their excess over the risk $r$. Suppose that no batch has more than $M$ labels, that no label or batch
# is replaced, and that at most $W$ counted rows wait for their labels at any one time. Then
#
# $$
# E_T \le 10 + \tfrac12 M \sqrt{T} + (1 - r)\, W.
# $$ (eq-long-run)
#
# If labels or batches are replaced, let a row wait until its label and its batch are final. The bound
# then holds with $W$ as its last term.
# ```
#
# ````{prf:proof}
# If no row was accepted, the excess is 0. Otherwise, look at the last time that a row was accepted. The
# monitor did not stop there, so the labels that had come by then had an excess of at most
# $D \le 10 + \tfrac12 M \sqrt{T}$. Every later change to the excess comes from a row that was waiting just
# after that batch was scored. A first label adds at most $1 - r$, and a replacement at most 1.
# ````
#
# Suppose that batches have $M$ rows, and that their labels come $d$ batches late, so $W \le (d + 1) M$.
# If the gate accepts a share $s$ of all the rows, we divide {eq}`eq-long-run` by $s M T$ and find that
# the error on accepted rows is at most
#
# $$
# r + \frac{1}{s} \left( \frac{1}{2 \sqrt{T}} + \frac{d + 1 + 10 / M}{T} \right).
# $$ (eq-long-run-error)
#
# The bracket shrinks to 0. The limit has to grow, or a gate that has stopped would stay shut for ever.
#
# We check the bound against an adversary who sees each decision. It makes every accepted row wrong, and
# every refused row right, so that the monitor is always tempted to open again.


# %% mystnb={"figure": {"caption": "Against an adversary, the excess stays under its bound, whether labels come at once or three batches late. It grows in steps, because the gate opens again each time that the limit overtakes the debt. Batches have 50 rows.", "name": "fig-adversary"}, "image": {"alt": "Two staircases, for labels at once and three batches late, each under its own dashed bound, which grows like a square root."}} tags=["hide-input"]
def against_adversary(delay, n_batches=120):
    confidence = np.linspace(0.6, 1, 50)
    proba = np.c_[confidence, 1 - confidence]
    target = rrl.Monitor(None, risk=0.1)
    target.calibrate(None, np.zeros(50, int), answers=proba)
    seen = []
    for t in range(n_batches):
        seen.append(target.score(None, answers=proba))
        if t >= delay:
            target.reveal(seen[t - delay].ids, seen[t - delay].accept.astype(int))
    return np.cumsum([0.9 * day.accept.sum() for day in seen])


fig, ax = plt.subplots(figsize=(6, 3.6))
T = np.arange(1, 121)
for delay, color, name in [
    (0, "C0", "labels at once"),
    (3, "C1", "three batches late"),
]:
    excess = against_adversary(delay)
    bound = 10 + 25 * np.sqrt(T) + 0.9 * (delay + 1) * 50
    assert (excess <= bound).all() and (excess / bound).max() > 0.8
    ax.step(T, excess, where="post", color=color, label=name)
    ax.plot(T, bound, "--", color=color, lw=1, label="its bound")
ax.set(xlabel="batches T", ylabel="excess errors", ylim=(0, None))
fig.legend(ncols=2, loc="outside lower center")
plt.show()

loose = 0.1 + (0.5 / np.sqrt(60) + (2 + 10 / 300) / 60) / history.accepted_share.mean()
static_excess = np.sum(np.concatenate(static) - 0.1)
assert loose > 2 * overall and static_excess < 10 + 150 * np.sqrt(60) + 0.9 * 600

# %% [markdown]
# ## What it does not promise
#
# - **Any single day.** The errors of a bad day are known only when its labels come. The factory's worst
#   day had an error of {eval}`f"{history.error.max():.0%}"`.
# - **Any share accepted.** Against the adversary, every accepted row was wrong. The bound held because
#   the monitor accepted ever fewer.
# - **Much, over a short run.** For the factory's sixty days, {eq}`eq-long-run-error` allows an error of
#   {eval}`f"{loose:.0%}"`, and even the static gate stays within {eq}`eq-long-run`. The low error that we
#   measured comes from the steering, which is not proved.
# - **Rows that never get a label.** The table says what that means.
#
# | Which rows get labels | What follows |
# |---|---|
# | A random share | The bound holds for those rows, and they are a fair sample of the others. |
# | Only the accepted rows | The bound holds in full. The estimate for refused rows is a guess. |
# | Only the refused rows, or none | Nothing is promised, and `day.note` says so. |
# | Only rows that someone complained about | The bound is about those rows alone. They are mostly errors, so the gate shuts. |
# | Rows that are already forgotten | They cannot count. Unless they are very few, the promise is withdrawn. |
#
# ## Harm, change and faults
#
# The forecast also gives each day an estimate of its accuracy, before any of its labels. Its interval
# allows for the luck of the batch, and for how far the latest estimates missed. It is measured, and not
# guaranteed. Each day gets a *status* too, with its `causes`, and `verdict` adds what its labels later show.

# %% mystnb={"figure": {"caption": "The estimate follows the accuracy down, a little behind. The harmless drift is called moved, and the days are called worse only after the inspection has changed.", "name": "fig-estimate"}, "image": {"alt": "The daily accuracy falls after day 20 and mostly stays inside the band of the estimate. Below it, a row of marks shows the status: ok, then moved, then mostly worse."}} tags=["hide-input"]
fig, (top, bottom) = plt.subplots(
    2, figsize=(6, 3.8), sharex=True, height_ratios=[3, 1]
)
top.fill_between(history.batch, history.low, history.high, alpha=0.15, lw=0)
top.plot(history.estimate, color="C0", label="estimate, with its interval")
top.plot(history.accuracy, "k.", label="accuracy, known later")
top.set(ylabel="accuracy")
top.legend(loc="lower left")
levels = ["ok", "moved", "worse"]
bottom.plot(history.status.map(levels.index), "s", color="C6", ms=3)
bottom.set(xlabel="day", yticks=range(3), yticklabels=levels, ylim=(-0.6, 2.6))
plt.show()

held = history.accuracy.between(history.low, history.high).mean()
first_alarm = history.status.eq("worse").idxmax()
assert held > 0.85 and first_alarm > 25 and (history.status[10:20] == "moved").all()

# %% [markdown]
# The interval held on {eval}`f"{held:.0%}"` of the days, and the first one to be called worse was day
# {eval}`int(first_alarm)`. People ignore an alarm that comes every day, so only two of the four
# statuses ask for action.
#
# | Status | When | What to do |
# |---|---|---|
# | `"ok"` | None of the following | Nothing |
# | `"moved"` | The rows differ from the calibration rows | Nothing |
# | `"worse"` | The error has doubled or risen by ten points, by the estimate or by the labels. Or the scores rank errors half as well, far fewer rows are accepted, or the promised error is far over the risk. | Look at the model, and train it again |
# | `"broken"` | A column has a fault | Mend the feed |
#
# Each test is for one batch, so a source that never changes is called moved on up to one day in a hundred.
#
# Faults are found by the check of the {doc}`previous chapter <batches>`. A fault is abrupt and drift is
# gradual, so a column is compared with recent healthy batches. Wrong values teach the monitor nothing, so a
# fault does not become the new normal. Let sensor `c` report in another unit for two days.

# %%
watchful = rrl.Monitor(model, risk=0.1).calibrate(X_cal, y_cal)
for t, (X, y) in enumerate(stream[:14]):
    day = watchful.score(X.assign(c=2.54 * X.c) if t in (11, 12) else X)
    watchful.reveal(day.ids, y)
    if t >= 10:
        print(t, day.status, day.note)

# %% tags=["hide-input"]
record = watchful.history
assert record.index[record.status == "broken"].tolist() == [11, 12]
assert record.faults[11] == record.faults[12] == [("c", "rescaled")]

# %% [markdown]
# The predictions are always those for the rows as they came. On a broken day, an answer is accepted only
# if it is still likely once its row is repaired. Labels can clear a change that does no harm: after three
# labelled days if the column tells nothing of the label, and otherwise after fourteen.
#
# ## A class to catch
#
# When one class is rare, a gate merely picks the common one. With `catch=`, the monitor flags as few rows
# as it can, and the risk is the share of that class that it misses. The first threshold is certified by
# the binomial test of {eq}`eq-binomial`. Later ones are a quantile of the class's latest scores, which
# moves with the debt. Past the limit every row is flagged, so {prf:ref}`thm-monitor` holds for the rows of
# that class. Here we want four in five of the parts that fail.

# %%
catcher = rrl.Monitor(model, risk=0.2, catch="fail").calibrate(X_cal, y_cal)
for X, y in stream[::4]:
    day = catcher.score(X)  # .flag
    catcher.reveal(day.ids, y)
print(catcher.promise)
assert abs(catcher.history.running_error.iloc[-1] - 0.2) < 0.05

# %% [markdown]
# If only flagged rows get labels, no miss can show: the threshold stays where it was certified, and nothing
# more is promised. So label a random sample of the passed rows too, or report every miss.
#
# ## Intervals for a number
#
# Around a regressor, an error is an interval that misses. The monitor moves the model's intervals by the
# median of the latest errors, and scales them by a quantile that moves with the debt. Past the limit they
# are infinite, so {prf:ref}`thm-monitor` holds with every row counted as accepted. Here we predict sensor
# `a` from the others, while `a` itself grows noisier.


# %%
def as_regression(X, t):
    return X.drop(columns="a"), X.a + rng.normal(0, t / 20, len(X))


regressor = rrl.ReliableRegressor().fit(*as_regression(make_day(0, rng, 1000)[0], 0))
ageing = [as_regression(X, t) for t, (X, _) in enumerate(stream[:30:2])]
intervals, _ = run(regressor, *as_regression(X_cal, 0), ageing)
print(intervals.promise)

# %% tags=["hide-input"]
low, high = regressor.predict_interval(ageing[-1][0]).T
fixed = ageing[-1][1].between(low, high).mean()
widths = intervals.history.width
assert fixed < 0.7 and intervals.history.running_error.iloc[-1] < 0.125
assert np.isfinite(widths).all() and widths.iloc[-1] > 1.5 * widths[0]

# %% [markdown]
# By the end the regressor's own 90% intervals cover only {eval}`f"{fixed:.0%}"` of the rows. The
# monitor's have grown {eval}`f"{widths.iloc[-1] / widths[0]:.1f}"` times as wide.
#
# `rrl.save` and `rrl.load` resume a monitor where it was, and {doc}`rrl watch <watch>` does that from a
# daily job. A corrected label replaces the first, and a batch that comes again replaces that batch.
#
# ## Summary
#
# - A certificate from calibration rows fails when the world changes, and the change may show in no input.
# - Late labels give a promise that assumes nothing about the drift: the excess of errors grows no
#   faster than the square root of time. It says nothing about one day, or about how many rows are
#   accepted.
# - Drift alone raises no alarm. Evidence of harm calls for a new model, and an abrupt fault for a mended
#   feed.
#
# ## Exercises
#
# **1.** Batches have 300 rows, labels come one batch late, and the gate accepts half of the rows. After
# how many batches does {eq}`eq-long-run-error` prove an error within two points of the risk?

# %% tags=["solution"]
T = np.arange(1, 10_000)
needed = T[(0.5 / np.sqrt(T) + (2 + 10 / 300) / T) / 0.5 <= 0.02][0]
assert needed > 2500

# %% [markdown] tags=["solution"]
# It takes {eval}`f"{needed:,}"` batches. The bound must allow for the worst stream that anyone could
# design, so for your own stream, read the measured `running_error` in `monitor.history`.
