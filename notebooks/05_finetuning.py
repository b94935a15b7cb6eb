# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Fine-tuning
#
# A foundation model is judged by what it transfers. This chapter puts a classifier on the
# pretrained network, follows the paper's protocol, and scores it on people whom it has
# never seen. On real EEG the task is MAT {cite:p}`zyma2019`: is this person resting, or
# doing mental arithmetic?

# %% tags=["parameters"]
profile = "demo"  # or "open", "paper"
device = "auto"  # or "cpu", "cuda"
steps = None  # of pretraining; None takes the profile's
batch_size = None  # likewise

# %% tags=["hide-input"]
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import ConfusionMatrixDisplay, balanced_accuracy_score, roc_curve

import bfm2
from bfm2.evaluation.metrics import classification_scores

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## The split
#
# Weights are fitted on the training subjects. Every choice is made on the validation
# subjects. The test subjects are scored when nothing is left to choose.

# %%
pretrained, _ = chapter.pretrained()
task = chapter.profile.tasks[0]
split = chapter.split(task)

counts = {
    name: [
        part.table["subject"].nunique(),
        *part.table.groupby("label").size(),
        len(part),
    ]
    for name, part in split._asdict().items()
}
columns = ["subjects", "rest", "task", "windows"]
show.table(pd.DataFrame.from_dict(counts, orient="index", columns=columns))
print(f"{sum(map(len, split)):,} windows in all")

# %% [markdown]
# ## From a velocity field to a classifier
#
# The paper feeds in a clean window $x$ with the flow time set to 0, and removes the output
# projection. What remains is a feature map $z$ with $C$ features at each of $E$ electrodes
# and $T$ samples. It is pooled into a vector, in one of two ways, and one linear layer
# gives the class probabilities:
#
# $$
# h_\text{mean} = \frac{1}{ET}\sum_{e,\tau} z_{:,e,\tau} \in \mathbb R^{C},
# \qquad
# h_\text{flatten} = \operatorname{vec} z \in \mathbb R^{CET}.
# $$
#
# Either way, $p = \operatorname{softmax}(Wh + b)$.
#
# The two poolings are opposite extremes. The mean forgets where anything happened.
# Flattening remembers the exact sample, although a rhythm's phase within an arbitrary
# window means nothing.
#
# The choice of $t = 0$ is odd. That is the *noise* end of the flow, where pretraining never
# showed the network any EEG, and the paper tests no other time. We follow it.

# %%
show.source(bfm2.SplitUNet.encode)

# %% [markdown]
# All the weights are then trained by cross-entropy, with AdamW and batches of 32. In MAT,
# rest outnumbers the task three to one. The paper does not say whether it weights the
# classes. We do, by the inverse of their frequency, because the score that it selects on
# counts them equally.
#
# ## Choosing on the validation subjects
#
# The paper fine-tunes with three learning rates and both poolings, for 40 epochs each, and
# keeps the best epoch of the best run. That is what runs here on a GPU.
#
# ```{note}
# On a CPU that would take hours, so **the CPU profiles take a shortcut**. They run the grid
# on frozen features, where only the linear layer learns. The winner then has all its
# weights fine-tuned, once, for one epoch. The small networks also use higher learning
# rates than the paper's.
# ```


# %%
def fine_tune(task, seed=0, heads=("mean", "flatten")):
    train, validation, test = chapter.split(task)
    options = {
        "heads": heads,
        "learning_rates": chapter.profile.learning_rates,
        "epochs": chapter.profile.epochs,
        "frozen_epochs": chapter.profile.frozen_epochs,
        "within_subject": not chapter.simulated
        and bfm2.tasks.TASKS[task].within_subject,
        "seed": seed,
    }
    inputs = pretrained.identity, train.identity, validation.identity
    out = chapter.folder(task, bfm2.finetune_grid, options, *inputs)
    model, grid = bfm2.finetune_grid(
        pretrained, train, validation, out, device=chapter.device, **options
    )
    return (
        model,
        grid,
        bfm2.evaluate(model, test, allow_seen=options["within_subject"]),
    )


tuned, grid, scores = fine_tune(task)


# %% tags=["hide-input", "nbval-ignore-output"]
def show_grid(grid):
    grid = grid.assign(learning_rate=grid["learning_rate"].map("{:g}".format))
    named = {"epoch": "best epoch", "score": "validation balanced accuracy"}
    show.table(grid.drop(columns="run").rename(columns=named), index=False)


show_grid(grid)
chapter.claim("The best score", grid["score"].max(), above={"chance": 0.5}, by=0.2)

# %% [markdown]
# The mean of a small network has very few features to speak with, and flattening has far
# too many. Between the two lies a pooling that is **not in the paper**: for each feature
# at each electrode, take its mean and its log variance over time. These *moments* keep
# where a rhythm is and how strong it is, and forget its phase. We run the same protocol
# with them.

