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
# # Structure that earns its trust
#
# {nb-download}`Download this chapter as a notebook <structure.ipynb>`
#
# **Is my graph helping? And what does it cost me if it is wrong?**
#
# Rows are often linked in a graph, as articles are by their citations. Each row is then a *node*, and
# the rows that it is linked to are its *neighbours*. Here the paper's Gaussian meets the paper's graph:
# a row's covariance decides how far its mean gives way to those of its neighbours.
#
# In {doc}`our reproduction <results>` a wrong graph did almost as well as the true one, because neither
# did much. Common graph models have the opposite fault: they trust any graph. We want a model that
# gains from any informative graph, loses nothing to a useless one, and says which it was given. It will
# weigh each row, then each edge, and last the graph as a whole.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import rrl
from rrl import datasets, plots, shifts

plots.use_style()

# %% [markdown]
# ## Rows: an uncertain row borrows from its neighbours
#
# Give row $i$ a mean $\mu_i$ and a *precision* $\pi_i$, which is one over the average of its variances.
# To *fuse* the rows is to find new means $z_i$, each near the row's own mean and near those of its
# neighbours. They minimise
#
# $$
# \sum_i \pi_i \lVert z_i - \mu_i \rVert^2 + \lambda \sum_{(i, j) \in S} w_{ij} \lVert z_i - z_j \rVert^2.
# $$ (eq-fuse)
#
# The second term is the paper's ({prf:ref}`prop-laplacian`), and $\lambda$ is its *strength*. Setting
# the gradient to zero makes each fused mean a weighted average:
#
# $$
# z_i = \frac{\pi_i \mu_i + \lambda \sum_j w_{ij} z_j}{\pi_i + \lambda \sum_j w_{ij}}.
# $$ (eq-fused-mean)
#
# This is where uncertainty meets structure. A noisy row has a small $\pi_i$, so it gives way to its
# neighbours and hardly moves them. The $n$ equations form one sparse linear system, which conjugate
# gradients solve.
#
# The fused variance is an average with the same weights. Along each axis, it combines the row's own
# variance $v_i$ with its squared distances to its neighbours:
#
# $$
# \tilde v_i = \frac{\pi_i v_i + \lambda \sum_j w_{ij} (z_i - z_j)^2}{\pi_i + \lambda \sum_j w_{ij}}.
# $$ (eq-fused-variance)
#
# We chose this formula, and it does not follow from Bayes' rule. It is our reading of the paper's
# *structural ambiguity*: a row should be uncertain if its neighbours disagree. `rrl.fuse` computes both
# averages for any encoder's Gaussians. We try it on two *stars*, in each of which a noisy centre is
# linked to three precise rows.

# %%
agree = [[0.5, 2.2], [-1, 0], [0, -0.6], [-0.1, 0.4]]
disagree = [[6.5, 2.2], [3.5, -1], [9.5, -1], [6.5, -3]]
before = rrl.Gaussians(agree + disagree, [[1], [0.02], [0.02], [0.02]] * 2)
stars = rrl.Graph([(hub, hub + k) for hub in (0, 4) for k in (1, 2, 3)], n_nodes=8)
after = rrl.fuse(before, stars, strength=1.0)

# %% mystnb={"figure": {"caption": "Each noisy centre moves to its neighbours, which hardly move. Its 50% region shrinks where they agree (left) and grows where they disagree (right).", "name": "fig-fuse"}, "image": {"alt": "Two star graphs with ellipses before and after fusion."}} tags=["hide-input"]
_, ax = plt.subplots(figsize=(6.5, 3.6))
ax.plot(*before.mean[stars.edges].T, color="lightgrey", linewidth=1)
plots.ellipses(before, level=0.5, label="before", ax=ax)
plots.ellipses(after, level=0.5, label="fused", ax=ax).set_aspect("equal")
plt.show()

moved = np.linalg.norm(after.mean - before.mean, axis=1)
assert after.trace()[0] < before.trace()[0] < after.trace()[4]
assert moved[[0, 4]].min() > 10 * np.delete(moved, [0, 4]).max()

