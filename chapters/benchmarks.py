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
# # Benchmarks
#
# {nb-download}`Download this chapter as a notebook <benchmarks.ipynb>`
#
# **Where does a mean and a covariance for each row beat the best cheap rival, and where does it not?**
#
# ## Wins, ties and losses
#
# Each line sets us beside the best of the rivals that we ran. A difference within two standard errors,
# or half a percent, is a tie. A star marks data that set no constant of the method on trial.

# %% tags=["hide-input"]
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import HTML

from rrl import plots

plots.use_style()
files = {
    "business": Path("../benchmarks/results/business.json").read_text("utf-8"),
    "intervals": Path("../benchmarks/results/intervals.json").read_text("utf-8"),
    "regression": Path("../benchmarks/results/regression.json").read_text("utf-8"),
    "feed_faults": Path("../benchmarks/results/feed_faults.json").read_text("utf-8"),
    "late_labels": Path("../benchmarks/results/late_labels.json").read_text("utf-8"),
    "covariances": Path("../benchmarks/results/covariances.json").read_text("utf-8"),
    "neighbor_sets": Path("../benchmarks/results/neighbor_sets.json").read_text(
        "utf-8"
    ),
    "r_aurocs": Path("../benchmarks/results/r_aurocs.json").read_text("utf-8"),
    "gaps": Path("../benchmarks/results/gaps.json").read_text("utf-8"),
    "broken": Path("../benchmarks/results/broken.json").read_text("utf-8"),
    "corruptions": Path("../benchmarks/results/corruptions.json").read_text("utf-8"),
    "drift": Path("../benchmarks/results/drift.json").read_text("utf-8"),
    "drift_taught": Path("../benchmarks/results/drift_taught.json").read_text("utf-8"),
    "intents": Path("../benchmarks/results/intents.json").read_text("utf-8"),
    "backing_off": Path("../benchmarks/results/backing_off.json").read_text("utf-8"),
    "awkward": Path("../benchmarks/results/awkward.json").read_text("utf-8"),
    "raw_units": Path("../benchmarks/results/raw_units.json").read_text("utf-8"),
    "sachs": Path("../benchmarks/results/sachs.json").read_text("utf-8"),
    "cora": Path("../benchmarks/results/cora.json").read_text("utf-8"),
    "unlike_neighbours": Path("../benchmarks/results/unlike_neighbours.json").read_text(
        "utf-8"
    ),
    "speed": Path("../benchmarks/results/speed.json").read_text("utf-8"),
    "damaged_speed": Path("../benchmarks/results/damaged_speed.json").read_text(
        "utf-8"
    ),
    "ngboost": Path("../benchmarks/results/ngboost.json").read_text("utf-8"),
    "graph_growth": Path("../benchmarks/results/graph_growth.json").read_text("utf-8"),
}
results = {name: json.loads(text) for name, text in files.items()}
OURS, PEER = "ReliableClassifier", "logistic regression"


def suite(name):
    return pd.DataFrame(**results[name]["table"])


def means(rows, *index):
    return rows.groupby(list(index), sort=False).mean(numeric_only=True)


def shown(rows, measure, *index):
    """Each model's mean ± its standard error over the seeds, with the best in bold."""
    by_seed = means(rows, *index, "model", "seed")[measure].dropna()
    by_model = by_seed.groupby([*index, "model"], sort=False)
    cells = by_model.agg(lambda x: f"{x.mean():.3f}&nbsp;±&nbsp;{x.sem():.3f}")
    mean = by_model.mean()
    best = mean.groupby(list(index)).transform("min" if measure == "ece" else "max")
    cells = cells.where(mean != best, "<b>" + cells + "</b>")
    table = cells.unstack(fill_value="–")[list(cells.index.unique("model"))]
    order = cells.index.droplevel("model").unique()
    return table.loc[order].rename(columns={OURS: "ours"}).rename_axis(columns=None)


def html(table):
    return HTML(table.to_html(escape=False))


def ours_of(rows, *index):
    return means(rows[rows.model == OURS], *index)


