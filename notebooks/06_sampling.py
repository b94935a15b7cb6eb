# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Sampling
#
# A model that was trained by flow matching can do something that a masked model cannot: it
# can generate EEG from nothing. That also gives us a direct view of what it has learned.
# This chapter solves the flow and audits the result against real EEG. It then puts the
# model to two uses: making labelled data, and repairing a recording.

# %% tags=["parameters"]
profile = "demo"  # or "open", "paper"
device = "auto"  # or "cpu", "cuda"
steps = None  # of pretraining; None takes the profile's
batch_size = None  # likewise

# %% tags=["hide-input"]
import sys

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import bfm2
from bfm2.data.channels import canonical
from bfm2.data.convert import to_epochs
from bfm2.evaluation.quality import band_power_w1, pattern_scores, quality_table
from bfm2.flow.solve import FIXED_STEP, integrate
from bfm2.generation.sampling import trajectories

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## Solving the flow
#
# We draw noise and integrate $dx/dt = v_\theta(x, t)$ from 0 to 1, with torchdiffeq
# {cite:p}`chen2018`. For a step of size $h$, Euler's method trusts the velocity at the
# start. The midpoint method spends a second evaluation to look half a step ahead:
#
# $$
# \begin{aligned}
# \text{Euler:} \quad & x_{t+h} = x_t + h\,v(x_t, t), \\
# \text{midpoint:} \quad & x_{t+h} = x_t + h\,v\bigl(x_t + \tfrac h2 v(x_t, t),\ t + \tfrac h2\bigr).
# \end{aligned}
# $$
#
# The paper names no solver. Chapter 4 showed that little happens until the end of the
# flow, so our steps shrink as they go: step $i$ of $n$ ends at $t = 1 - (1 - i/n)^2$. An
# adaptive solver such as `dopri5` chooses its own steps, from an estimate of its error.

# %%
show.source(integrate)

# %% tags=["hide-input"]
model, _ = chapter.pretrained()
times = [0, 0.75, 0.9375, 1]
path = trajectories(model, 1, times, seconds=2, seed=1)[:, 0]

figure, axes = plt.subplots(1, 4, figsize=(8.5, 4.8))
for ax, t, x in zip(axes, times, path, strict=True):
    color = plots.RED if t == 1 else plots.GREY
    plots.traces(ax, x, f"t = {t:.2g}", color, labels=t == 0)
show.named_figure("cover", figure)

# %% [markdown]
# All four panels have the same scale. Most of the journey goes into shrinking the noise,
# and the EEG is what is left of it.
#
# How many steps are enough? We solve from the same noise in several ways, and compare each
# result with a much finer solution.


# %% tags=["hide-input"]
def solve(**solver):
    calls = []
    with model.network.register_forward_hook(lambda *_: calls.append(1)):
        x = trajectories(model, 1, [0, 1], seconds=2, **solver)[-1]
    return len(calls), x