# %% [markdown]
# `ReliableClassifier` needs no labels to find the precisions. It infers each row's noise variance $s_i$
# from how far the row strays from the clean ones, as in {doc}`per_row`, and sets $\pi_i = 1 / (1 + s_i)$.
#
# ## Edges: real, or a random pair?
#
# Suppose that a share $\rho$ of the edges are random pairs. We can make more such pairs by shuffling
# the ends of the edges, and learn to tell the two sets apart. That needs no labels.
#
# We describe each end of a pair by its own row and by the rows of its *other* neighbours. From the two
# descriptions we compute two numbers, together called $f$. One says how alike the descriptions are. The
# other says how well they follow the relation that is usual between the two ends of an edge in this
# graph. Then we compare how often each value of $f$ occurs among edges and among shuffled pairs:
#
# $$
# \frac{p(f \mid \text{edge})}{p(f \mid \text{shuffled})} = \rho + g(f).
# $$ (eq-edge-ratio)
#
# Random edges look just like shuffled pairs, so they contribute the constant $\rho$. Real edges
# contribute the rest, $g$, which we model as a scaled logistic curve. Maximum likelihood fits both
# terms, and by Bayes' rule an edge is real with probability
#
# $$
# t = \frac{g(f)}{\rho + g(f)}.
# $$ (eq-edge-trust)
#
# We call $t$ the *trust* in that edge. `ReliableClassifier.edge_trust` returns it, and the fusion
# multiplies $w_{ij}$ by it.
#
# Our test world has 1,000 rows in four overlapping classes, and only 25 rows of each class have a
# label. It has a graph in which 85% of the edges join rows of one class. We move 30% of its edges to
# random pairs.


# %%
def world(seed, agreement=0.85):
    rng = np.random.default_rng([seed, 2])
    data = datasets.make_world(1000, separation=3, n_inputs=24, random_state=seed)
    graph = datasets.make_communities(data.y, agreement=agreement, random_state=rng)
    chosen = [np.flatnonzero(data.y == k)[:25] for k in range(4)]
    return data.X, data.y, graph, np.isin(np.arange(1000), chosen)


X, y, true_graph, labeled = world(0)
graph = shifts.rewire(true_graph, 0.3, random_state=0)
model = rrl.ReliableClassifier().fit(X, y, graph=graph, labeled=labeled)
trust = model.edge_trust(X, graph)

# %% mystnb={"figure": {"caption": "Edges between classes get less trust, although no label was used to judge them.", "name": "fig-edge-trust"}, "image": {"alt": "Histograms of trust, high for edges within a class and low for edges between classes."}} tags=["hide-input"]
within = np.equal(*y[graph.edges.T])
_, ax = plt.subplots(figsize=(5.5, 2.8))
for name, edges in {"within a class": within, "between classes": ~within}.items():
    ax.hist(trust[edges], np.linspace(0, 1, 26), alpha=0.6, label=name)
ax.set(xlabel="trust in the edge", ylabel="edges")
ax.legend()
plt.show()

real = np.isin(graph.edges @ [1000, 1], true_graph.edges @ [1000, 1])
finds_mixed, finds_moved = roc_auc_score(within, trust), roc_auc_score(real, trust)
assert finds_mixed > 0.8 and 0.6 < finds_moved < finds_mixed - 0.05