def lead(rows, measure, *index):
    """Our mean, less that of the best rival."""
    table = means(rows, *index, "model")[measure].unstack()
    return table.pop(OURS) - table.max(axis=1)


def contest(name, where, measure, ours, lower=False):
    """Our mean beside the best rival's, on the rows of a suite that `where` selects."""
    rows = suite(name).rename(columns={"method": "model"})
    if name == "feed_faults":
        methods = ["ours", "null rates", "column tests"]
        rows = rows.melt(rows.columns.drop(methods), methods, "model", measure)
    rows = rows.query(where).dropna(subset=measure)
    trials = rows.columns.intersection(["seed", "table", "stream", "case", "batch"])
    table = rows.pivot_table(measure, list(trials), "model").astype(float)
    gains = table.drop(columns=ours).rsub(table[ours], axis=0) * (-1 if lower else 1)
    rival = gains.mean().idxmin()
    gain = gains[rival].dropna()  # on the trials that both ran
    own, theirs = table.loc[gain.index, [ours, rival]].mean()
    verdict = "win" if gain.mean() > 0 else "loss"
    if abs(gain.mean()) <= np.fmax(2 * gain.sem(), 0.005 * abs(own)):
        verdict = "tie"
    return f"{own:#.3g}", f"{theirs:#.3g}", rival, verdict


UNSEEN = "table in ('telco', 'ames', 'loans')"
TYPOS = "data == 'texts' and damage == 'typos'"
STREAM = "labels == 'all' and model != 'refitted, under a Monitor' and stream"
contests = {
    "Business tables, clean: skill*": (
        "business",
        f"{UNSEEN} and rows == 'clean'",
        "skill",
        "ours",
    ),
    "30% missing*": ("business", f"{UNSEEN} and rows == 'missing'", "skill", "ours"),
    "An amount slips by 100*": (
        "business",
        f"{UNSEEN} and rows == 'slip'",
        "skill",
        "ours",
    ),
    "An amount is 0*": ("business", f"{UNSEEN} and rows == 'zero'", "skill", "ours"),
    "Interval score, clean*↓": (
        "intervals",
        f"{UNSEEN} and rows == 'clean'",
        "score",
        "ours",
        True,
    ),
    "Interval score, with gaps*↓": (
        "intervals",
        f"{UNSEEN} and rows == 'missing'",
        "score",
        "ours",
        True,
    ),
    "Bugs of feeds named*": ("feed_faults", f"{UNSEEN} and faulty", "right", "ours"),
    "Healthy batches left alone*": (
        "feed_faults",
        f"{UNSEEN} and not faulty",
        "right",
        "ours",
    ),
    "Gate's error, ageing sensors*↓": (
        "late_labels",
        f"{STREAM} == 'gas_drift' and risk == 0.05",
        "error",
        "Monitor",
        True,
    ),
    "Interval width, hotel stream*↓": (
        "late_labels",
        f"{STREAM} == 'hotel' and risk == 0.1 and coverage > 0.89",
        "width",
        "Monitor",
        True,
    ),
    "Typos changed a search: AUROC*": ("covariances", TYPOS, "auroc", "learned"),
    "Corruption changed a search*": (
        "covariances",
        "damage == 'taught'",
        "auroc",
        "learned",
    ),
    "Untaught damage changed it*": (
        "covariances",
        "damage == 'lost words'",
        "auroc",
        "learned",
    ),
    "Documents in a query's set*↓": (
        "neighbor_sets",
        TYPOS,
        "size",
        "NeighborSets",
        True,
    ),
    "R-AUROC on clean text*": (
        "r_aurocs",
        f"{TYPOS} and queries == 'clean' and model != 'all three'",
        "r_auroc",
        "trace",
    ),
    "Noisy sensors: R²": ("regression", "rows == 'noisy'", "r2", "ours"),
    "Broken sensors: accuracy": ("broken", "case != 'clean'", "accuracy", OURS),
    "Digits with gaps": ("gaps", "case == '30% missing'", "accuracy", OURS),
    "Untaught corrupted images": (
        "corruptions",
        "data == 'images' and not taught",
        "accuracy",
        OURS,
    ),
    "Taught corruptions": ("corruptions", "taught", "accuracy", OURS),
    "Awkward clean tables": ("awkward", "accuracy > 0", "accuracy", OURS),
    "Cora, bad nodes and edges": (
        "cora",
        "case == 'both' and model != 'equal weights'",
        "accuracy",
        OURS,
    ),
    "Chameleon": (
        "unlike_neighbours",
        "data == 'chameleon' and model != 'as a new graph'",
        "accuracy",
        OURS,
    ),
}
board = pd.DataFrame(
    {task: contest(*how) for task, how in contests.items()},
    index=["ours", "rival", "best rival", "verdict"],
).T
tally = board.verdict.value_counts()
assert set(tally.index) == {"win", "tie", "loss"}

