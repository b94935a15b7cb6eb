# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The clinician study
#
# Statistics catch only the faults that someone thought to measure. The paper therefore
# asked two neurologists to tell generated EEG from real. This chapter describes that
# study, recomputes its statistics, and asks what they support. It then plans, packs and
# analyses a study of our own, whose rating page you can [try below](#rate-it-yourself).
#
# ```{important}
# No clinician has rated this project's samples. The ratings in this chapter are either
# **reconstructed** from the paper's summaries or **simulated**, and each is labelled.
# ```

# %% tags=["parameters"]
profile = "demo"  # or "open", "paper"
device = "auto"  # or "cpu", "cuda"
steps = None  # of pretraining; None takes the profile's
batch_size = None  # likewise

# %% tags=["hide-input"]
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import HTML, display

import bfm2

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## The design
#
# Each reader saw 50 windows of 30 s in shuffled order, 25 real and 25 generated, with no
# examples beforehand and no information about the patient. The display was the bipolar
# montage of this book, at 10 mm/s and 7 µV/mm. They answered on a scale of five:
#
# | 1 | 2 | 3 | 4 | 5 |
# |---|---|---|---|---|
# | definitely real | probably real | unsure | probably fake | definitely fake |
#
# ## The ratings
#
# The paper prints only means, standard deviations and test statistics. Exactly one table of
# counts gives all of them, so the counts can be recovered. They are a **reconstruction**,
# not the authors' data.

# %%
counts = {  # How often each of the ratings 1 to 5 was given.
    ("Reader 1", "real"): [1, 10, 3, 11, 0],
    ("Reader 1", "generated"): [2, 13, 4, 5, 1],
    ("Reader 2", "real"): [2, 5, 10, 5, 3],
    ("Reader 2", "generated"): [4, 10, 10, 1, 0],
}
ratings = bfm2.study.ratings_from_counts(counts)

# %% tags=["hide-input"]
figure, axes = plt.subplots(1, 2, figsize=(8.5, 2.9), sharey=True)
answers = [
    "definitely\nreal",
    "probably\nreal",
    "unsure",
    "probably\nfake",
    "definitely\nfake",
]
for ax, reader in zip(axes, ["Reader 1", "Reader 2"], strict=True):
    for shift, kind, color in [
        (-0.2, "real", plots.INK),
        (0.2, "generated", plots.RED),
    ]:
        ax.bar(
            np.arange(5) + shift, counts[reader, kind], 0.38, color=color, label=kind
        )
    ax.set_xticks(range(5), answers)
    ax.set_title(f"{reader} (reconstructed)")
axes[0].set(ylabel="Windows", yticks=range(0, 13, 4))
axes[1].legend()
plt.show()

# %% [markdown]
# ## Can a reader tell them apart?
#
# Ratings are ordered, but their steps need not be equal, so the test uses ranks. The
# Mann–Whitney statistic takes every pair of a generated window's rating $g_i$ and a real
# window's rating $r_j$, and counts the pairs in which the generated one looked more fake:
#
# $$
# U = \sum_{i,j} \Bigl( [\,g_i > r_j\,] + \tfrac12\,[\,g_i = r_j\,] \Bigr),
# \qquad \text{AUC} = \frac{U}{n_g\, n_r}.
# $$
#
# An AUC of 1 is a reader who is never fooled, and 0.5 is one who cannot tell. The $p$-value
# comes from a normal approximation to $U$, with its variance corrected for ties.

# %%
table = bfm2.study.compare(ratings)
show.table(table.loc[:, "real_mean":"auc"])

# %% [markdown]
# | Quoted from the paper | Real | Generated | U | p |
# |---|---|---|---|---|
# | Reader 1 | 2.96 ± 1.02 | 2.60 ± 1.04 | 251.5 | 0.204 |
# | Reader 2 | 3.08 ± 1.12 | 2.32 ± 0.80 | 188.5 | 0.011 |
# | Pooled | 3.02 ± 1.06 | 2.46 ± 0.93 | 876.0 | 0.007 |
#
# Every figure is reproduced. Now look at the direction. The pooled AUC is
# {glue:text}`auc`, *below* one half: the readers rated generated EEG as more real than real
# EEG, and the paper's own test calls the difference significant.
#
# That is not the same as being indistinguishable. The readers responded to something that
# separates the two groups, and gave it the wrong name. One guess is that the samples are
# tidier than clinical recordings, and closer to the textbook. The pooled $p$-value is also
# doubtful, since it treats 100 ratings of 50 windows as independent.
#
# ## Two kappas
#
# Cohen's kappa compares the observed agreement $p_o$ between two lists of calls with the
# agreement $p_e$ that their frequencies would produce by chance:
#
# $$
# \kappa = \frac{p_o - p_e}{1 - p_e}.
# $$
#
# The paper reports one value, −0.096. Its appendix defines kappa between the readers and the
# truth, while its main text describes it as agreement between the two readers. The counts
# settle which it is not. They fix the kappa against the truth, once we decide what
# "unsure" counts as.