# %% [markdown]
# Trust separates edges within a class from edges between classes with an {term}`AUROC` of
# {eval}`f"{finds_mixed:.2f}"`. It finds the moved edges less well, at {eval}`f"{finds_moved:.2f}"`. A
# quarter of them land within a class by chance, and in this world nothing tells those from real ones.
#
# ## The graph: what do neighbours say?
#
# Fusion assumes that neighbours are alike. A buyer's neighbours are sellers, however, and that is just
# as informative. So the classifier sees several *views* of a node, each of which is a block of extra
# columns. A *hop* is one step along an edge, and a node's *degree* is its number of edges.
#
# | View | It helps when |
# |---|---|
# | The fused row | neighbours are alike |
# | The mean of the rows one, two and three hops away | each class has typical neighbours, alike or not |
# | Random nonlinear features of neighbours' rows and of those means | that relation is curved |
# | Its degree, and its neighbours' | classes differ in how well they are connected |
# | The known labels one and two hops away, with its own hidden in training | labels are many and rows say little |
#
# A hundred labels cannot fit so many columns freely. Stack view $v$ of the labelled nodes in a matrix
# $F_v$, and give its regression weights a Gaussian prior of variance $\theta_v$. Let $y_k$ mark with 1
# the labelled nodes of class $k$, and the others with 0, and subtract its mean. Averaged over the
# weights, a regression with noise of variance $\sigma^2$ makes $y_k$ Gaussian:
#
# $$
# y_k \sim \mathcal N\Big(0,\; \sigma^2 I + \sum_v \theta_v F_v F_v^\top\Big).
# $$ (eq-evidence)
#
# The density of the labels under this model is called the marginal likelihood, or *evidence*. We
# maximise it over $\theta$, which switches off any view that does not help. The evidence of the fused
# view alone chooses $\lambda$. Unlike held-out accuracy, the evidence uses every label at once and
# varies smoothly, which matters when labels are few.
#
# Logistic regression under these priors then classifies the nodes, pooled with the graph-free
# classifier. The graph is kept only if it clearly raises the evidence, and improves the prediction of
# held-out labels too.

# %%
print(f"trust in the graph: {model.graph_trust_:g}")
print(f"held-out accuracy with it: {model.graph_scores_['with']:.2f}")
print(f"and without it: {model.graph_scores_['without']:.2f}")

# %% tags=["hide-input"]
assert model.graph_scores_["with"] > model.graph_scores_["without"]
assert model.graph_trust_ >= 1

# %% [markdown]
# The attributes `graph_trust_` and `graph_scores_` answer the chapter's first question. A
# `graph_trust_` of {eval}`f"{model.graph_trust_:g}"` is the chosen $\lambda$, scaled so that a typical
# row's neighbours together count that many times as much as the row itself, if its edges are fully
# trusted. A trust of 0 means that the graph is ignored.
#
# ## Does uncertainty add to structure?
#
# The paper expects that uncertainty and structure together beat either alone. `ReliableClassifier`
# cannot settle that, because with a graph it also gains edge trust, more views and a pool of
# classifiers. So we build a small pipeline with just two switches, and change nothing else.
#
# The *uncertainty* switch gives each row a precision. The rows of our world lie near a subspace, so we
# read a row's noise from the four directions in which the rows vary least.


# %%
def precisions(rows):
    quiet_axes = np.linalg.eigh(np.cov(rows.T))[1][:, :4]
    noise = np.mean((rows @ quiet_axes) ** 2, axis=1)
    signal = np.median(np.mean(rows**2, axis=1))
    return 1 / (1 + noise / signal)


# %% [markdown]
# The *structure* switch allows a strength above 0. Every variant multiplies its rows by their
# precisions, which are all 1 if the first switch is off. It then fuses them, and fits the same ridge
# classifier. Leave-one-out error on the labelled rows chooses its penalty and its strength.


# %%
def accuracy(rows, precision, strengths, y, graph, labeled):
    z = rrl.Gaussians(rows * precision[:, None], 1 / precision[:, None])
    results = []
    for strength in strengths:
        fused = rrl.fuse(z, graph, strength).mean
        fused /= fused.std()
        ridge = RidgeClassifierCV(np.geomspace(1, 1e4, 9))
        ridge.fit(fused[labeled], y[labeled])
        results.append((ridge.best_score_, ridge.score(fused[~labeled], y[~labeled])))
    return max(results, key=lambda result: result[0])[1]


STRENGTHS = [0, 0.1, 0.3, 1, 3]
EQUAL = np.ones(1000)

# %% [markdown]
# We add noise of $\tau = 4$ to 30% of the rows, and move a quarter of the edges to random pairs. The
# paper's edge flips would not do here: on a sparse graph, even a small $p$ adds more edges than there
# were. A fifth variant is the simplest alternative to a precision, which scales every row to length 1.


# %%
def damaged_world(seed, wrong):
    X, y, graph, labeled = world(seed)
    rng = np.random.default_rng([seed, 3])
    noisy = shifts.gaussian_noise(X, 4.0 * (rng.random(len(X)) < 0.3), rng)
    return noisy - noisy.mean(axis=0), y, shifts.rewire(graph, wrong, rng), labeled