runs = pd.DataFrame(result["run"] for result in results.values())
assert not runs.uncommitted_changes.any()
versions = ", ".join(f"{name} {number}" for name, number in runs.versions[0].items())
board

# %% [markdown]
# That makes {eval}`int(tally["win"])` wins, {eval}`int(tally["tie"])` ties and
# {eval}`int(tally["loss"])` losses. An arrow means that lower is better. The gate's lower error comes with
# fewer rows accepted. *Skill* is $R^2$, or the share of
# the prior's log loss that is saved. The *foreseeing* rival trains on the very faults of the test, and we
# do not. The methods are on the pages for {doc}`any model <benchmarks_models>`,
# {doc}`a batch <benchmarks_batches>`, {doc}`streams <benchmarks_streams>` and
# {doc}`embeddings <real_encoder>`, and below for single rows and graphs.
#
# These comparisons need outside data, so **their figures are stored, and not rebuilt**. `make bench`
# wrote them to `benchmarks/results`, on {eval}`runs.machine[0]` with {eval}`versions`. A figure is a mean
# over three seeds unless it says otherwise, ± is its standard error, and bold marks the best of a line.
# That error leaves out the luck of fixed test rows, which is 0.01 to 0.02 in accuracy. Unless a section
# says otherwise, a rival's settings have the lowest {term}`AURC` on a held-out third of the training rows.
#
# ## Which data shaped which constants
#
# A result flatters a model if its rows were watched during development. No constant was changed for
# held-out data. It was scored several times, also to check that a simpler rule loses nothing.
#
# | Constants | Shaped by | Held out |
# |---|---|---|
# | Categories, long tails, slips and zeros | `credit`, `churn`, `diamonds`, `hotel`, `jobs` | `telco`, `ames`, `loans` |
# | Intervals, and the test of time order | `diamonds`, `hotel`, `gas_turbine`, `computer_activity`, synthetic tables | `ames`, `loans` |
# | The mixture, its noise, and which rows are blamed | Digits, tumours, wine, iris, the gas sensors, mfeat, Sachs, the four sensor regressions and synthetic tables, test rows included | Penguins |
# | Caution under a shift, teaching, and the estimate of accuracy | The test rows of the images, spoken digits, CLINC150 and gas batches; the digits; five of the ten tables | None |
# | The check of a batch | `credit`, `churn`, `diamonds`, `hotel`; other splits of seven of the ten tables; the streams `electricity`, `beijing`, `employment` and `gas_turbine` | `telco`, `jobs`, `ames`, `loans` |
# | The monitor's steering and alarms | `electricity`, `beijing`, `gas_turbine`, simulated streams | `employment`, `gas_drift`, `air_quality`, `hotel` |
# | The gate's pilot, and an audit's split | One failure on the tumours; the twelve tables on which the gate's power is measured | None |
# | The shift that voids a score's guarantee | `employment`, `beijing`, `electricity` | None |
# | The learned covariance, and neighbour sets | CLINC150 with typos | BANKING77, the images, all other damage |
# | Graphs over rows | Cora, Chameleon and Minesweeper, outside their test nodes; test results were seen a few times | None |
#
# ## Missing cells
#
# These are the digits, with cells missing at random. Boosting and a neural network (MLP) also train on
# copies with cells dropped. `KNNImputer` fills the gaps for a logistic regression, and nearest neighbours
# skip them. Every rival reads a cell far outside the training range as missing. The table has accuracies.