# %%
with_moments, moments_grid, _ = fine_tune(task, heads=["moments"])

# %% tags=["hide-input", "nbval-ignore-output"]
show_grid(moments_grid)
best = moments_grid["score"].max()
chapter.claim("The best score", best, above={"chance": 0.5}, by=0.2)

# %% [markdown]
# ## The scores
#
# With $R_k$ the share of class $k$ that is recognised, *balanced accuracy* is the mean of
# the $R_k$, so chance is 0.5 for two classes whatever their sizes. *Kappa* is the accuracy
# beyond what chance agreement would give. *Weighted F1* averages each class's F1 by its
# size. *AUROC* is the probability that a task window outranks a rest window, and *AUC-PR*
# is the average precision on the task class.
#
# A score needs company, so three simpler classifiers stand beside these. Each is linear, and
# tunes its one setting on the training subjects. One reads log band powers and has no
# network at all. The others read a frozen SplitUNet, pretrained or not, through its
# moments.

# %%
untrained = bfm2.untrained(pretrained.card.preset).to(chapter.device)
rivals = {
    "Band power": "band-power",
    "Frozen SplitUNet, pretrained": pretrained,
    "Frozen SplitUNet, untrained": untrained,
}
probabilities = {
    "Fine-tuned, the paper's poolings": bfm2.predict(tuned, split.test),
    "Fine-tuned, moments": bfm2.predict(with_moments, split.test),
}
for name, model in rivals.items():
    classifier = bfm2.Classifier(model, pooling="moments", plain=False, invariant=False)
    probabilities[name] = classifier.fit(split.train).predict_proba(split.test)

truth = pd.Index(tuned.card.target.classes).get_indexer(split.test.table["label"])
results = pd.DataFrame(
    {name: classification_scores(truth, p) for name, p in probabilities.items()}
).T

# %% tags=["hide-input", "nbval-ignore-output"]
headings = ["Balanced accuracy", "Kappa", "Weighted F1", "AUROC", "AUC-PR"]
show.table(results.set_axis(headings, axis=1))
ours, moments, band, frozen, blank = results["balanced_accuracy"]
show.quote(
    ours=f"{ours:.3f}",
    moments=f"{moments:.3f}",
    band=f"{band:.3f}",
    frozen=f"{frozen:.3f}",
    blank=f"{blank:.3f}",
)
chapter.expect(band, demo=1.0, within=0.05)

# %% [markdown]
# Moments measure power, which random filters pass on too. The mean is a harder test of
# pretraining, since it shows only what the network itself has computed. Both probes
# pass `invariant=False`, to read the EEG with its own reference and gain, as the paper
# does.

# %% tags=["nbval-ignore-output"]
by_mean = [
    bfm2.Classifier(model, pooling="mean", plain=False, invariant=False)
    .fit(split.train)
    .score(split.test)
    for model in (pretrained, untrained)
]
control = {"the untrained network": by_mean[1]}
chapter.claim("Frozen, through its mean", by_mean[0], above=control, by=0.05)

# %% [markdown]
# Those were measured here. The next are **quoted** from the paper, for MAT's published
# split. All but EEGNet are full-size models, pretrained on hundreds or thousands of
# hours. The ± is over five seeds. The published MAT script keeps a 20th channel and
# does not filter, where we use chapter 1's preprocessing.
#
# | Quoted | Balanced accuracy | AUROC | AUC-PR |
# |---|---|---|---|
# | EEGNet | 0.677 ± 0.012 | 0.732 ± 0.011 | 0.576 ± 0.010 |
# | LaBraM-Base | 0.691 ± 0.013 | 0.772 ± 0.009 | 0.600 ± 0.015 |
# | CBraMod | 0.726 ± 0.013 | 0.790 ± 0.007 | 0.627 ± 0.010 |
# | B[FM]² | 0.840 ± 0.022 | 0.840 ± 0.022 | 0.598 ± 0.059 |
#
# Here, the paper's poolings score {glue:text}`ours:.3f`. The same network scores
# {glue:text}`moments:.3f` through its moments, and {glue:text}`frozen:.3f` without any
# fine-tuning. Band power scores {glue:text}`band:.3f`, and an *untrained* network
# {glue:text}`blank:.3f`.
#
# **In the published run on real EEG, the paper's protocol fails at this size**, and the
# validation table had already shown that neither pooling learns much. That is a fact about a
# small network and a shortened protocol, and does not refute the paper. The likely
# reasons are that eight averaged features say too little, and that 152,000 flattened
# ones are far too many for 1,343 windows.
#
# With moments, the fine-tuned network ranks the windows well, as its AUROC shows. But one
# epoch leaves its threshold in the wrong place, so its balanced accuracy is poor.
#
# Nor should the frozen network's good score be read as matching the paper, or as proof that
# pretraining helps. The untrained network is not far behind, and the gaps between those
# rows are smaller than the gaps between test subjects, as we are about to see.