def ablation(seed):
    rows, *task = damaged_world(seed, wrong=0.25)
    return {
        "neither": accuracy(rows, EQUAL, [0], *task),
        "uncertainty": accuracy(rows, precisions(rows), [0], *task),
        "structure": accuracy(rows, EQUAL, STRENGTHS, *task),
        "both": accuracy(rows, precisions(rows), STRENGTHS, *task),
        "structure, rows of length 1": accuracy(
            normalize(rows), EQUAL, STRENGTHS, *task
        ),
    }


runs = pd.DataFrame(map(ablation, range(8)))
runs.agg(["mean", "std"]).T.rename(
    columns={"mean": "accuracy", "std": "spread over 8 seeds"}
).round(3)

# %% tags=["hide-input"]
gain = runs.both - runs[["uncertainty", "structure"]].max(axis=1)
over_simple = runs.both - runs["structure, rows of length 1"]
assert (
    gain.min() > 0.03 and 2 * over_simple.sem() < over_simple.mean() < gain.mean() / 2
)

# %% [markdown]
# The pair beats the better of the two alone in every seed, by {eval}`f"{gain.mean():.2f}"` on average.
# Without precisions, each noisy row pollutes its neighbours. But most of that harm can be avoided more
# simply. Against rows of length 1, precisions gain only {eval}`f"{over_simple.mean():.3f}"`, with a
# standard error of {eval}`f"{over_simple.sem():.3f}"`.
#
# ## As the graph gets worse
#
# Now we return to `ReliableClassifier`, and move a growing share of the edges. Its rivals *smooth* rows
# of length 1, which is to fuse them with equal precisions. One tunes its strength as above, and the
# other always uses a strength of 3.


# %%
def contest(rows, y, graph, labeled):
    model = rrl.ReliableClassifier().fit(rows, y, graph=graph, labeled=labeled)
    unit_rows = normalize(rows - rows.mean(axis=0))
    accuracies = {
        "ours": model.score(rows, y, graph=graph, labeled=~labeled),
        "ours, no graph": model.score(rows, y, labeled=~labeled),
        "tuned smoothing": accuracy(unit_rows, EQUAL, STRENGTHS, y, graph, labeled),
        "fixed smoothing": accuracy(unit_rows, EQUAL, [3], y, graph, labeled),
    }
    for name, value in accuracies.items():
        yield {"model": name, "accuracy": value, "trust": model.graph_trust_}


def trial(seed):
    return lambda rng, wrong: contest(*damaged_world(seed, wrong))


table = rrl.sweep(trial, {"wrong": [0, 0.25, 0.5, 1]}, seeds=3)

# %% mystnb={"figure": {"caption": "Left: our model leads while some of the edges are right. On a random graph it falls back to its answer without one. Means over three seeds, ± 1 standard deviation. Right: trust falls to zero on a random graph. Each dot is one fit.", "name": "fig-structure-variants"}, "image": {"alt": "Accuracy of four models, and learned trust, against the share of wrong edges."}} tags=["hide-input"]
share = "share of wrong edges"
table = table.rename(columns={"wrong": share})
fits = table.query("model == 'ours'")
median = fits.groupby(share).trust.median()
_, (left, right) = plt.subplots(1, 2, figsize=(6.6, 3.3), width_ratios=[3, 2])
plots.lines(table, share, "accuracy", by="model", ax=left)
right.plot(fits[share] + 0.03 * (fits.seed - 1), fits.trust, ".C0")
right.plot(median, "C0")
right.set_yscale("symlog", base=2, linthresh=1)
right.set_yticks([0, 2, 8, 32], ["0", "2", "8", "32"])
right.set(xlabel=share, ylabel="graph_trust_", ylim=(-0.2, 45))
plt.show()