# %% tags=["hide-input"]
gaps = suite("gaps")
own, times = ours_of(gaps, "case"), means(gaps, "case", "model").seconds.unstack()
share = times[OURS] / times["KNNImputer"]
ahead = lead(gaps, "accuracy", "case")
assert ahead.min() > -0.005 and ahead["30% in training too"] > 0.015
assert ahead.drop("30% in training too").max() < 0.015 and own.ece.max() < 0.05
assert max(share["60% missing"], share["30% missing"]) < 1
html(shown(gaps, "accuracy", "case"))

# %% [markdown]
# Nearest neighbours are about as accurate as we are, unless the training rows have gaps too. Our ECE is at
# most {eval}`f"{own.ece.max():.3f}"`. Prediction takes
# {eval}`f"{share['30% missing']:.2f}"` of the imputer's time with 30% missing, and
# {eval}`f"{share['60% missing']:.2f}"` with 60%.
#
# ## Broken sensors and views
#
# Sixteen gas sensors give eight columns each {cite:p}`vergara2012`, and mfeat describes a handwritten
# digit in six views. We fit on 2,000 and 1,200 random rows in raw units, and test on 800. Each test row
# has broken groups of its own. A stuck group reads five deviations above its mean, and a noisy one has
# noise of five deviations. The rivals are a product of one logistic regression for each group, nearest
# neighbours, and an MLP that trains with groups dropped. Each rival discards a group that lies further out
# than 99.5% of the training rows do.

# %% tags=["hide-input"]
broken = suite("broken")
own = ours_of(broken, "case", "data")
assert own.accuracy.min() > 0.97 and own.ece.max() < 0.05
assert lead(broken, "accuracy", "case", "data").min() > -0.005
assert own.named["one stuck"].min() > 0.95 and own.wrongly["clean"].max() < 0.1
borrowed = own.named["one another row's"].min()
assert borrowed < 0.95
html(shown(broken, "accuracy", "data", "case"))

# %% [markdown]
# Our accuracy is at least {eval}`f"{own.accuracy.min():.3f}"`, and the ECE is at most
# {eval}`f"{own.ece.max():.3f}"`. `diagnose` names the stuck group in at least
# {eval}`f"{own.named['one stuck'].min():.1%}"` of rows, and blames some group in at most
# {eval}`f"{own.wrongly['clean'].max():.0%}"` of clean ones. A group from another row is harder to name,
# at {eval}`f"{borrowed:.0%}"` or more.
#
# ## Corruptions, untaught and taught
#
# In three data sets the raw signal was corrupted before its features were computed. All the corruptions
# are synthetic.
#
# - **Images** are embeddings of 40 kinds of object, with blur, noise, JPEG, fog or occlusion at two
#   strengths.
# - **Spoken and written** digits join two modalities, given as groups. The audio is noisy, the picture
#   is occluded, or both. Our model gets the raw columns, and the rival standardised ones.
# - **CLINC150** {cite:p}`larson2019` has queries to a virtual assistant, with 150 intents, embedded by a
#   sentence encoder {cite:p}`reimers2019`. Its typos are random changes to a tenth of the characters,
#   and not those of real people.
#
# A taught model has learned all of a data set's corruptions from 300 pairs each, and is not told which a
# test row has. The rival gets the same rows and examples, and a temperature. Its penalty is chosen on
# held-out examples even when it is untaught, which is more than our model sees. These are means over the
# corruptions.