_, fine = solve(method="rk4", steps=128)
settings = {
    name: [{"steps": n // FIXED_STEP[name]} for n in (4, 8, 16, 32, 64)]
    for name in ("euler", "midpoint")
}
settings["dopri5"] = [{"tolerance": tolerance} for tolerance in (1e-2, 1e-3, 1e-4)]

figure, ax = plt.subplots(figsize=(6, 3.2))
for method, options in settings.items():
    costs, results = zip(
        *(solve(method=method, **option) for option in options), strict=True
    )
    errors = [100 * np.linalg.norm(x - fine) / np.linalg.norm(fine) for x in results]
    ax.loglog(costs, errors, "o-", label=method)
ax.set(xlabel="Network evaluations", ylabel="Error of the sample (%)")
ax.set_xscale("log", base=2)
ax.xaxis.set_major_formatter("{x:g}")
ax.yaxis.set_major_formatter("{x:g}")
ax.legend()
plt.show()

# %% [markdown]
# Euler's error halves when the cost doubles, and the midpoint method's falls faster. For
# the paper's recipe the default is 16 midpoint steps, or 32 evaluations. The shaped recipe
# starts close to where it ends, and takes a single midpoint step.
#
# ## Real beside generated
#
# `bfm2.sample` returns ordinary MNE epochs, in volts, with channel names and positions. We
# compare both recipes with windows of the validation subjects. The ones drawn below are the
# first of each set, and were not picked for their looks.

# %%
shaped, _ = chapter.generator()
n = chapter.profile.n_generated
epochs = {"Paper's": bfm2.sample(model, n), "Shaped": bfm2.sample(shaped, n)}
generated = {name: one.get_data(units="uV") / 100 for name, one in epochs.items()}

train, validation = chapter.corpus()
rng = np.random.default_rng(0)
real = validation.data[rng.permutation(len(validation))[: 2 * n]]
print(generated["Shaped"].shape, "at", epochs["Shaped"].info["sfreq"], "Hz")

# %% tags=["hide-input"]
sets = {"Real": real, **generated}
colors = {"Real": plots.INK, "Paper's": plots.RED, "Shaped": plots.GREEN}
figure, axes = plt.subplots(2, 3, figsize=(8.5, 8.6))
for i, row in enumerate(axes):
    for ax, (name, x) in zip(row, sets.items(), strict=True):
        plots.traces(ax, x[i, :, :600], name, colors[name], labels=ax is row[0])
plt.show()

# %% [markdown]
# The eye is easily satisfied, so we turn to statistics: the spectrum, the map of each
# rhythm, and the correlations between electrodes.

# %% tags=["hide-input"]
figure, axes = plt.subplots(1, 2, sharey=True)
for ax, name in zip(axes, generated, strict=True):
    plots.spectra(ax, real, "Real", plots.INK)
    plots.spectra(ax, generated[name], name, colors[name])
    ax.set_ylim(bottom=1e-4)
    ax.label_outer()
    ax.legend()
figure.suptitle("Median spectrum, and the middle half of channels and windows", size=10)
plt.show()

plots.band_maps(sets)
plt.show()

figure, axes = plt.subplots(1, 3, figsize=(8.5, 3))
for ax, (name, x) in zip(axes, sets.items(), strict=True):
    correlation = np.mean([np.corrcoef(window) for window in x], 0)
    image = ax.imshow(correlation, vmin=-1, vmax=1, cmap="RdBu_r")
    ax.set_xticks(range(19), model.channels, rotation=90, fontsize=6.5)
    ax.set_yticks(range(19), model.channels, fontsize=6.5)
    ax.set_title(name)
figure.colorbar(image, ax=axes, label="Mean correlation", shrink=0.7)
plt.show()

# %% [markdown]
# In the published run on real EEG, the paper's recipe has the median spectrum right up to
# about 35 Hz, with a blunter alpha peak. Its maps and correlations have the right outline.
# Two faults stand out. Above 45 Hz, where these recordings are nearly silent, some of the
# starting noise is left over. And the red band is much narrower than the grey one: real
# windows differ from each other, by person and by state, while every generated window is
# close to the average. That is what we should expect of the nearly Gaussian model that
# chapter 4 found. The shaped recipe draws a cross-spectrum for each window, and so
# has the spread.
#
# ## The paper's measure
#
# For one channel and one band, each window has a log power, so a set of windows gives a
# distribution. The *Wasserstein-1* distance between two such distributions is the area
# between their cumulative curves. For sets of equal size, it is the mean gap between the
# sorted values:
#
# $$
# W_1 = \frac1n \sum_{i=1}^n \bigl\lvert a_{(i)} - b_{(i)} \bigr\rvert .
# $$
#
# The paper averages this over channels and bands. Two samples of the *same* distribution
# also differ, by chance, so the table starts with that floor.

# %%
show.source(band_power_w1)

# %% tags=["hide-input", "nbval-ignore-output"]
quality = quality_table(generated, real)
show.table(quality.rename(columns={"mean": "mean W1", "psnr": "PSNR (dB)"}), 2)
chapter.expect(quality.loc["Paper's", "mean"], demo=0.73, within=0.12)

# %% [markdown]
# | Quoted from the paper, on 5,000 TUEG windows | delta | theta | alpha | beta | gamma | mean W1 | PSNR (dB) |
# |---|---|---|---|---|---|---|---|
# | real vs real | 0.147 | 0.147 | 0.180 | 0.165 | 0.141 | 0.156 | 16.32 |
# | B[FM]² | 0.227 | 0.160 | 0.126 | 0.197 | 0.265 | 0.195 | 17.16 |
#
# The two tables cannot be compared number for number. The data and the set sizes differ,
# and the paper states neither its spectral estimator nor the base of its logarithm.
#
# PSNR compares each generated window with an unrelated real one, so it is highest for a
# generator that outputs a flat line. The paper's model "beats" real EEG on it, and the
# authors themselves call it uninformative.
#
# ## The audit
#
# W1 sees one channel at a time, and no waveform. Coloured noise can score well on it, and a
# copy of the training set would score well too. `bfm2.audit` asks more.
#
# | Column | Compares | Best |
# |---|---|---|
# | band power | The paper's W1 | 0 |
# | correlation, coherence | Each pair of channels: the error of its mean over windows | 0 |
# | kurtosis | W1 of each channel's log kurtosis, which transients raise | 0 |
# | bursts | W1 of how much the alpha envelope varies: its SD over its mean | 0 |
# | AUROC | A forest that tells the sets apart by all of the above, tested on other people | 0.5 |
# | nearest | The distance to the nearest training window at any time shift, over that of held-out windows | 1 |
# | copies | The share of windows for which that ratio is under 0.7 | 0 |
#
# A score means little alone, so every table starts with controls. *Real against real* is
# the floor. *Training windows* are real EEG of other people, and so the most that a model
# of those people could hope for. The *matched Gaussian* has their typical spectrum and
# coherence. *Phase-randomised* windows each keep their own, and lose only their waveform.
# Last, a model is shown beside its *prior*, which is what it gives before any training.

# %%
candidates = {"Paper's": epochs["Paper's"], "Shaped": shaped}
audit = bfm2.audit(candidates, train, validation, n=n, device=chapter.device)

# %% tags=["hide-input", "nbval-ignore-output"]
show.table(audit)
rows = {
    "floor": "real against real",
    "people": "training windows",
    "noise": "matched Gaussian",
    "paper": "Paper's",
    "prior": "Shaped: prior",
    "shaped": "Shaped",
}
for column, suffix in {"band power": "", "AUROC": "_auroc"}.items():
    show.quote(**{k + suffix: f"{audit.loc[v, column]:.2f}" for k, v in rows.items()})
kurtosis = audit["kurtosis"]
control = {"its prior": kurtosis["Shaped: prior"]}
chapter.claim("The error of kurtosis", kurtosis["Shaped"], below=control, by=0.05)
assert audit.loc["training windows", "copies"] == 1

# %% [markdown]
# The paper's recipe has a W1 of {glue:text}`paper:.2f`, where the matched Gaussian has
# {glue:text}`noise:.2f`, and the forest catches it with an AUROC of {glue:text}`paper_auroc:.2f`.
# The shaped recipe scores {glue:text}`shaped:.2f` and {glue:text}`shaped_auroc:.2f`. Real EEG of
# other people scores {glue:text}`people:.2f` and {glue:text}`people_auroc:.2f`.
#
# Now read the prior's row. It alone scores {glue:text}`prior:.2f` and
# {glue:text}`prior_auroc:.2f`. **In the published run, the gain comes from the prior, and not
# from the network.** The samples are, in effect, Gaussian noise of well-chosen
# cross-spectra.
# Do not expect true blinks, spikes or spindles in them.
#
# ### Over three seeds
#
# One run can be lucky. The next three tables come from `make recipes`, which trains the small
# network on the open corpus in 2 s windows. They do not change with this notebook's profile.
# Each cell of the first is a mean and an SD over three seeds, of 256 windows each. The models
# of 800 steps were trained three times; the longer ones were trained once, and sampled three
# times. *Rank 8* is the shaped recipe with a code of 8 numbers.
#
# ```{include} ../results/recipes-cpu.md
# ```
#
# After 800 steps, the shaped recipe beats 8,000 steps of the paper's on every measure of
# realism. It beats the Gaussian on W1 and on the classifier, and it copies nothing. **It
# does not beat its own prior**, and more steps hardly change that. On W1 there is no room
# left, since it is level with the training windows themselves. On kurtosis and on the
# classifier there is room, and the network does not take it.
#
# Two cautions apply. The paper's recipe got the best of three learning rates, at 800 steps,
# and no other tuning. The shaped recipe was designed with these same twelve held-out people
# in view, so its scores may be a little flattering. No locked subject took part.
#
# ### In how few steps?
#
# Here each model starts from the same 64 noises, and takes one or four midpoint steps, or
# 100 Euler steps. The error is relative to the last.
#
# ```{include} ../results/solvers-cpu.md
# ```
#
# Two evaluations give the shaped recipe the scores of a hundred. The paper's needs about
# eight. With only 64 windows, the AUROC is uncertain by more than the gaps between its rows.
#
# Optimal pairing is meant to straighten the paths, so that few steps suffice. We trained the
# paper's recipe for 400 steps with and without it, and sampled with 4 and 8 Euler steps. The
# error is relative to the default solver.
#
# ```{include} ../results/pairing-cpu.md
# ```
#
# Pairing takes about a tenth off the solver's error, in all three seeds. It does not bring
# the samples closer to real EEG: W1 is no better with it than without.
#
# ## Looking for patterns
#
# The paper searches its samples for three clinical patterns, and shows the top scorer of
# each. With $\delta$, $\alpha$ and $\beta$ the band powers averaged over channels:
#
# | Pattern | Score |
# |---|---|
# | Spike | (points beyond 5 SD of their channel) × $\log(1 + \text{median peak-to-peak})$ |
# | Slow wave | $\delta / (\delta + \alpha + \beta) \times \log(1 + \delta)$ |
# | Eyes closed | $\alpha_\text{O1, O2} / \alpha \times \log(1 + \alpha)$ |

# %% tags=["hide-input"]
figure, axes = plt.subplots(2, 3, figsize=(8.5, 8.2))
for row, (name, x, color) in zip(
    axes,
    [("Shaped", generated["Shaped"], plots.GREEN), ("Real", real[:n], plots.INK)],
    strict=True,
):
    scores = pattern_scores(x, model.channels)
    for ax, pattern in zip(row, scores, strict=True):
        title = f"{name}: {pattern}, {scores[pattern].max():.1f}"
        plots.traces(ax, x[scores[pattern].idxmax()], title, color, labels=ax is row[0])
plt.show()

# %% [markdown]
# Take care with such galleries. Every set has a top scorer, whether or not it contains the
# pattern, and a high spike score is not an epileptiform discharge. The real row, which was
# chosen in the same way from as many windows, is there for scale.
#
# ## Asking for a class
#
# With `conditional=True`, a shaped model learns the windows' labels too. A label $c$ acts in
# two places, both with a strength $w$, the *guidance*. It tilts the choice of the code,
# through a logistic regression, and it steers the flow {cite:p}`ho2022`:
#
# $$
# z \sim p(z)\, p(c \mid z)^w, \qquad
# v = v_\theta(x, t) + w\,\bigl(v_\theta(x, t, c) - v_\theta(x, t)\bigr).
# $$
#
# At $w = 0$ the label is ignored, at 1 it is followed, and beyond that it is exaggerated.
# Labelled samples are good if one can learn from them. So we fit the band-power classifier
# of chapter 5 to synthetic windows alone, and test it on real people whom neither the
# generator nor the classifier has seen.

# %%
labelled, *unseen = chapter.split(chapter.profile.tasks[0])
labelled = labelled.select(labelled.table["clean"])
options = {"model": shaped.card.preset, "steps": 1 + chapter.profile.shaped_steps // 2}
out = chapter.folder("conditional", bfm2.pretrain, options, labelled.identity)
teacher = bfm2.pretrain(
    labelled, out, conditional=True, validation=0, device=chapter.device, **options
)
classes = teacher.network.classes


def on_real_people(x, y):
    fitted = bfm2.Classifier("band-power", channels=teacher.channels).fit(x, y)
    truth = np.concatenate([part.table["label"].tolist() for part in unseen])
    chances = np.concatenate([fitted.predict_proba(part) for part in unseen])
    return {
        "balanced accuracy": balanced_accuracy_score(
            truth, fitted.classes_[chances.argmax(1)]
        ),
        "AUROC": roc_auc_score(truth, chances[:, 1]),
    }


scores = {"real windows": on_real_people(labelled, None)}
for guidance in (0, 1, 3):
    parts = [
        bfm2.sample(teacher, n, label=label, guidance=guidance, seed=seed)
        for seed, label in enumerate(classes)
    ]
    scores[f"synthetic, guidance {guidance}"] = on_real_people(
        mne.concatenate_epochs(parts), np.repeat(classes, n)
    )

# %% tags=["hide-input", "nbval-ignore-output"]
show.table(pd.DataFrame(scores).T.rename_axis(columns="Trained on"))
show.quote(testers=str(sum(part.table["subject"].nunique() for part in unseen)))
guided, unguided = (scores[f"synthetic, guidance {w}"]["AUROC"] for w in (1, 0))
chapter.claim("AUROC", guided, above={"unguided windows": unguided}, by=0.1)

# %% [markdown]
# The test has {glue:text}`testers` people, so small differences mean nothing. Chance is 0.5.
# In the published run, guided windows teach the classifier most of what real ones do, and
# unguided ones teach it nothing, as they should. Guidance beyond 1 adds nothing. Synthetic
# windows do not beat the real ones that they came from.
#
# ## Repairing a recording
#
# The prior knows how the electrodes move together in each band. Given the good channels
# $g$, a Gaussian's best guess at the bad ones $b$ is a regression, one for each frequency:
#
# $$
# \hat x_b(f) = C_{bg}(f)\, C_{gg}(f)^{-1}\, x_g(f).
# $$
#
# `bfm2.inpaint` does this with the prior's typical cross-spectrum, and the network has no
# part in it. We add a large variance that all channels share, which makes the answer independent of
# the recording's reference.
#
# A stretch of time in which *all* channels are bad cannot be recovered. There `inpaint`
# samples from the model with the cross-spectrum of the surroundings, and bends the sample so
# that it joins both sides. Here we hide channel C3 and one second of a held-out recording.

# %%
row = chapter.recordings().iloc[0]
raw = mne.io.read_raw(row["file"], preload=True, verbose="error")
raw = raw.rename_channels(canonical).pick(list(shaped.channels)).filter(0.5, 40)

repaired = bfm2.inpaint(shaped, raw, channels=["C3"], spans=[(12, 13)])
print(repaired.info["description"])
print("BAD_FILLED" in repaired.annotations.description)

# %% tags=["hide-input"]
figure, axes = plt.subplots(2, 1, figsize=(8.5, 3.8), sharex=True, sharey=True)
for ax, name in zip(axes, ["C3", "O1"], strict=True):
    for one, label, color in [
        (repaired, "Filled", plots.GREEN),
        (raw, "True", plots.INK),
    ]:
        part = one.copy().crop(10, 14.5)
        uv = part.get_data(name, units="uV")[0]
        ax.plot(10 + part.times, uv, color=color, linewidth=0.8, label=label)
    ax.axvspan(12, 13, color=plots.GREY, alpha=0.15, linewidth=0)
    ax.set(ylabel=f"{name} (µV)", xlim=(10, 14.5))
axes[0].legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
axes[1].set_xlabel("Time (s)")
plt.show()

# %% [markdown]
# The hidden channel is recovered wave by wave. The shaded second is not: it is plausible,
# and it is **invented**. Its `BAD_FILLED` annotation keeps it out of MNE's epochs and of
# our windows, unless you remove that. Every other sample is untouched.
#
# The usual repair is MNE's spherical spline {cite:p}`perrin1989`, which knows only where the
# electrodes are. We hide each channel in turn, and then random groups of four, in clean
# windows of every held-out subject. The error is the RMS of the difference over that of the
# truth.

# %%
groups = {1: [[name] for name in shaped.channels]}
groups[4] = [rng.choice(shaped.channels, 4, replace=False).tolist() for _ in range(8)]
errors = []
for subject, own in validation.table.reset_index().groupby("subject"):
    x = np.hstack(validation.data[own.index[:: 1 + len(own) // 12].to_numpy()])
    stretch = to_epochs(x[None], validation.preprocessing)
    truth = mne.io.RawArray(stretch.get_data()[0], stretch.info)
    for size, hidden in groups.items():
        for names in hidden:
            truth.info["bads"] = names
            splined = truth.copy().interpolate_bads()
            for method, one in [
                ("inpaint", bfm2.inpaint(shaped, truth)),
                ("spline", splined),
            ]:
                wrong = one.get_data(names) - truth.get_data(names)
                error = np.linalg.norm(wrong) / np.linalg.norm(truth.get_data(names))
                errors.append((size, subject, method, error))

# %% tags=["hide-input", "nbval-ignore-output"]
errors = pd.DataFrame(errors, columns=["Hidden channels", "subject", "method", "error"])
by_subject = errors.pivot_table("error", ["Hidden channels", "subject"], "method")
by_subject["inpaint is better"] = by_subject["inpaint"] < by_subject["spline"]
summary = by_subject.groupby("Hidden channels").agg(
    {
        "inpaint": "mean",
        "spline": "mean",
        "inpaint is better": lambda wins: f"in {wins.sum()} of {len(wins)} people",
    }
)
show.table(summary.rename_axis(columns=None).reset_index(), index=False)
show.quote(**{name: f"{summary.loc[1, name]:.2f}" for name in ("inpaint", "spline")})
control = {"the spline": summary.loc[1, "spline"]}
chapter.claim(
    "The error of one channel", summary.loc[1, "inpaint"], below=control, by=0.02
)

# %% [markdown]
# With one channel hidden, the error is {glue:text}`inpaint:.2f` against the spline's
# {glue:text}`spline:.2f`. The people are new to the model, but their laboratories are not. It
# has learned those caps and amplifiers, which a spline cannot, so expect a smaller gain on
# other equipment, or pretrain on your own.
#
# ## Summary
#
# - Sampling solves an ODE. The paper's flow needs eight evaluations or more, and the
#   shaped one needs two.
# - Band-power W1 alone is easy to fool. Read every score beside its controls, and beside the
#   untrained prior.
# - The shaped recipe passes far more of the audit than the paper's does at this size, and
#   owes that to its prior.
# - The same model makes labelled windows, and fills bad channels.
#
# **Try it.** Sample 30 s with `seconds=30`. The network takes any length, but a window has
# only one cross-spectrum. Which column of the audit would you expect to suffer?
