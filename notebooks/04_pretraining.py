# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Pretraining
#
# We have windows, an objective and a network. This chapter puts them together, and then
# looks closely at what the loss does and does not tell us. What we find leads to a cheaper
# recipe.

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
import torch

import bfm2
from bfm2.evaluation.spectra import band_powers
from bfm2.flow.matching import arc_path, straight_path, velocity_loss
from bfm2.generation.flows import shaped_prior
from bfm2.training.flow_matching import ArcMatching
from bfm2.training.learner import Learner

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## The paper's recipe
#
# Each step draws a batch of windows, a batch of noise and one flow time for each window.
# It pairs noise with windows, evaluates the loss of chapter 2, and takes a step of Adam.
# Two safeguards surround that step.
#
# **Clipping.** The loss differs a hundredfold between flow times, and a batch of four
# samples only four of them. The gradient $g$ is therefore rescaled to a norm of at most 1,
# so that no single batch can throw the weights far:
# $g \leftarrow g \,/ \max(1, \lVert g \rVert)$.
#
# **Averaging.** At a constant learning rate the weights $\theta$ never settle. They wander
# around a good solution, and their moving average lies closer to it than they do. Every
# 10 steps,
#
# $$
# \bar\theta \leftarrow \rho\,\bar\theta + (1 - \rho)\,\theta, \qquad \rho = 0.995,
# $$
#
# and $\bar\theta$ is the model that we keep. That average remembers about 2,000 steps, so a
# short run would remain mostly its random start. We therefore use
# $\rho = \min(0.995,\ k/(k + 9))$ at the $k$-th update, which changes nothing after the
# first 18,000 steps.

# %%
show.source(Learner.step)

# %% [markdown]
# ## The run
#
# `chapter.pretrained()` calls the library's one pretraining function with this profile's
# settings:
#
# ```python
# model = bfm2.pretrain(train, out, model=name, steps=steps, validation=validation)
# ```
#
# It shows a progress bar and saves every minute. If it is stopped, the same call carries on
# from the last save. On a GPU it runs in bfloat16.

# %%
train, validation = chapter.corpus()
model, folder = chapter.pretrained()
record, history = bfm2.read_record(folder)

# %% tags=["hide-input"]
ours = {
    "Parameters": f"{sum(p.numel() for p in model.parameters()):,}",
    "Windows": f"{len(train):,} of {train.preprocessing.seconds} s",
    "Hours of EEG": f"{len(train) * train.preprocessing.seconds / 3600:.1f}",
    "Steps": f"{record['step']:,}",
    "Batch": record["settings"]["batch_size"],
    "Learning rate": f"{record['settings']['learning_rate']:g}",
}
paper = ["6 M", "36,895 of 30 s", "307", "646,000", "4", "8e-05"]
show.table(pd.DataFrame({"This run": ours}).assign(**{"The paper (quoted)": paper}))

figure, ax = plt.subplots()
plots.losses(ax, history)
ax.set(yscale="log", yticks=[0.05, 0.1, 0.2, 0.5, 1])
ax.yaxis.set_major_formatter("{x:g}")
plt.show()

# %% tags=["nbval-ignore-output"]
final = history["validation_loss"].iloc[-1]
print(f"Loss on held-out subjects: {final:.4f}, after {record['seconds'] / 60:.1f} min")
show.quote(final=f"{final:.3f}")
chapter.expect(final, demo=0.14, within=0.01)

# %% [markdown]
# The training curve is ragged because each point averages only a few flow times. The
# held-out curve is smooth because it uses the averaged weights, and the same windows,
# noise and times on every occasion.
#
# ## Is that a good loss?
#
# The loss ended at {glue:text}`final:.3f`.
# Most of the fall came in the first few dozen steps, and it means little. The target is
# $x_1 - x_0$, and the noise is far larger than the EEG. A network that has merely learned
# to answer "minus the noise" has already removed nine tenths of the loss.
#
# Chapter 2 gave us a better yardstick. For Gaussian data, the best loss at time $t$ is
# $\sigma^2 / \bigl((1-t)^2 + t^2\sigma^2\bigr)$. If the data have a covariance, the formula
# applies to each of its eigenvectors separately, and we average over the eigenvalues
# $\sigma_k^2$:
#
# $$
# \mathcal L^\star(t) = \operatorname*{mean}_k\, \frac{\sigma_k^2}{(1-t)^2 + t^2\sigma_k^2}.
# $$
#
# This is also what the best *linear* filter achieves on data that are not Gaussian. For a
# stationary signal the eigenvectors are sinusoids, so the eigenvalues come from the
# spectrum. That gives three reference models, each of which knows more than the last.