# %%
rules = ["real", "fake", "dropped"]
kappas = {
    f"unsure: {rule}": bfm2.study.compare(ratings, rule)["kappa"] for rule in rules
}
show.table(pd.DataFrame(kappas), 2)
show.quote(auc=f"{table['auc']['pooled']:.2f}")

# %% [markdown]
# No rule gives −0.096 for the pooled ratings, so that value is presumably between the
# readers. We cannot check it, nor the paper's Spearman correlation of 0.052 between them.
# Both depend on which window got which rating, and counts do not say.
#
# ## What could 50 windows have shown?
#
# A test that finds no difference has not shown that there is none. To claim that readers
# cannot tell, we fix a margin $\delta$ beforehand, and must reject both
#
# $$
# \text{AUC} \le 0.5 - \delta \qquad \text{and} \qquad \text{AUC} \ge 0.5 + \delta.
# $$
#
# This is an *equivalence test*, and we use $\delta = 0.1$. Both it and a 95% interval for
# the AUC come from resampling the windows. Here they are for the **reconstructed** readers.
# There is no pooled row, since counts do not say which ratings share a window.

# %%
interval = ["auc", "auc_low", "auc_high", "p_equivalence"]
show.table(table[interval].drop("pooled"), 2)

# %% [markdown]
# Reader 1 looked unable to tell, with $p = 0.204$. Yet their interval holds both pure
# guessing and a strong preference for the fakes, and equivalence is far from shown.
#
# `bfm2.study.power` says in advance what a study can expect. Take two readers, and `n`
# windows of each kind. `difference` is the chance that the pooled interval excludes 0.5, and
# `equivalence` the chance that the equivalence test succeeds.

# %%
plan = bfm2.study.power(n=[25, 100, 200], auc=[0.5, 0.65], readers=2)
show.table(plan, 2, index=False)

# %% tags=["hide-input"]
sizes = np.arange(10, 251, 5)
figure, axes = plt.subplots(1, 2, figsize=(8.5, 3), sharey=True)
for ax, claim, auc, title in [
    (axes[0], "difference", 0.65, "Finding a difference, if the AUC is 0.65"),
    (axes[1], "equivalence", 0.5, "Showing equivalence, if the AUC is 0.5"),
]:
    for readers in (1, 2, 5):
        chance = bfm2.study.power(sizes, auc, readers=readers)[claim]
        ax.plot(sizes, chance, label=f"{readers} reader" + "s" * (readers > 1))
    ax.axvline(25, color=plots.GREY, linestyle=":", label="The paper's size")
    ax.set(xlabel="Windows of each kind", title=title, ylim=(-0.02, 1.02))
axes[0].set_ylabel("Chance of success")
axes[0].legend(loc="lower right")
plt.show()
chances = plan.set_index(["n", "auc"])
show.quote(
    power=f"{chances['difference'][25, 0.65]:.0%}",
    equivalence=f"{chances['equivalence'][100, 0.5]:.0%}",
)

# %% [markdown]
# At the paper's size, two readers whose true AUC is 0.65 are detected only
# {glue:text}`power` of the time, and equivalence is out of reach even if they are guessing.
# With 100 windows of each kind, its chance is {glue:text}`equivalence`. More readers help
# less than more windows, since readers of one picture tend to err together. The curves
# assume a correlation of 0.5 between them.
#
# ## Rate it yourself
#
# `bfm2.study.pack` writes one offline HTML file for each reader, and a key that stays with
# you. Real and generated windows pass the same amplitude rule, filters and renderer. The
# page holds only pictures of equal size, under random names and in an order of its own.
#
# This small pack has four windows from held-out subjects, four from the shaped model of chapter 4,
# and one obvious fake as a check on attention. The table counts the windows that were passed
# over on the way: if the rule rejects many of one kind, the readers see a flattering sample.

# %% tags=["nbval-ignore-output"]
model, _ = chapter.generator()
_, real = chapter.corpus()
generated = bfm2.sample(model, 32, seconds=real.preprocessing.seconds, seed=7)

folder = TemporaryDirectory()
out = Path(folder.name, "pack")
study = bfm2.study.pack(real, generated, out, ["You"], n=4, checks=1, seed=7)
assert study.selection["chosen"].tolist() == [4, 4]
show.table(study.selection)

