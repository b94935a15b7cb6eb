# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Does flow pretraining really help?
#
# The published scores rest on 4 test subjects in MAT and 11 in Mumtaz, and the paper never tries
# its network *without* pretraining. This chapter tests on all 97 people, gives every network an
# untrained twin, and sets them beside features that need no network at all.
#
# **The short answer is yes, by about five points, if the frozen network is read our way and
# not the paper's.** That does not clearly beat masked pretraining of the same network, and it adds
# nothing to well-chosen spectra and covariances. These are networks of 135 k parameters,
# pretrained for minutes, and the conclusions hold at this scale only.

# %% tags=["parameters"]
profile = "demo"  # or "open", "paper"
device = "auto"  # or "cpu", "cuda"
steps = None  # of pretraining; None takes the profile's
batch_size = None  # likewise

# %% tags=["hide-input"]
import sys
import textwrap

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bfm2

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start
from book.scaffolding.results import read_transfer

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## One call
#
# `bfm2.benchmark` divides the *people* into folds, fits each model without the people of one
# fold, and scores it on them. Whatever must be chosen, such as a penalty or an epoch, is
# chosen among the training people. The interval comes from drawing the test people again
# with replacement, since one person's windows are far from independent.

# %%
windows = chapter.split(chapter.profile.tasks[0]).train
out = chapter.folder("first-benchmark", bfm2.benchmark, windows.identity)
models = {"Band power": "band-power", "Riemannian": "riemann"}
results = bfm2.benchmark(models, windows, out, folds=4, repeats=1)

# %% tags=["hide-input", "nbval-ignore-output"]
show.table(results.table()[["score", "low", "high", "subjects", "chance"]])
chapter.expect(results.table()["score"].min(), demo=1.0, within=0.03)

# %% [markdown]
# The model of chapter 4 has seen these people. It saw no labels, but a network can learn to
# recognise a person without any, so the call refuses it.

# %%
try:
    bfm2.benchmark({"Chapter 4": chapter.pretrained()[0]}, windows, out, folds=4)
except ValueError as error:
    print(textwrap.fill(str(error).split(". ")[0], 80))

# %% [markdown]
# ## The experiment
#
# **Everything below was measured on real EEG** by `make transfer`, and is read from its
# results. It does not change with this notebook's profile.
#
# There are two tasks. In MAT {cite:p}`zyma2019` each person both rests and does arithmetic.
# In Mumtaz {cite:p}`mumtaz2016` each is either depressed or healthy. A network that is
# tested on one was pretrained on the other alone, so it has seen neither the people nor the
# laboratory. All get the same recordings and about the same time, on one core.

# %% tags=["hide-input"]
sections, pretraining = read_transfer("cpu")
names = ["mat", "mumtaz", "mumtaz-low-pass", "mat-tuned", "development"]
mat, mumtaz, low_pass, tuned, development = (sections[name] for name in names)
tasks = {"MAT": mat, "Mumtaz": mumtaz}
BLANK = ", untrained"


def scores_of(task, track="grouped", by="window"):
    """EEGNet has fewer repeats than the rest, so its results stand apart."""
    parts = task.lower(), task.lower() + "-eegnet"
    return pd.concat(sections[part].table(track, by) for part in parts)


def interval(row, sign=""):
    score, low, high = (f"{100 * row[k]:{sign}z.1f}" for k in ("score", "low", "high"))
    return f"{score} ({low} to {high})".replace("-", "−")


def intervals(results, track="grouped", by="window"):
    return results.table(track, by).apply(interval, axis=1)


def gap(results, model, other, track="grouped"):
    return interval(results.difference(model, other, track), "+")


families = {
    "Flow": "splitunet",
    "Masked": "masked",
    "CBraMod": "cbramod",
    "LaBraM": "labram",
}
costs = {
    (f"For {task}, on {corpus}", name): pretraining[f"{family}-{corpus.lower()}-100"]
    for task, corpus in [("MAT", "Mumtaz"), ("Mumtaz", "MAT")]
    for name, family in families.items()
}
show.table(
    pd.DataFrame.from_dict(costs, orient="index").rename(columns=str.capitalize), 1
)