# %% tags=["hide-input"]
figure, axes = plt.subplot_mosaic("AC;BC", figsize=(8.5, 4.8), width_ratios=[1, 1.7])
right = axes.pop("C")
for ax, (name, p) in zip(axes.values(), probabilities.items(), strict=False):
    style = {"display_labels": ["rest", "task"], "cmap": "Blues", "colorbar": False}
    ConfusionMatrixDisplay.from_predictions(truth, p.argmax(1), ax=ax, **style)
    ax.set(title=name, xlabel="Predicted", ylabel="True")
for name, p in probabilities.items():
    right.plot(*roc_curve(truth, p[:, 1])[:2], label=name)
right.plot([0, 1], [0, 1], ":", color=plots.GREY)
right.set(xlabel="Rest called task", ylabel="Task called task", title="ROC curves")
right.legend(loc="lower right", fontsize=8)
plt.show()

# %% [markdown]
# ## Cautions about the published scores
#
# **The test set is a handful of people.** The windows of one person are far from
# independent, so MAT's real sample size is 4, not 192. A ± over seeds says how much the
# optimiser varies. It says nothing of how the score would change with four other people.
# Scoring each subject alone gives an idea of that.

# %% tags=["hide-input"]
subjects = split.test.table["subject"].to_numpy()
figure, ax = plt.subplots(figsize=(8.5, 2.9))
for i, subject in enumerate(np.unique(subjects)):
    own = subjects == subject
    by_model = [
        balanced_accuracy_score(truth[own], p[own].argmax(1))
        for p in probabilities.values()
    ]
    ax.scatter(by_model, np.arange(5) + 0.1 * i - 0.15, label=subject)
ax.axvline(0.5, color=plots.GREY, linestyle=":")
ax.set_yticks(range(5), probabilities)
ax.set(xlabel="Balanced accuracy of one test subject", ylim=(4.6, -0.6))
figure.legend(loc="outside right center")
plt.show()

# %% [markdown]
# **The paper's AUROC equals its balanced accuracy**, to the last digit and ± included, on
# all four of its binary tasks. That is what happens when AUROC is computed from hard
# predictions. The ROC curve then has a single corner, at $(1 - R_0,\ R_1)$, and the area
# under it is
#
# $$
# \tfrac12 (1 - R_0) R_1 + \tfrac12 R_0 (R_1 + 1) = \tfrac12 (R_0 + R_1),
# $$
#
# which is the balanced accuracy. We can produce the same coincidence at will.

# %%
hard = np.eye(2)[probabilities["Band power"].argmax(1)]
from_hard = classification_scores(truth, hard)
print("Equal:", np.isclose(from_hard["auroc"], from_hard["balanced_accuracy"]))

# %% [markdown]
# So the paper's AUROC and AUC-PR are probably understated, and cannot be compared with its
# rivals'. Ours come from probabilities.
#
# Two smaller points concern its other tasks. On TUEV it leads in balanced accuracy, but
# trails LaBraM and CBraMod in kappa and weighted F1. And although it says that it uses its
# rivals' splits, its descriptions of five data sets disagree with their scripts.
#
# ## Every task of this profile
#
# The `paper` profile repeats the protocol for the paper's nine tasks with five seeds each.
# The others have one task and one seed, so this table repeats the run above.

# %% tags=["hide-input", "nbval-ignore-output"]
runs = {
    (name, seed): fine_tune(name, seed)[2]
    for name in chapter.profile.tasks
    for seed in range(chapter.profile.seeds)
}
by_task = pd.DataFrame(runs).T.groupby(level=0)["balanced_accuracy"]
show.table(
    by_task.agg(["count", "mean", "std"]).set_axis(
        ["Seeds", "Balanced accuracy", "SD"], axis=1
    )
)
assert runs[task, 0] == scores

# %% [markdown]
# ## Summary
#
# - The paper reads features at $t = 0$, pools them, and trains everything under a linear
#   head.
# - `bfm2.evaluate` refuses subjects whom the model has seen, in pretraining too.
# - A score means little without a classical baseline, an untrained control and the number of
#   test subjects.
#
# **Try it.** On the validation subjects, compare the poolings `"mean"`, `"moments"` and
# `"layers"` in `bfm2.Classifier(pretrained, pooling=..., plain=False)`.
# [Chapter 12](12_benchmark.ipynb) explains the last, and scores many more people.