# %% tags=["hide-input"]
means = table.pivot_table("accuracy", share, "model", sort=False)
middle, ruined = means.loc[0.25], means.loc[1]
assert middle.ours > middle["ours, no graph"] + 0.1
assert middle.ours > middle["tuned smoothing"] + 0.02
assert ruined.ours == ruined["ours, no graph"] < ruined["tuned smoothing"]
assert ruined["fixed smoothing"] < ruined["tuned smoothing"] - 0.02
assert median[0] >= 16 and median[1] == 0
means.round(3)

# %% [markdown]
# With a quarter of the edges wrong, our model scores {eval}`f"{middle.ours:.2f}"`, against
# {eval}`f"{middle['tuned smoothing']:.2f}"` for tuned smoothing and
# {eval}`f"{middle['ours, no graph']:.2f}"` without the graph. On a random graph, fixed smoothing falls to
# {eval}`f"{ruined['fixed smoothing']:.2f}"`. Our model drops that graph, and answers exactly as it would
# without one. That leaves it at {eval}`f"{ruined.ours:.2f}"`, against
# {eval}`f"{ruined['tuned smoothing']:.2f}"` for the tuned rival. Our classifier is weak there, because
# without a graph it expects clean training rows, and here some are noisy.
#
# The strengths tried are 2, 8 and 32, so the trust does not tell a good graph from an excellent one.
#
# ## Unlike neighbours, and new graphs
#
# Next come clean rows on two graphs. In the second, no edge joins two rows of one class.


# %%
def unlike_trial(seed):
    def measure(rng, neighbours):
        return contest(*world(seed, agreement=0.85 if neighbours == "alike" else 0))

    return measure


table = rrl.sweep(unlike_trial, {"neighbours": ["alike", "unlike"]}, seeds=3)
by_model = table.groupby(["neighbours", "model"], sort=False).accuracy
by_model.agg(lambda runs: f"{runs.mean():.3f}\xa0±\xa0{runs.std():.3f}").unstack()

# %% tags=["hide-input"]
alike, unlike = by_model.mean()["alike"], by_model.mean()["unlike"]
assert abs(alike.ours - alike["tuned smoothing"]) < 0.03
assert unlike.ours > max(unlike["ours, no graph"], unlike["tuned smoothing"]) + 0.02
assert unlike["fixed smoothing"] < unlike["ours, no graph"] - 0.05

# %% [markdown]
# The table has means and standard deviations over three seeds. With clean rows and like neighbours,
# plain smoothing does about as well as we do. With unlike neighbours smoothing does harm, while the
# other views raise our accuracy from {eval}`f"{unlike['ours, no graph']:.2f}"` to
# {eval}`f"{unlike.ours:.2f}"`. A graph that helps without fusion gets a `graph_trust_` of 1.
# The {doc}`benchmarks page <benchmarks>` has published graphs of both kinds.
#
# `predict` also takes a new graph over new rows. The trust was earned on the graph of `fit`, so it
# carries over only to graphs of the same kind, and known labels do not carry over at all.
#
# ## A graph over feature groups
#
# The paper's experiments use a different graph, over groups of *columns*, and smooth the means with
# it. But such a graph says which columns correlate, so it belongs in the covariance. Let $C$ be the
# sample covariance, and $C_S$ a copy in which unlinked groups do not correlate. If that copy is not a
# valid covariance, we take the nearest one that is. We use
#
# $$
# (1 - u)\, C + u\, C_S,
# $$ (eq-group-prior)
#
# and shrink it toward a multiple of $I$, as is usual with few rows. The likelihood of held-out rows
# chooses both the amount of shrinkage and $u$, which the model reports as `group_trust_`. We try 64
# columns in a ring of 16 groups, from only 60 rows. The *excess* is the negative log-likelihood of
# fresh rows under the fitted covariance, minus that under the true one, so 0 is perfect.


