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
# This chapter solves the flow, looks at the result, and measures it against real EEG.

# %% tags=["parameters"]
profile = "demo"  # or "open", "paper"
device = "auto"  # or "cpu", "cuda"
steps = None  # of pretraining; None takes the profile's
batch_size = None  # likewise

# %% tags=["hide-input"]
import matplotlib.pyplot as plt
import numpy as np

import bfm2
from bfm2.book import plots, show
from bfm2.book.run import start
from bfm2.evaluation.quality import band_power_w1, pattern_scores, quality_table
from bfm2.flow.solve import FIXED_STEP, integrate
from bfm2.sampling import trajectories

run = start(profile, device, steps, batch_size)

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
model, _ = run.pretrained()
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
# Euler's error halves when the cost doubles, and the midpoint method's falls faster. The
# default is 16 midpoint steps, or 32 evaluations.
#
# ## Real beside generated
#
# `bfm2.sample` returns ordinary MNE epochs, in volts, with channel names and positions. We
# compare them with windows of the validation subjects. The ones drawn below are the first
# of each set, and were not picked for their looks.

# %%
epochs = bfm2.sample(model, run.profile.n_generated, seed=0)
generated = epochs.get_data(units="uV") / 100

train, validation = run.corpus()
rng = np.random.default_rng(0)
real = validation.data[rng.permutation(len(validation))[: 2 * len(generated)]]
print(generated.shape, "at", epochs.info["sfreq"], "Hz")

# %% tags=["hide-input"]
figure, axes = plt.subplots(2, 2, figsize=(8.5, 8.6))
for row in range(2):
    plots.traces(axes[row, 0], real[row], "Real")
    plots.traces(axes[row, 1], generated[row], "Generated", plots.RED, labels=False)
plt.show()

# %% [markdown]
# The eye is easily satisfied, so we turn to statistics: the spectrum, the map of each
# rhythm, and the correlations between electrodes.

# %% tags=["hide-input"]
figure, ax = plt.subplots()
plots.spectra(ax, real, "Real", plots.INK)
plots.spectra(ax, generated, "Generated", plots.RED)
ax.set(
    title="Median spectrum, and the middle half of channels and windows",
    ylim=(1e-4, None),
)
ax.legend()
plt.show()

plots.band_maps({"Real": real, "Generated": generated})
plt.show()

figure, axes = plt.subplots(1, 2, figsize=(8.5, 3.8))
for ax, (name, x) in zip(
    axes, {"Real": real, "Generated": generated}.items(), strict=True
):
    correlation = np.mean([np.corrcoef(window) for window in x], 0)
    image = ax.imshow(correlation, vmin=-1, vmax=1, cmap="RdBu_r")
    ax.set_xticks(range(19), model.channels, rotation=90, fontsize=7)
    ax.set_yticks(range(19), model.channels, fontsize=7)
    ax.set_title(name)
figure.colorbar(image, ax=axes, label="Mean correlation", shrink=0.8)
plt.show()

# %% [markdown]
# In the published run on real EEG, the median spectrum is right up to about 35 Hz, with
# a blunter alpha peak. The maps and the correlations have the right outline. Two faults
# stand out. Above 45 Hz, where these recordings are nearly silent, some of the starting
# noise is left over. And the red band is much narrower than the grey one: real windows
# differ from each other, by person and by state, while every generated window is close
# to the average. That is what we should expect of the nearly Gaussian model that
# chapter 4 found.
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

# %% [markdown]
# We add two controls. Real windows of the *training* subjects show the most that a model of
# those people could achieve. Gaussian noise with the training windows' mean log spectrum at
# each channel shows what can be had with no learning at all.

# %%
seen = train.data[rng.permutation(len(train))[: len(generated)]]
log_power = np.log(np.abs(np.fft.rfft(seen, norm="ortho")) ** 2 + 1e-20)
# Euler's constant undoes the downward bias of a periodogram's logarithm.
amplitudes = np.exp((log_power.mean(0) + np.euler_gamma) / 2)
coloured = np.fft.irfft(np.fft.rfft(rng.normal(size=seen.shape)) * amplitudes)

candidates = {"training windows": seen, "B[FM]²": generated, "coloured noise": coloured}
quality = quality_table(candidates, real)

# %% tags=["hide-input", "nbval-ignore-output"]
show.table(quality.rename(columns={"mean": "mean W1", "psnr": "PSNR (dB)"}), 2)
floor, people, ours, noise = quality["mean"]
show.quote(
    floor=f"{floor:.2f}",
    people=f"{people:.2f}",
    ours=f"{ours:.2f}",
    noise=f"{noise:.2f}",
)
run.expect(ours, demo=0.35, within=0.12)

# %% [markdown]
# | Quoted from the paper, on 5,000 TUEG windows | delta | theta | alpha | beta | gamma | mean W1 | PSNR (dB) |
# |---|---|---|---|---|---|---|---|
# | real vs real | 0.147 | 0.147 | 0.180 | 0.165 | 0.141 | 0.156 | 16.32 |
# | B[FM]² | 0.227 | 0.160 | 0.126 | 0.197 | 0.265 | 0.195 | 17.16 |
#
# The two tables cannot be compared number for number. The data and the set sizes differ,
# and the paper states neither its spectral estimator nor the base of its logarithm.
#
# Our samples score {glue:text}`ours`, against a floor of {glue:text}`floor`, and
# {glue:text}`people` for real EEG of other people. Coloured noise scores
# {glue:text}`noise`. **In the published run, then, the model is hardly better by this
# measure than noise with the right spectrum.** Both lack the spread between windows.
# The model has learned correlations between channels that the noise does not have, but
# W1 cannot see them.
#
# PSNR compares each generated window with an unrelated real one, so it is highest for a
# generator that outputs a flat line. The paper's model "beats" real EEG on it, and the
# authors themselves call it uninformative.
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
    [("Generated", generated, plots.RED), ("Real", real[: len(generated)], plots.INK)],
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
# ## Summary
#
# - Sampling solves an ODE, and the steps are best spent near $t = 1$.
# - Band-power W1 needs its floor and its controls. It sees one channel at a time, and no
#   waveform.
# - None of these measures would notice a model that copied its training windows.
#
# **Try it.** Sample 30 s with `seconds=30`. The network takes any length, but are the
# statistics the same as at the length that it was trained on?