# %% tags=["hide-input"]
batches = suite("corruptions")
batches["taught"] = batches.taught.map({False: "untaught", True: "taught"})
is_clean = batches.case.str.startswith("clean")
corrupted = batches[~is_clean]
own, ahead = (
    ours_of(corrupted, "taught", "data"),
    lead(corrupted, "accuracy", "taught", "data"),
)
each = ours_of(batches, "data", "taught", "case")
clean = each.xs("clean", level="case").unstack()
cost = (clean.accuracy.untaught - clean.accuracy.taught).max()
voices = each.loc["spoken and written", "untaught"]
slower = (
    each.predict["images", "taught"].sum() / each.predict["images", "untaught"].sum()
)
assert (
    (ahead["taught"] > 0.015).all() and own.ece["taught"].max() < 0.055 and cost < 0.01
)
assert ahead["untaught"].drop("spoken and written").abs().max() < 0.01
assert voices.ece["both_2"] > 0.25 and slower < 5
teaching = (clean.learn.taught / clean.learn.untaught).max()
tables = {m: shown(corrupted, m.lower(), "data", "taught") for m in ("accuracy", "ECE")}
html(pd.concat(tables, axis=1).rename(columns={PEER: "logistic"}))

# %% [markdown]
# Untaught, we are no more accurate than logistic regression, unless a healthy modality is left. With
# severe noise on the audio we score {eval}`f"{voices.accuracy['audio_noise_2']:.3f}"`, and with the
# picture severely occluded {eval}`f"{voices.accuracy['image_occlusion_2']:.3f}"`. With both, the
# accuracy is {eval}`f"{voices.accuracy['both_2']:.2f}"`, and the ECE is
# {eval}`f"{voices.ece['both_2']:.2f}"`: the model is badly over-confident.
#
# Taught, we lead on all three, and clean rows lose at most {eval}`f"{cost:.3f}"`. Teaching all the
# corruptions takes up to {eval}`f"{teaching:.1f}"` times as long as fitting, and ten of them make prediction {eval}`f"{slower:.1f}"` times
# as slow.
#
# ### Accuracy without labels
#
# Each corruption gives one batch. So do the clean rows, and the clean rows in another mix of classes.
# The rival is average thresholded confidence {cite:p}`garg2022`, which has no interval.

# %% mystnb={"figure": {"caption": "Estimated against true accuracy, with the intervals. They are wide for untaught corruptions, and narrow once those are taught.", "name": "fig-benchmark-intervals"}, "image": {"alt": "Two panels of intervals along a diagonal. Untaught ones are long, and taught ones short."}} tags=["hide-input"]
fig, axes = plt.subplots(1, 2, figsize=(7, 3.4), sharex=True, sharey=True)
for ax, taught in zip(axes, ["untaught", "taught"], strict=True):
    for data, rows in each.xs(taught, level="taught").groupby("data", sort=False):
        reach = [rows.estimate - rows.low, rows.high - rows.estimate]
        ax.errorbar(rows.accuracy, rows.estimate, reach, fmt=".", lw=0.8, label=data)
    ax.plot([0.2, 1], [0.2, 1], "k:", linewidth=0.8)
    ax.set(xlabel="true accuracy", title=taught)
axes[0].set_ylabel("estimated accuracy")
axes[1].legend(loc="lower right")
plt.show()

# %% tags=["hide-input"]
batches["error"] = (batches.estimate - batches.accuracy).abs()
judged = batches[batches.model == OURS].assign(
    missed=lambda rows: (rows.accuracy < rows.low) | (rows.accuracy > rows.high),
    width=lambda rows: rows.high - rows.low,
)
misses = judged.groupby(["data", "taught", "seed"]).missed.sum()
errors = means(batches, "data", "taught", "model").error.unstack()
table = pd.DataFrame(
    {
        "our error": errors[OURS],
        "rival's error": errors[PEER],
        "most misses in a seed": misses.groupby(["data", "taught"]).max(),
        "mean width": means(judged, "data", "taught").width,
    }
)
assert judged.missed.mean() < 0.1
assert (errors[PEER] < errors[OURS])["images", "untaught"]
table.round(3)

# %% [markdown]
# The interval holds the truth in {eval}`f"{1 - judged.missed.mean():.0%}"` of the batches. As a single
# number, the rival's estimate is the better one on the untaught images.
#
# ## Sensor drift
#
# The gas sensors aged over three years, in ten batches. **Our file lacks batches 7 and 10, which hold
# {eval}`f"{1 - 6697 / 13910:.0%}"` of the published rows.** We standardise and fit on the batches up to
# one, and test on all the later ones. With labels, each later batch gives 30 random rows. We teach
# them, and the rival is refitted with them at ten times the weight. Without labels, a second rival
# chooses its penalty on noisy copies of the training rows.