# %% tags=["hide-input"]
def groups_trial(seed):
    data = datasets.make_world(
        1060, n_groups=16, n_classes=2, between=0.25, separation=3, random_state=seed
    )
    (Z, new), (y, truth) = np.split(data.Z, [60]), np.split(data.y, [60])
    groups, ring = data.feature_groups, data.group_graph

    def loss(covariance):
        residuals = new - data.class_means[truth]
        return -stats.multivariate_normal(cov=covariance).logpdf(residuals).mean()

    def measure(rng):
        for name, columns, graph in [
            ("plain shrinkage", None, None),
            ("true graph", groups, ring),
            ("wrong graph", groups, shifts.rewire(ring, 1, rng)),
            ("wrong groups", rng.permutation(groups), ring),
        ]:
            model = rrl.ReliableClassifier(feature_groups=columns, group_graph=graph)
            yield {
                "prior": name,
                "accuracy": model.fit(Z, y).score(new, truth),
                "excess": loss(model.covariance_) - loss(data.covariance),
                "trust": model.group_trust_,
            }

    return measure


table = rrl.sweep(groups_trial, seeds=3)
by_prior = table.groupby("prior", sort=False)[["excess", "trust", "accuracy"]]
found = by_prior.mean()
by_prior.agg(lambda runs: f"{runs.mean():.2f}\xa0±\xa0{runs.std():.2f}")

# %% tags=["hide-input"]
excess = found.excess
change = found.accuracy["true graph"] - found.accuracy["plain shrinkage"]
assert excess["true graph"] < excess["wrong graph"] < excess["plain shrinkage"]
assert excess["wrong groups"] < 1.05 * excess["plain shrinkage"] and abs(change) < 0.03

# %% [markdown]
# The table has means and standard deviations over three seeds. The true graph cuts the excess from
# {eval}`f"{excess['plain shrinkage']:.1f}"` to
# {eval}`f"{excess['true graph']:.1f}"`. A wrong graph still helps, at
# {eval}`f"{excess['wrong graph']:.1f}"`, because the groups themselves are right. With the columns
# dealt to the wrong groups, we are back near plain shrinkage. The true graph changes accuracy by only
# {eval}`f"{change:+.3f}"`, so a much better covariance need not give a much better classifier.
#
# ## Summary
#
# - Rows and edges are weighed without labels. Labels then decide what each view of a node is worth, so
#   unlike neighbours help too.
# - `graph_trust_` and `graph_scores_` say whether a graph helps. A random one was dropped, but on noisy
#   training rows that left us at {eval}`f"{ruined.ours:.2f}"`, against the tuned rival's
#   {eval}`f"{ruined['tuned smoothing']:.2f}"`.
# - With noisy rows, uncertainty and structure together beat either alone. Simply scaling rows to one
#   length gets most of that gain.
#
# ## Exercises
#
# **1.** Check {eq}`eq-fused-mean` and {eq}`eq-fused-variance` by hand for the centre of the right-hand
# star, which is node 4. Its variance is 1 on both axes.

# %% tags=["solution"]
neighbours = after.mean[5:]
mean = (before.mean[4] + neighbours.sum(axis=0)) / (1 + 3)
variances = (1 + ((mean - neighbours) ** 2).sum(axis=0)) / (1 + 3)
assert np.allclose([mean, variances], [after.mean[4], after.variances[4]])

# %% [markdown] tags=["solution"]
# Here $\pi_4$, $\lambda$ and each weight are 1, so both averages have four equal parts. The variance
# is {eval}`f"{variances[0]:.1f}"` horizontally, where the neighbours disagree, and
# {eval}`f"{variances[1]:.1f}"` vertically.

# %% [markdown]
# **2.** Replace the rows of the test world by pure noise, keep its true graph, and label half of the
# nodes. How accurate is the model on the other half? And on a new graph of the same kind?

# %% tags=["solution"]
noise, half = np.random.default_rng(0).normal(size=(1000, 8)), np.arange(1000) < 500
blank = rrl.ReliableClassifier().fit(noise, y, graph=true_graph, labeled=half)
new_graph = datasets.make_communities(y, random_state=1)
same = blank.score(noise, y, graph=true_graph, labeled=~half)
other = blank.score(noise, y, graph=new_graph, labeled=~half)
assert same > 0.85 and other < 0.5

# %% [markdown] tags=["solution"]
# It scores {eval}`f"{same:.2f}"` on its own graph, where the neighbours' known labels carry the class.
# On the new graph it scores {eval}`f"{other:.2f}"`, because no label is known there and the rows say
# nothing. So a held-out score on one graph can overstate what a model will do on another.