# %% [markdown]
# *Flow* is the paper's recipe on a small SplitUNet. *Masked* is the same network with the same
# optimiser, under CBraMod's objective. If flow matching is what matters, it should beat this.
# The two start from the same weights, so they share the flow's untrained row.
# The SplitUNets pretrain on windows of 2 s and the rivals on 5 s, and LaBraM's steps and
# minutes include its tokenizer's. Every model keeps its preset's learning rate.
#
# Each network is then frozen, and a linear probe reads it. The probe is the same for every
# row, and tunes its own penalty by leaving out one training person at a time.
#
# ## How to read a network
#
# The paper feeds in clean EEG at $t = 0$, where the network has only ever seen pure noise, and
# averages its last layer. Three things can be changed. We can keep each electrode's variance
# over time. We can read every level of the UNet. And we can feed in $t x$ at a time $t$ when
# inputs did look like that. At $t = 0.9$ the noise on the path is about as strong as EEG, so
# that is where the network has had to learn to tell the two apart.

# %%
show.source(bfm2.SplitUNet.layers, bfm2.SplitUNet.on_path)

# %% [markdown]
# Such choices were made **without the published test subjects**, who stayed locked until the
# choices were fixed. This table has MAT's other 32 people. Here and below, a score is
# balanced accuracy in per cent, with its 95% interval, and **chance is 50**.

# %% tags=["hide-input"]
readings = {
    "Flow, mean": "Flow: mean of the last layer at t = 0, as in the paper",
    "Flow, moments": "Flow: moments of the last layer at t = 0",
    "Flow, layers, t = 0": "Flow: all layers at t = 0",
    "Flow, layers, t = 0.5": "Flow: all layers at t = 0.5",
    "Flow, layers": "Flow: all layers at t = 0.9",
    "Flow, layers" + BLANK: "The same, untrained",
    "Shaped, layers": "Chapter 4's shaped recipe: all layers",
    **{
        f"{rival}, {pooling}": f"{rival}: {pooling}"
        for rival in ("CBraMod", "LaBraM")
        for pooling in ("mean", "moments", "flatten")
    },
    "Plain": "Plain features: no network",
    "Ours": "Ours: all layers at t = 0.9, and plain features",
}
scores = intervals(development)
show.table(scores[[*readings]].rename(readings).to_frame("32 subjects"))

# %% [markdown]
# This table uses every second window. Most of the gain over the paper's reading comes from
# keeping each electrode's variance, and $t = 0.9$ is the best of the three times. No gap among
# the better readings is large beside its interval, and with half the windows the untrained
# network is only two points behind. The rivals do best through their moments, so that is how
# they are read from here on.
#
# *Plain* features are the logarithm of each band's covariance matrix, which alone is the
# *Riemannian* row, and the shape of each channel's spectrum. *Ours* sets the network's features
# beside them. It scored highest, and is the default of `bfm2.Classifier`.
#
# The networks also read montages that they never saw, though pretraining hardly shows there.
# The shaped recipe, whose network has little to learn, does no better than an untrained one.

# %% tags=["hide-input"]
montages = {
    "19 electrodes": "",
    "16 bipolar pairs": ", bipolar",
    "4 electrodes": ", four",
}
rows = ["Flow, layers", "Flow, layers" + BLANK, "Shaped, layers"]
by_montage = {
    montage: {row: scores[row + suffix] for row in rows}
    for montage, suffix in montages.items()
}
show.table(pd.DataFrame(by_montage))

# %% [markdown]
# ## The result
#
# Now everyone is scored: three repeats of six folds, without duplicate recordings. To save
# time, Mumtaz gives every fifth window. EEGNet has no pretraining, so it learns from the labels
# for 20 epochs, in one repeat, and keeps the epoch that is best on 15% of its training people.
# Its untrained twin is frozen like the others. Most of these
# people also served to choose the readings, which flatters our rows a little.