# %% tags=["hide-input"]
drift = pd.concat(
    [suite("drift").assign(labels=0), suite("drift_taught").assign(labels=30)]
)
drift = drift.rename(columns={"last_batch": "up to batch"})
own, ahead = (
    ours_of(drift, "labels", "up to batch"),
    lead(drift, "accuracy", "labels", "up to batch"),
)
assert ahead.min() > -0.025 and ahead[30].min() < 0 and own.ece[0].max() > 0.2
assert own.accuracy[30].min() > 0.92 and own.ece[30].max() < 0.06
tables = {
    m: shown(drift, m.lower(), "labels", "up to batch") for m in ("accuracy", "ECE")
}
html(pd.concat(tables, axis=1).rename(columns={PEER: "logistic"}))

# %% [markdown]
# Without labels, expect the accuracy of logistic regression or a few points more, and trust neither model's confidence.
# Thirty labels repair both. The refitted rival is up to {eval}`f"{-ahead[30].min():.3f}"` ahead, but it
# needs the training rows.
#
# ## Strangers, and backing off
#
# *Strangers* are CLINC150 queries of no known intent: either the data's own out-of-scope queries, or
# those of 30 intents hidden from training. {term}`AUROC` says how well `novelty`, or a rival's top
# probability or nearest cosine, tells them from the rest. *Routed* is the share of in-scope queries that the best threshold
# on confidence accepts at 3% error, when a fifth of all queries are strangers.

# %% tags=["hide-input"]
intents = suite("intents")
ahead = lead(intents, "auroc", "strangers")
assert ahead["out of scope"] > 0 > ahead["hidden intents"]
measures = {"accuracy": "accuracy", "AUROC": "auroc", "routed": "routed"}
html(pd.concat({name: shown(intents, m, "strangers") for name, m in measures.items()}))

# %% [markdown]
# We are ahead at spotting out-of-scope queries. On hidden intents, which resemble known ones, we are
# {eval}`f"{-ahead['hidden intents']:.2f}"` behind in AUROC.
#
# The intents form ten domains, so a gate can {doc}`back off <taxonomies>` to one. The table has the share
# of queries with typos that is answered at a risk of 5%, over 40 splits into calibration and test rows.

# %% tags=["hide-input"]
gates = suite("backing_off")
own = ours_of(gates, "gate")
factor = own.answered["backs off"] / own.answered["flat"]
assert factor > 1.25 and own.error.max() < 0.05 and own.over_the_risk.max() <= 0.1
html(shown(gates, "answered", "gate"))

# %% [markdown]
# Backing off helps the rivals as much as it helps us. Against our own flat gate it answers
# {eval}`f"{factor:.2f}"` times as many, at a mean error of
# {eval}`f"{own.error['backs off']:.1%}"`. The test half's error passes 5% in
# {eval}`f"{own.over_the_risk['backs off']:.0%}"` of the splits.
#
# ## Clean tables
#
# The first six are synthetic, and each is awkward for a Gaussian mixture in its own way. The last two are
# real, with columns in different units: the Palmer penguins' measurements {cite:p}`horst2020`, and
# scikit-learn's wines. Logistic regression gets its columns standardised.

# %% tags=["hide-input"]
awkward = pd.concat(
    [suite("awkward"), suite("raw_units").rename(columns={"data": "case"})]
)
ahead = lead(awkward, "accuracy", "case")
assert -0.06 < ahead.min() < -0.02
accuracy = means(awkward, "case", "model").accuracy.unstack().dropna()
n_lost = int((accuracy["boosting"] > accuracy[OURS]).sum())
assert n_lost > len(accuracy) / 2
html(shown(awkward, "accuracy", "case"))

# %% [markdown]
# Boosting is the better model for {eval}`n_lost` of the {eval}`len(accuracy)` on which it ran, by up to
# {eval}`f"{-ahead.min() + 0.0005:.3f}"`.
#
# ## Causes in real cells
#
# The Sachs data has the levels of 11 proteins in single cells, and a consensus causal graph. We fit their
# logarithms under the two general stimulations. Seven more experiments each aimed a reagent at one
# protein. For each we show the protein that `diagnose` names most often, and the one that most often has
# the largest z-score.