# %%
x = validation.data[:: 1 + len(validation) // 1000]
waves = np.fft.rfft(x, norm="ortho").T  # (frequencies, channels, windows)
cross_spectra = waves @ waves.conj().swapaxes(1, 2) / len(x)

eigenvalues = {
    "knows the variance": np.array([x.var()]),
    "knows the spectrum": cross_spectra.diagonal(0, 1, 2).real,
    "and the channels' covariance": np.linalg.eigvalsh(cross_spectra).clip(0),
}


def linear_loss(variances, t):
    return np.mean(variances / ((1 - t) ** 2 + t**2 * variances))


# %%
@torch.no_grad()
def network_loss(t):
    generator, losses = torch.manual_seed(0), []
    for x_1 in torch.tensor(x[:: 1 + len(x) // chapter.profile.n_probes]).split(1):
        batch = torch.randn(x_1.shape, generator=generator), x_1, torch.tensor([t])
        losses.append(
            velocity_loss(model.network, *(b.to(chapter.device) for b in batch))
        )
    return torch.stack(losses).mean().item()


times = [0.0, 0.3, 0.6, 0.8, 0.9, 0.95, 0.98, 0.995]
measured = [network_loss(t) for t in times]

# %% tags=["hide-input"]
figure, ax = plt.subplots(figsize=(8.5, 3.6))
fine = np.linspace(0, 0.997, 400)
for (name, variances), color in zip(
    eigenvalues.items(), [plots.GREY, plots.AMBER, plots.GREEN], strict=True
):
    ax.semilogy(
        fine,
        [linear_loss(variances, t) for t in fine],
        color=color,
        label=f"Linear: {name}",
    )
ax.semilogy(times, measured, "o", color=plots.BLUE, label="The trained network")
ax.set(xlabel="Flow time t", ylabel="Loss on held-out subjects")
ax.yaxis.set_major_formatter("{x:g}")
ax.legend()
plt.show()

# %% [markdown]
# The loss is tiny for most of the flow and climbs steeply at its end. The reference
# curves are fitted to the held-out windows themselves, which flatters them a little.
#
# In the published run on real EEG, the network lands on the lowest curve. It has
# learned the spectrum, and how the electrodes move together. But it is no better than a
# fixed linear filter: as far as this loss can tell, it has learned a Gaussian model of
# EEG and nothing more. The demo's short run does not get that far.
#
# ## What the network sees
#
# A velocity implies a guess at the clean window. If $v$ were exact, following it for the
# remaining time would arrive at $x_1$:
#
# $$
# \hat x_1 = x_t + (1 - t)\,v_\theta(x_t, t) \;\approx\; \mathbb E\,[\,x_1 \mid x_t\,].
# $$
#
# So a flow model is a denoiser at every level of noise at once. The top row is its input,
# and the bottom row is its guess.

# %% tags=["hide-input"]
x_1 = torch.tensor(x[:1, :, :400], device=chapter.device)
x_0 = torch.randn(x_1.shape, generator=torch.manual_seed(0)).to(chapter.device)
figure, axes = plt.subplots(2, 4, figsize=(8.5, 7.2))
for column, now in enumerate([0.5, 0.8, 0.95]):
    t = torch.tensor([now], device=chapter.device)
    x_t = straight_path(x_0, x_1, t)
    guess = x_t + (1 - now) * model.network(x_t, t).detach()
    plots.traces(
        axes[0, column],
        x_t[0].cpu(),
        f"Input at t = {now}",
        plots.GREY,
        labels=not column,
    )
    plots.traces(
        axes[1, column], guess[0].cpu(), "Its guess", plots.RED, labels=not column
    )
plots.traces(axes[1, 3], x_1[0].cpu(), "The real window", labels=False)
axes[0, 3].axis("off")
plt.show()

# %% [markdown]
# Halfway through the flow the input shows nothing to the eye, and the guess is cautious.
# The waves appear late. To find them, the network has to know which rhythms EEG has and how
# they spread over the scalp. The paper's bet is that this knowledge is what a classifier
# needs.
#
# ## A cheaper recipe
#
# It took thousands of steps to arrive at a Gaussian model, which a covariance would have
# given us in seconds. And one Gaussian is a poor model of EEG. A drowsy window and an alert
# one differ in their spectra and in their maps, and the loss hardly notices. The *shaped*
# recipe, which is ours and not the paper's, makes three changes.
#
# **1. Start from noise that is already shaped like EEG.** We describe a window's *cross-spectrum*
# by its spectrum and its channels' covariance in nine bands. The first 32 principal
# components of that are its code $z$, and a mixture of 16 Gaussians describes the
# codes. The prior draws a code, and then Gaussian noise of that cross-spectrum:
#
# $$
# z \sim \sum_k \pi_k\, \mathcal N(\mu_k, \Sigma_k), \qquad x_0 \sim \mathcal N\bigl(0, C(z)\bigr).
# $$
#
# It is fitted in seconds, before the first step. In training, each window is paired with
# noise of its *own* code. That takes the place of optimal transport.

# %% tags=["hide-input"]
shaped, shaped_folder = chapter.generator()
prior, source = shaped_prior(shaped), torch.manual_seed(0)
alpha = band_powers(x, [(8, 13)]).mean((1, 2))
pair = torch.tensor(x[np.argsort(alpha)[[len(x) // 10, -len(x) // 10]]])
noises = prior.noise(prior.encode(pair), 400, source)

figure, axes = plt.subplots(1, 4, figsize=(8.5, 4.8))
for i, name in enumerate(["Real, little alpha", "Real, much alpha"]):
    plots.traces(axes[2 * i], pair[i, :, :400], name, labels=not i)
    plots.traces(
        axes[2 * i + 1], noises[i], "Noise of its code", plots.GREEN, labels=False
    )
plt.show()

# %% [markdown]
# The real windows belong to held-out subjects, and 32 numbers are all that the noise knows
# about each.
#
# **2. Follow an arc.** Halfway along a straight line between two independent signals, half
# of the variance is gone, and the network must put it back. A quarter circle keeps it:
#
# $$
# x_t = \cos\tfrac{\pi t}{2}\; x_0 + \sin\tfrac{\pi t}{2}\; x_1 .
# $$
#
# If $x_0$ and $x_1$ come from the same Gaussian, the velocity is independent of $x_t$, and
# the best field is zero. So the network starts at zero, and has only to learn how EEG
# differs from the prior.
#
# **3. Even out the scales.** The network sees a signal whose weak frequencies are lifted,
# and each window's error is divided by its amplitude. The learning rate warms up and then
# falls to zero, so no average is needed.

# %%
show.source(arc_path, ArcMatching.forward)

# %% tags=["hide-input", "nbval-ignore-output"]
shaped_record, shaped_history = bfm2.read_record(shaped_folder)
figure, ax = plt.subplots()
plots.losses(ax, shaped_history, "The shaped recipe")
plt.show()

judged = shaped_history["validation_loss"].dropna()
print(
    f"Loss on held-out subjects: {judged.iloc[0]:.4f} at first and "
    f"{judged.iloc[-1]:.4f} after {shaped_record['seconds'] / 60:.1f} min"
)
untrained = {"the prior alone": judged.iloc[0]}
chapter.claim("Held-out loss", judged.iloc[-1], below=untrained, by=0.01)

# %% [markdown]
# The loss is about 1 for a network that does nothing. **On real EEG this curve is flat, and
# that is a finding**: training takes well under 1% off it. Once a window's cross-spectrum is
# known, a network of this size finds almost nothing more to predict. It does learn when
# there is more: the simulated cohort has a comb-shaped rhythm, which no Gaussian has.
#
# Chapter 6 shows that these samples are nevertheless far closer to real EEG than those of
# the paper's recipe, after a fifth of the steps. So `shaped-small` is the default of
# `bfm2.pretrain`, and `model="splitunet"` or `"splitunet-small"` gives the paper's recipe.
#
# A better generator is not a better feature extractor. A network that has little left to
# learn learns little, and [chapter 12](12_benchmark.ipynb) finds better features in the
# paper's recipe. So the chapters on classifying keep to that, and the
# [model that ships](../reference/model-card.md) holds both of this chapter's networks.
#
# ## The checkpoint
#
# The run's folder holds the weights in safetensors format, which cannot carry code.
# With them goes a card that says what the input must be and whose EEG the model has seen.
# The library applies the first to every input, and uses the second to refuse a test on
# those people.

# %%
card = bfm2.load(folder).card
print(card.preset, card.settings)
print(f"{card.preprocessing.band} Hz, notch at {card.preprocessing.mains_hz} Hz")
print(f"{len(card.subjects)} subjects, {len(card.recordings)} recordings")

assert not set(card.subjects) & bfm2.tasks.LOCKED_SUBJECTS

# %% [markdown]
# ## Summary
#
# - The paper's recipe is Adam at a constant rate, with clipped gradients and averaged weights.
# - A falling loss is weak evidence. Compare it with what a linear filter achieves, at each
#   flow time.
# - Times are drawn uniformly, but EEG is visible only in the last part of the flow.
# - The shaped recipe fits the Gaussian part directly. At this size, that leaves its network
#   little that it can learn.
#
# **Try it.** Multiply `x` by 5 before computing the eigenvalues. Where does the steep part
# of the curves move, and what does that suggest about the choice of 100 µV as the unit?
# The [training reference](../reference/training.md) covers long runs and many GPUs.
