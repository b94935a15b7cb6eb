# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Does the split matter?
#
# The paper credits much of its result to SplitUNet, on the strength of a comparison with
# three other backbones. This chapter reruns that comparison at this profile's size, with the
# same windows, the same objective and the same number of steps for each.
#
# | Backbone | Convolution | How electrodes meet |
# |---|---|---|
# | 1-D independent | 1×3 | Never: each is a separate example |
# | 1-D joint | 1×3 | All at once, as the input planes of the first layer |
# | 2-D | 3×3 | With their neighbours in the list, in every layer |
# | SplitUNet | 1×3, then 3×1 | Likewise, after a nonlinearity |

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
from sklearn.metrics import balanced_accuracy_score

import bfm2
from bfm2.evaluation.quality import quality_table

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## Four runs
#
# All four are settings of one class. The joint backbone needs one adjustment at small sizes.
# Its first layer squeezes all the electrodes into its base width, and 8 features cannot hold
# 19 channels of noise. It keeps the paper's base of 32, and does not widen with depth.

# %%
wide = {"base": 32, "multipliers": [1, 1, 1, 1]} if chapter.profile.size else {}
backbones = {
    "1-D independent": {"backbone": "independent"},
    "1-D joint": {"backbone": "joint", **wide},
    "2-D": {"backbone": "2d"},
    "SplitUNet": {"backbone": "split"},
}
seconds, n_steps = chapter.profile.ablation_seconds, chapter.profile.ablation_steps
runs = {
    name: chapter.pretrained(seconds=seconds, steps=n_steps, settings=settings)
    for name, settings in backbones.items()
}
print(f"{n_steps:,} steps each, on windows of {seconds} s, with one seed")

# %% tags=["hide-input"]
figure, ax = plt.subplots()
histories = {
    name: bfm2.read_record(folder)[1].dropna() for name, (_, folder) in runs.items()
}
for name, history in histories.items():
    ax.plot(history["step"], history["validation_loss"], "o-", markersize=3, label=name)
ax.set(xlabel="Step", ylabel="Loss on held-out subjects", yscale="log")
ax.yaxis.set_major_formatter("{x:g}")
ax.yaxis.set_minor_formatter("{x:g}")
ax.legend()
plt.show()

# %% [markdown]
# ## Samples and features
#
# We judge each model's samples by the band-power W1 of chapter 6. That measure sees one
# channel at a time, so we add the mean error of the correlations between channels.
#
# We judge its features with a frozen probe on the task of chapter 5, scored on the validation
# and test subjects together, whom no model has seen. The paper fine-tunes fully and scores
# the test split alone, so the two tables can be compared only in their ordering.

# %%
_, validation = chapter.corpus(seconds)
real = validation.data[np.random.default_rng(0).permutation(len(validation))[:1000]]
samples = {
    name: bfm2.sample(model, chapter.profile.n_generated).get_data(units="uV") / 100
    for name, (model, _) in runs.items()
}
quality = quality_table(samples, real)


def correlations(x):
    return np.mean([np.corrcoef(window) for window in x], 0)[np.triu_indices(19, 1)]


# %%
task = chapter.split(chapter.profile.tasks[0])


def probe(model):
    """Balanced accuracy for each person."""
    classifier = bfm2.Classifier(model, plain=False).fit(task.train)
    unseen = pd.concat(
        part.table.assign(said=classifier.predict(part)) for part in task[1:]
    )
    return [
        balanced_accuracy_score(own["label"], own["said"])
        for _, own in unseen.groupby("subject")
    ]


by_person = {name: probe(model) for name, (model, _) in runs.items()}

# %% tags=["hide-input", "nbval-ignore-output"]
measured = pd.DataFrame.from_dict(
    {
        name: {
            "Parameters": f"{sum(p.numel() for p in model.parameters()):,}",
            "Held-out loss": histories[name]["validation_loss"].iloc[-1],
            "W1": quality["mean"][name],
            "Correlation error": np.abs(
                correlations(samples[name]) - correlations(real)
            ).mean(),
            "Probe": np.mean(by_person[name]),
            "SD over people": np.std(by_person[name], ddof=1),
        }
        for name, (model, _) in runs.items()
    },
    orient="index",
)
show.table(measured)
print(f"Real against real, W1 is {quality['mean'].iloc[0]:.3f}.")
chapter.expect(measured["Held-out loss"]["SplitUNet"], demo=0.26, within=0.03)

# %% [markdown]
# | Quoted from the paper | W1 on TUEG | Balanced accuracy on MAT | Mean over nine tasks |
# |---|---|---|---|
# | 1-D independent | 1.903 | 0.588 ± 0.078 | 0.674 |
# | 1-D joint | 0.256 | 0.711 ± 0.035 | 0.682 |
# | 2-D | 0.248 | 0.715 ± 0.067 | 0.686 |
# | SplitUNet | 0.195 | 0.840 ± 0.022 | 0.754 |
#
# In the published run on real EEG, one of the paper's findings holds: electrodes have
# to meet somewhere. The independent backbone has the worst loss, and gets the
# correlations between channels badly wrong.
#
# **The advantage of the split does not appear.** The ordinary 2-D network, with about 40%
# more parameters, is slightly ahead on loss and on W1. The joint network, which has a
# weight for each electrode and three times the parameters, learns the correlations far
# better than either, though its W1 is the worst. The four probes differ by much less
# than the people do. Notice too how little W1 penalises the independent backbone, whose
# samples are plainly not EEG.

# %% tags=["hide-input"]
figure, axes = plt.subplots(1, 5, figsize=(8.5, 4.6))
plots.traces(axes[0], real[0], "Real")
for ax, (name, x) in zip(axes[1:], samples.items(), strict=True):
    plots.traces(ax, x[0], name, plots.RED, labels=False)
plt.show()

# %% [markdown]
# ## Limits
#
# On a CPU this is one seed, of networks about a fiftieth of the paper's size, trained for well
# under a hundredth of its steps. It shows which backbone learns fastest at the start, and need
# not hold at the end.
#
# The paper's own table has oddities. Its text says that SplitUNet wins 7 of the 9 tasks and is
# within a point on BCIC-IV-2a, while the table shows 8 wins and a lead of 10 points there. On
# Mumtaz, SplitUNet scores 1.000 ± 0.000 while the other three fall below every supervised
# baseline, on a test set of 11 people with a duplicated recording across its boundary.
#
# **Try it.** The independent backbone cannot correlate its channels, whatever its W1. Why does
# the bipolar montage make its samples look too large?
