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
# study, recomputes its statistics, and asks what they support.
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
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu, norm

import bfm2
from bfm2.book import plots, show
from bfm2.book.run import start

run = start(profile, device, steps, batch_size)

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
# Try it yourself. Two of these windows are from held-out subjects, and two are from the
# model of chapter 4.

# %% tags=["hide-input"]
model, _ = run.pretrained()
_, validation = run.corpus()
rng = np.random.default_rng(7)
real = validation.data[rng.choice(len(validation), 2, replace=False)]
generated = bfm2.sample(model, 2, seed=7).get_data(units="uV") / 100
trials, order = np.concatenate([real, generated]), rng.permutation(4)

figure, axes = plt.subplots(2, 2, figsize=(8.5, 8.6))
for i, (ax, letter) in enumerate(zip(axes.flat, "ABCD", strict=True)):
    plots.traces(ax, trials[order[i]], letter, labels=i % 2 == 0)
plt.show()

# %% tags=["hide-cell"]
print(
    "Generated:", *(letter for letter, i in zip("ABCD", order, strict=True) if i >= 2)
)

# %% [markdown]
# The folded cell above holds the answer. The real windows were drawn at random, artefacts
# and all, which can make a real one look the less believable.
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
show.table(table.drop(columns=["n_real", "n_generated", "kappa"]))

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
# ## Analysing your own study
#
# `bfm2.study.analyse` takes one row for each rating, and a separate key that the readers
# never see. Both may be CSV files. With the pairing known, it gives the agreement between
# readers too. The readers below are **simulated**: each sees a window's true oddness,
# which is higher for generated ones, through noise of their own.

# %%
rng = np.random.default_rng(0)
key = pd.DataFrame({"segment": range(50), "kind": ["real", "generated"] * 25})
oddness = rng.normal(size=50) + (key["kind"] == "generated")


def simulated_reader(name):
    impression = oddness + rng.normal(scale=0.7, size=50)
    rating = 1 + np.digitize(impression, [-1, 0, 1, 2])
    return pd.DataFrame({"reader": name, "segment": key["segment"], "rating": rating})


sheet = pd.concat([simulated_reader("Simulated A"), simulated_reader("Simulated B")])
analysis = bfm2.study.analyse(sheet, key)
show.table(analysis.readers[["real_mean", "generated_mean", "U", "p", "auc", "kappa"]])
show.table(analysis.agreement, index=False)

# %% [markdown]
# ## What could 50 windows have shown?
#
# A test that finds no difference has not shown that there is none. Below we **simulate**
# one reader of known skill, many times over, and count how often the test notices.


# %% tags=["hide-input"]
def power(auc, n, repeats=1000):
    shift = np.sqrt(2) * norm.ppf(
        auc
    )  # Between two unit Gaussians, this gives the AUC.
    impressions = rng.normal(size=(2, repeats, n // 2)) + np.reshape(
        [shift, 0], (2, 1, 1)
    )
    fake, real = np.digitize(impressions - shift / 2, [-1.5, -0.5, 0.5, 1.5])
    test = mannwhitneyu(fake, real, axis=1, method="asymptotic", use_continuity=False)
    return np.mean(test.pvalue < 0.05)


skills = np.linspace(0.5, 0.85, 15)
curves = {n: [power(auc, n) for auc in skills] for n in (50, 200, 800)}
figure, ax = plt.subplots(figsize=(6, 3.2))
for n, curve in curves.items():
    ax.plot(skills, curve, label=f"{n} windows")
ax.set(
    xlabel="The simulated reader's true AUC",
    ylabel="Chance of p < 0.05",
    ylim=(0, 1.02),
)
ax.legend()
plt.show()
show.quote(power=f"{curves[50][6]:.0%}")

# %% [markdown]
# With 50 windows, a reader whose true AUC is 0.65 is detected only {glue:text}`power` of
# the time. To claim that readers cannot tell, a study needs hundreds of windows, and an
# interval for the AUC that is narrow and lies around 0.5.
#
# ## Summary
#
# - The paper's means, SDs, U and $p$ all follow from one reconstructed table.
# - Its readers did not catch the fakes. They did separate the groups, in the wrong
#   direction.
# - Two readers and 50 windows can reveal a large difference, but cannot establish that
#   there is none.
#
# **Try it.** Swap the scale for Reader 2, as if they had been told the trick. What are their
# AUC and kappa now?