# %% tags=["hide-input"]
sachs = suite("sachs")
right = sachs[["ours", "z-score"]].eq(sachs.target, axis=0).sum()
assert right["ours"] <= min(2, right["z-score"])
sachs.set_index("target")[["ours", "z-score", "flagged"]].round(2).rename(
    columns={"flagged": "share of cells with a cause"}
)

# %% [markdown]
# The method fails here. It names {eval}`int(right["ours"])` of the seven targets, and the z-score names
# {eval}`int(right["z-score"])`. Most reagents change a protein's activity and not its measured level, so
# the mechanism that moves is often another one.
#
# ## A citation graph
#
# Cora links 2,708 papers by their citations {cite:p}`mccallum2000,sen2008`. We use the standard 140
# labels and 1,000 test nodes {cite:p}`yang2016`, and five seeds. Rows are scaled to unit length, and
# reduced to 64 principal components. A noisy node gets $\tau = 4$, a wrong edge is moved to a random pair,
# and each hub is linked to half of the nodes.
#
# SGC {cite:p}`wu2019` smooths the rows, then fits a logistic regression. We first scale its rows to
# one length, which protects it from noisy nodes, and choose its hops and its penalty on 500 validation labels that
# our model never sees. *Equal weights* is our model with every row trusted alike.

# %% tags=["hide-input"]
cora = suite("cora")
accuracy, own = means(cora, "case", "model").accuracy.unstack(), ours_of(cora, "case")
ahead = accuracy[OURS] - accuracy["SGC"]
found = means(cora, "case", "model").edge_auroc["30% wrong edges"]
assert (accuracy[OURS] >= accuracy["no graph"] - 0.005).all() and own.ece.max() < 0.06
assert abs(ahead["clean"]) < 0.015 and own.accuracy["clean"] < 0.837
assert ahead[["30% noisy nodes", "30% wrong edges", "both"]].min() > 0.01
assert found[OURS] > max(0.87, found["SGC"])
html(shown(cora, "accuracy", "case"))

# %% [markdown]
# On the clean graph we score {eval}`f"{own.accuracy['clean']:.3f}"`. On 1,000 nodes that cannot be told
# from SGC, or from the 0.815 published for a graph convolutional network {cite:p}`kipf2017`. It is below
# the 0.837 that the Deep Graph Library's example reports for APPNP {cite:p}`gasteiger2019`. Our lead
# comes when nodes or edges go bad, and a useless graph costs nothing. The ECE is at most
# {eval}`f"{own.ece.max():.3f}"`. With 30% wrong edges, `edge_trust` finds them with an AUROC of
# {eval}`f"{found[OURS]:.3f}"`, against {eval}`f"{found['SGC']:.3f}"` for the cosine of an edge's ends.
#
# ## Neighbours that are not alike
#
# Chameleon links Wikipedia pages, whose class is their traffic. In Minesweeper a cell's label shows only in
# its neighbours' features. We use the ten published splits. *As a new graph* is our model when no
# neighbour's label is known. The rivals are logistic regressions and boosting, tuned on validation labels.

# %% tags=["hide-input"]
unlike = suite("unlike_neighbours")
unlike["score"] = unlike.auroc.fillna(unlike.accuracy)
rivals = unlike[~unlike.model.isin(["as a new graph", "no graph"])]
ahead = lead(rivals, "score", "data")
assert ahead["minesweeper"] > 0.015 and ahead["chameleon"] < -0.015
titles = {"chameleon": "Chameleon, accuracy", "minesweeper": "Minesweeper, AUROC"}
html(shown(unlike, "score", "data").T.rename(columns=titles))