# %% tags=["hide-input"]
ROWS = [
    "Band power", "Riemannian", "Plain", "EEGNet", "CBraMod", "LaBraM",
    "Flow, as in the paper", "Masked, layers", "Flow, layers", "Ours",
]  # fmt: skip


def dot(ax, row, y, **style):
    ax.plot(100 * row[["low", "high"]], [y, y], color=style["color"], linewidth=1)
    return ax.plot(100 * row["score"], y, "o", markersize=5, **style)[0]


figure, axes = plt.subplots(1, 2, figsize=(8.5, 4.4), sharey=True)
for ax, task in zip(axes, tasks, strict=True):
    table, keys = scores_of(task), {}
    for y, name in enumerate(ROWS):
        kind = "no network" if y < 3 else "trained"
        color = plots.INK if y < 3 else plots.BLUE
        paired = name + BLANK in table.index
        keys[kind] = dot(ax, table.loc[name], y - 0.14 * paired, color=color)
        if paired:
            style = {"color": plots.RED, "markerfacecolor": "white"}
            keys["untrained"] = dot(ax, table.loc[name + BLANK], y + 0.14, **style)
    ax.axvline(50, color=plots.GREY, linestyle=":")
    title = f"{task}, {table['subjects'].max()} subjects"
    ax.set(title=title, xlabel="Balanced accuracy (%)")
axes[0].set_yticks(range(len(ROWS)), ROWS)
axes[0].invert_yaxis()
figure.legend(keys.values(), keys, loc="outside upper right", ncols=3)
show.named_figure("benchmark", figure)

# %% [markdown]
# Those intervals are wide because people differ. A *paired* difference scores both models on
# the same resampled people, so much of that cancels. These answer the question.

# %% tags=["hide-input"]
pairs = {
    "Flow against its untrained network": ("Flow, layers", "Flow, layers" + BLANK),
    "The same, read as in the paper": ("Flow, as in the paper", "Flow, as in the paper" + BLANK),
    "Flow against masked": ("Flow, layers", "Masked, layers"),
    "Flow against CBraMod": ("Flow, layers", "CBraMod"),
    "Flow against LaBraM": ("Flow, layers", "LaBraM"),
    "CBraMod against its untrained network": ("CBraMod", "CBraMod" + BLANK),
    "LaBraM against its untrained network": ("LaBraM", "LaBraM" + BLANK),
    "Ours against band power": ("Ours", "Band power"),
    "Ours against Riemannian": ("Ours", "Riemannian"),
    "Ours against plain features": ("Ours", "Plain"),
}  # fmt: skip
gaps = {
    f"{task}, {results.table()['subjects'].max()} subjects": {
        name: gap(results, *pair) for name, pair in pairs.items()
    }
    for task, results in tasks.items()
}
show.table(gaps := pd.DataFrame(gaps))
for task, column in zip(("mat", "mumtaz"), gaps.T.to_numpy(), strict=True):
    names = ["gain", "_", "masked", "_", "_", "_", "_", "band", "_", "_"]
    show.quote(
        **{f"{task}_{n}": v for n, v in zip(names, column, strict=True) if n != "_"}
    )

# %% [markdown]
# - **Flow pretraining helps**, by {glue:text}`mat_gain` points on MAT and {glue:text}`mumtaz_gain` on
#   Mumtaz. Both intervals only just clear zero, and they leave out the luck of a single pretraining run.
# - **Read as in the paper, it does not.** A frozen mean of 8 features says little either way. The
#   paper has 32 and trains all the weights, so this does not test its protocol.
# - **The objective is not shown to matter.** Flow is ahead of masking on both tasks, by less than
#   the intervals. CBraMod gains as much from its own pretraining, and LaBraM gains nothing.
# - **We missed our targets**, which were to beat the best classical baseline by 5 points on MAT and 3
#   on Mumtaz. Against band power we gain {glue:text}`mat_band` and {glue:text}`mumtaz_band`, and
#   neither interval clears zero. Against the plain features, the gain is under one point.
#   Crops, eigenvalue spectra, tangent spaces, covariances of the network's features, kernels and
#   forests were tried in development and dropped. Electrode coordinates were not tried.
#
# ### Both tracks, side by side
#
# The published split has so few test subjects that even its intervals are too narrow: four
# people cannot show how much people differ. ECE is the expected calibration error in
# cross-validation, in points: the mean gap between a model's confidence and its accuracy.