# %% [markdown]
# Below is the very page that a reader would get. Set the scale, and then answer with the
# buttons or the keys 1 to 5. The windows have the length of the pretraining corpus, and at
# 10 mm/s a short one fills only a strip. The real ones were drawn at random, with whatever
# artefacts stay under 100 µV, which can make them look the less believable.

# %% tags=["nbval-ignore-output"]
page = study.iframe("You")
assert "generated" not in page
display(HTML(page))

# %% [markdown]
# The folded cell holds the key. Compare it with the page's last screen.

# %% tags=["hide-cell", "nbval-ignore-output"]
answer = pd.read_csv(study.key)[["segment", "kind"]]
assert all(segment in page for segment in answer["segment"])
show.table(answer, index=False)
folder.cleanup()

# %% [markdown]
# ## Analysing a study
#
# `bfm2.study.analyse` takes the CSV files that the readers export, and the key. Tables will
# do too. Nine trials are too few, so we invent a study with 150 windows of each kind and six
# checks. Its readers are **simulated**, and never see any EEG: each senses a window's
# "oddness" through noise of their own. We run it twice. The *flawed* generator's windows are
# odder than real ones, and the *perfect* generator's are not.

# %%
rng = np.random.default_rng(0)
kinds = np.repeat(["real", "generated", "check"], [150, 150, 6])
key = pd.DataFrame({"segment": range(len(kinds)), "kind": kinds})


def simulated_study(flaw):
    shift = key["kind"].map({"real": 0, "generated": flaw, "check": 6})
    oddness = shift + rng.normal(size=len(key))
    sheets = []
    for reader in ("Simulated A", "Simulated B"):
        impression = oddness + rng.normal(size=len(key))
        rating = 1 + np.digitize(impression, [-1.2, -0.4, 0.4, 1.2])
        sheets.append(key[["segment"]].assign(reader=reader, rating=rating))
    return bfm2.study.analyse(sheets, key, margin=0.1)


studies = {"flawed": simulated_study(1.2), "perfect": simulated_study(0)}
results = pd.concat({name: result.readers for name, result in studies.items()})
show.table(results[["U", "p", *interval]])

# %% tags=["hide-input"]
groups = {
    "Paper, reconstructed": (table.drop("pooled"), plots.INK),
    "Flawed generator": (studies["flawed"].readers, plots.RED),
    "Perfect generator": (studies["perfect"].readers, plots.BLUE),
}
figure, ax = plt.subplots(figsize=(8, 3.3))
ax.axvspan(0.4, 0.6, color=plots.GREY, alpha=0.15, linewidth=0)
ax.axvline(0.5, color=plots.GREY, linewidth=0.8)
for group, (rows, color) in groups.items():
    labels = [f"{group}: {reader}" for reader in rows.index]
    ax.hlines(labels, rows["auc_low"], rows["auc_high"], color=color)
    ax.plot(rows["auc"], labels, "o", color=color)
ax.invert_yaxis()
ax.set(xlabel="AUC with its 95% interval; the margin is shaded", xlim=(0.1, 0.9))
plt.show()

# %% [markdown]
# The flawed generator is caught. The perfect one's pooled interval lies inside the margin,
# and its small `p_equivalence` is positive evidence that these readers cannot tell. The
# pooled interval resamples each window together with all its ratings, so a second reader who
# merely repeats the first does not narrow it.
#
# Careless readers would look equivalent too, which is why the checks are there. They stay
# out of the statistics, and are counted on their own. With the pairing known, we also get
# the agreement between readers.

# %%
show.table(studies["perfect"].attention)
show.table(studies["perfect"].agreement, 2, index=False)

# %% [markdown]
# The simulated readers agree well beyond chance although neither can tell the kinds apart:
# agreement is no sign of skill. The [manual](../reference/reader-study.md) takes a clinic
# through a study, and says what the blinding does not cover.
#
# ## Summary
#
# - The paper's means, SDs, U and $p$ all follow from one reconstructed table.
# - Its readers did not catch the fakes. They did separate the groups, in the wrong
#   direction.
# - Two readers and 50 windows can reveal a large difference, but cannot establish that
#   there is none. That takes an equivalence test, and a few hundred windows.
# - `power`, `pack` and `analyse` run such a study. Whether this project's samples would
#   pass one is unknown.
#
# **Try it.** Swap the scale for Reader 2, as if they had been told the trick. What are their
# AUC and kappa now? Then ask `power` how many windows a margin of 0.05 would need.