# %% [markdown]
# We lead by {eval}`f"{ahead['minesweeper']:.2f}"` on Minesweeper. On Chameleon our model and most rivals get
# 64 principal components, and are level. SGC on all the columns beats us by
# {eval}`f"{-ahead['chameleon']:.2f}"`.
#
# ## Time and memory
#
# Times are CPU seconds on one thread, against a rival in the same run. The rows are from the synthetic
# world, with 64 columns. The MLP has 128 hidden units, trains on ten noisy copies of the rows, and stops
# early.

# %% tags=["hide-input"]
speed = means(suite("speed"), "task").drop(columns="seed")
speed["ratio"] = speed.ours / speed.other
ratio = speed.ratio
assert ratio["fit"] <= 1 / 5 and 1 < ratio["predict"] < ratio["noisy"]
assert ratio["memory"] <= 1 and ratio["growth"] <= 12
speed.round(2).rename(
    {
        "fit": "fit 3,000 rows, against the MLP",
        "predict": "predict 300,000 clean rows, against the MLP",
        "noisy": "predict 100,000 noisy rows, against the MLP",
        "memory": "extra MB to predict those, against their size",
        "growth": "fit 200,000 rows, against 20,000",
        "intents": "predict 6,350 CLINC150 rows, against logistic regression",
        "query": "predict 260 of them one by one, against the same",
    }
)

# %% [markdown]
# We fit {eval}`f"{1 / ratio['fit']:.0f}"` times as fast as the MLP. Predicting takes
# {eval}`f"{ratio['predict']:.1f}"` times as long on clean rows, and {eval}`f"{ratio['noisy']:.0f}"` times
# on rows with mixed noise, which are weighed both as clean and as noisy.
#
# The next table has about 5,000 digits, against an MLP that trains on noisy copies and gets zeros in the
# gaps. Its last row has 100 noisy rows of 500 columns in 50 groups, against our own model without groups.

# %% tags=["hide-input"]
damaged = suite("damaged_speed").assign(ratio=lambda rows: rows.ours / rows.other)
assert means(damaged, "task").ratio.idxmax() == "digits with gaps"
damaged.groupby("task", sort=False).ratio.agg(["mean", "sem"]).round(1).set_axis(
    ["our time over the other's", "standard error"], axis=1
)

# %% [markdown]
# Rows with gaps cost the most, as each pattern of gaps needs a small linear solve of its own.
#
# NGBoost {cite:p}`duan2020` also gives each row a covariance. We predict four latent columns under mixed
# noise. All train on the same clean rows, but for one NGBoost that gets them with that noise. Both
# NGBoosts stop early. The score is the negative log-likelihood of a test row, so lower is better.

# %% tags=["hide-input"]
boost = means(suite("ngboost"), "model").drop(columns="seed")
faster = boost.seconds.iloc[2:].min() / boost.seconds.iloc[:2].max()
ridge, denoised, on_clean, on_noisy = boost.nll
assert faster >= 100 and denoised < on_noisy < ridge < on_clean
boost.round(2)

# %% [markdown]
# The ridge fits at least {eval}`f"{faster:,.0f}"` times as fast. It loses by
# {eval}`f"{ridge - on_noisy:.2f}"` to the NGBoost that has seen the noise, which learns to shrink its
# means. With `denoise=True` the ridge shrinks them too, and wins.
#
# Last comes a fit on a graph with five edges a node, 32 columns, and a tenth of the nodes labelled. The
# memory is the whole process's peak, and there are two seeds.

# %% tags=["hide-input"]
growth = means(suite("graph_growth"), "nodes")[["seconds", "GB"]]
factor = growth.iloc[1] / growth.iloc[0]
assert growth.GB.max() < 4 and factor.GB < 10 and factor.seconds < 20
growth.round(2)

# %% [markdown]
# Ten times the edges take {eval}`f"{factor.seconds:.1f}"` times as long.
#
# ## Summary
#
# - Gaps and broken sensors cost little, and the model says where they are.
# - On clean tables boosting is often more accurate than our classifier, so put it behind the encoder.
# - An untaught shift leaves it at the accuracy of logistic regression. A few hundred examples, or thirty
#   labels under drift, recover much of the loss and the calibration.
# - A graph helps most when its nodes or edges are partly bad. The causal graph failed on real cells.