# %% tags=["hide-input"]
def both_tracks(task, by_subject=False):
    grouped, published = scores_of(task), scores_of(task, "published")
    columns = {
        f"Folds, {grouped['subjects'].max()} subjects": grouped.apply(interval, axis=1)
    }
    if by_subject:
        columns["One verdict a subject"] = scores_of(task, by="subject").apply(
            interval, axis=1
        )
    columns["ECE"] = 100 * grouped["ece"]
    title = f"Published, {published['subjects'].max()} subjects"
    columns[title] = published.apply(interval, axis=1)
    order = [name + blank for name in [*ROWS, "bfm2-small"] for blank in ("", BLANK)]
    show.table(pd.DataFrame(columns).filter(order, axis=0).rename_axis(columns=task), 1)
    return published["score"]


on_mat = both_tracks("MAT")
on_mumtaz = both_tracks("Mumtaz", by_subject=True)
show.quote(
    shipped_mat=f"{on_mat['bfm2-small']:.3f}",
    shipped_mumtaz=f"{on_mumtaz['bfm2-small']:.3f}",
)

# %% [markdown]
# `bfm2-small` is the [shipped model](../reference/model-card.md) in the default classifier. It was
# pretrained on both corpora, so only the locked subjects can test it. It scores
# {glue:text}`shipped_mat` and {glue:text}`shipped_mumtaz`, where the paper, with a full-size
# fine-tuned network and every window, **reports** 0.840 and 1.000.
#
# **On MAT's four locked subjects, our default does badly**, and so does every row with covariances
# in it. One of the four has rest and arithmetic almost exactly reversed. Covariances can be very
# right or very wrong about a person, and band power is steadier. We did not change the default on
# seeing this, since that would be tuning on the test. It also shows what four subjects are worth:
# their ranking is not that of the folds.
#
# A frozen probe has no random part, so seeds would only repeat it. They matter when all the
# weights learn. These are short fine-tunes on every fourth window of MAT, in batches of 8: one
# epoch for the flow, through its moments, and four for the cheaper rivals, by their own protocols.

# %% tags=["hide-input"]
table = tuned.table("published")
columns = {
    f"Published, {table['subjects'].max()} subjects": intervals(tuned, "published"),
    "Seeds": table["runs"],
    "SD over seeds": 100 * table["sd"],
}
show.table(pd.DataFrame(columns), 1)

# %% [markdown]
# All stay near chance, and far below their frozen probes. Runs this short say that a CPU is better
# spent on frozen features. They say nothing of the paper's 40 epochs.
#
# ## Less data
#
# The paper's headline is that it needs little pretraining data. On the left, the flow takes
# the same steps on 10%, 30% and all of Mumtaz's people. On the right, fewer people have labels.

# %% tags=["hide-input"]
figure, (left, *others) = plt.subplots(1, 3, figsize=(8.5, 3.4))
names = {10: "Flow, layers, 10%", 30: "Flow, layers, 30%", 100: "Flow, layers"}
for x, name in enumerate(names.values()):
    row = 100 * pd.Series(mat.difference(name, "Flow, layers" + BLANK))
    left.plot([x, x], row[["low", "high"]], color=plots.BLUE, linewidth=1)
    left.plot(x, row["score"], "o", color=plots.BLUE)
hours = [f"{p}%\n{pretraining[f'splitunet-mumtaz-{p}']['hours']:.1f} h" for p in names]
left.set_xticks(range(3), hours)
left.axhline(0, color=plots.GREY, linestyle=":")
left.set(
    title="MAT: pretraining data",
    ylabel="Gain over untrained (points)",
    xlim=(-0.5, 2.5),
)

STYLES = {
    "Ours": {"color": plots.GREEN},
    "Plain": {"color": plots.INK},
    "Band power": {"color": plots.GREY},
    "Flow, layers": {"color": plots.BLUE},
    "Flow, layers" + BLANK: {"color": plots.RED, "linestyle": "--"},
}
shares = ["labels 0.125", "labels 0.25", "labels 0.5", "grouped"]
for ax, (task, results) in zip(others, tasks.items(), strict=True):
    curves = pd.DataFrame({track: results.table(track)["score"] for track in shares})
    people = [results.records["Ours", track]["trained_on"] for track in shares]
    for name, style in STYLES.items():
        ax.semilogx(
            people, 100 * curves.loc[name], marker="o", ms=3, label=name, **style
        )
    ax.set_xticks(people, np.round(people).astype(int))
    ax.minorticks_off()
    ax.set(
        title=f"{task}: labels",
        xlabel="People with labels",
        ylabel="Balanced accuracy (%)",
    )
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5)
plt.show()

# %% [markdown]
# Half an hour of EEG from four people gives the same gain as all of it. That is data efficiency of
# a kind, but also a sign that so short a run learns only what every EEG shares: its 1,500 steps
# show it 3.3 hours in all. It says nothing of 307 hours against thousands. With few labels,
# pretraining keeps its lead over the untrained network, but band power is better than both.
#
# ## Controls
#
# **Permuted labels** must score at chance, or something leaks. They are as steady within a
# person as the true ones, so a model that recognised people across folds would do well.
# **Identity** asks the features who is being recorded: the probe learns from the first half
# of each person's windows, and names the rest.

# %% tags=["hide-input"]
columns = {}
for task, results in tasks.items():
    for track in ("permuted", "identity"):
        people, chance = results.table(track)[["subjects", "chance"]].max()
        title = f"{task}, {people:.0f} subjects", f"{track}, chance {100 * chance:.2g}"
        columns[title] = intervals(results, track)
show.table(pd.DataFrame(columns).loc[[*STYLES]])

# %% [markdown]
# Nothing leaks. Scores a little under chance are usual here: whatever class a fold has too much of,
# its training set has too little of. Every kind of feature recognises people well, and pretraining
# makes the network better at it. That is why a split must be by person.
#
# It also suggests a remedy. The next table subtracts each person's mean features before the probe.
# That **uses unlabelled data of the test subject**, with both states in it, so it answers an easier
# question than the rows above. It gains more than any model did.

# %% tags=["hide-input"]
columns = {"From the labels alone": intervals(mat), "Centred on each person": intervals(mat, "centred")}  # fmt: skip
show.table(pd.DataFrame(columns).loc[[*STYLES]].rename_axis(columns="MAT, 36 subjects"))

# %% [markdown]
# **Mumtaz probably has a recording confound.** Power at 42–46 Hz, where scalp EEG has little to say,
# separates its groups as well as any model does. So we rerun it low-passed at 30 Hz. A filter only
# turns the stop band down, which a logarithm undoes, so we also bury it in 0.3 µV of white noise.

# %% tags=["hide-input"]
columns = {"Up to 75 Hz": intervals(mumtaz), "Up to 30 Hz": intervals(low_pass)}
table = pd.DataFrame(columns).loc[["42–46 Hz", "Below 1 Hz", "Riemannian", *STYLES]]
show.table(table.rename_axis(columns="Mumtaz, 61 subjects"))

# %% [markdown]
# The control works: 42–46 Hz falls to chance. Band power loses eight points, while the pretrained
# flow loses almost none, so its gain is not due to that band. But drift below 1 Hz also separates
# the groups, and no filter can show that the rest is depression and not the recording session.
# Treat Mumtaz as a test of features, and not of diagnosis.
#
# ## Summary
#
# - At this scale, flow pretraining makes a frozen SplitUNet about five points better than an
#   untrained one, on both tasks, and level with or a little above band power.
# - Masked pretraining is not clearly worse, and the plain features do as well as any
#   network.
# - How a network is read matters more than how it was pretrained.
#
# **Try it.** Give `bfm2.benchmark` a function of your own, from windows to features, and see if it
# beats `"plain"`. The [reference](../reference/benchmark.md) lists the tracks, and the command that
# reruns this experiment with the papers' networks on a GPU.
