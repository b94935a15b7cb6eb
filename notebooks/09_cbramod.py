# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # CBraMod
#
# B[FM]² claims that flow matching beats *masked modelling*: hide part of the signal, and
# learn by predicting it. Its paper only quotes the rivals' scores. This chapter and the next
# build the two best-known rivals, and train them on the same windows.
#
# CBraMod {cite:p}`wang2025` is the more direct of the two. It cuts each channel into
# one-second patches, hides half of them, and asks a transformer to redraw their samples.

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
from matplotlib.colors import ListedColormap

import bfm2
from bfm2.evaluation.spectra import BANDS, band_powers
from bfm2.models.cbramod import CrissCrossBlock, GridAttention
from bfm2.training.masked import MaskedReconstruction

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)
generator = torch.manual_seed(0)

# %% [markdown]
# ## From patches to tokens
#
# A window of $C$ channels and $S$ seconds becomes a $C \times S$ grid of patches
# $p \in \mathbb R^{200}$. Where SplitUNet carries 114,000 positions for 30 s, CBraMod
# carries 570 tokens. Each token is the sum of two views of its patch:
#
# $$
# e = \underbrace{\operatorname{Conv}(p)}_\text{waveform}
# + \underbrace{W\,\lvert \operatorname{FFT}(p) \rvert}_\text{spectrum}.
# $$
#
# Three small convolutions describe the shape of the wave. The Fourier amplitudes describe
# its rhythms regardless of their phase, which convolutions would be slow to learn.
#
# Attention does not know where a token lies, so position has to be added. A table with a
# row for each electrode would tie the model to one montage. CBraMod instead *computes* the
# position code from each token's surroundings, with one convolution over the grid for each
# feature:
#
# $$
# z_{c,s} = e_{c,s} + \sum_{i=-9}^{9}\sum_{j=-3}^{3} w_{i,j} \odot e_{c+i,\,s+j}.
# $$
#
# The kernel is asymmetric: it spans 19 channels, but only 7 seconds. As in SplitUNet, any
# montage fits, and the order of the channels matters.

# %%
show.source(bfm2.CBraMod.embed)

# %% [markdown]
# ## Criss-cross attention
#
# A patch is related most closely to two groups of others: the other channels at the same
# moment, and the same channel at other moments. CBraMod splits each token's features in half,
# and gives one half to each group:
#
# $$
# \operatorname{CrissCross}(z) = \bigl[\,
# \operatorname{Attention}_\text{channels}(z_\text{first half}),\;
# \operatorname{Attention}_\text{seconds}(z_\text{second half})\,\bigr].
# $$
#
# A token then has $C + S$ partners in place of $CS$, and any two tokens are still linked
# after two blocks. The figure finds the partners of one patch by following the gradient.

# %% tags=["hide-input"]
channels = bfm2.Preprocessing().channels
figure, axes = plt.subplots(1, 3, figsize=(8.5, 3.4))
scopes = {
    "channels": "First half: channels",
    "seconds": "Second half: seconds",
    "full": "Full attention",
}
for ax, (scope, title) in zip(axes, scopes.items(), strict=True):
    z = torch.randn(1, 19, 10, 8, requires_grad=True)
    GridAttention(8, 2, scope)(z, rate=0)[0, 8, 4].sum().backward()
    reached = z.grad[0].any(-1).int()
    reached[8, 4] = 2
    colors = ListedColormap(["#e6e8ec", plots.BLUE, plots.RED])
    plots.patch_grid(ax, reached, channels, title, cmap=colors, vmin=0, vmax=2)
plt.show()

# %%
show.source(GridAttention.forward, CrissCrossBlock)

# %% [markdown]
# Twelve such blocks of width 200, and a linear layer back to 200 samples, make up the
# released model. The paper's other kinds of attention and of position code are
# [settings](../reference/models.md) of the same class.

# %%
for name in ["cbramod", "cbramod-small", "cbramod-tiny"]:
    print(f"{name:14} {sum(p.numel() for p in bfm2.untrained(name).parameters()):>10,}")

# %% [markdown]
# ## The objective
#
# Each patch is replaced by zeros with probability one half. The loss is the squared error
# on the hidden set $M$ alone, since the visible patches could simply be copied:
#
# $$
# \mathcal L = \frac{1}{200\,\lvert M \rvert} \sum_{(c,s) \in M}
# \bigl\lVert \hat p_{c,s} - p_{c,s} \bigr\rVert^2 .
# $$
#
# The class has the same two methods as `FlowMatching`, so the same loop trains it:
# `bfm2.pretrain(train, out, model="cbramod-small")`.

# %%
show.source(MaskedReconstruction)

# %%
model, folder = chapter.pretrained("cbramod")
record, history = bfm2.read_record(folder)
print(
    f"{model.card.preset}: {record['step']:,} steps of {record['settings']['batch_size']} windows"
)

_, validation = chapter.corpus()
x = torch.tensor(validation.data[np.linspace(0, len(validation) - 1, 128).astype(int)])
_, mask = MaskedReconstruction(model.network).draw(x, generator)
with torch.no_grad():
    rebuilt = model.network(x.to(chapter.device), mask.to(chapter.device)).cpu()

# %% tags=["hide-input"]
figure, (left, right) = plt.subplots(1, 2, figsize=(8.5, 3.4), width_ratios=[1, 2.4])
plots.patch_grid(
    left,
    mask[0],
    channels,
    "A mask (dark is hidden)",
    cmap=ListedColormap(["#e6e8ec", plots.INK]),
)
plots.losses(right, history)
right.axhline(
    x.square().mean(),
    color=plots.RED,
    linestyle=":",
    label="predicting zeros, held out",
)
right.set_yscale("log")
right.legend()
plt.show()

# %% [markdown]
# ## What it redraws
#
# Under a squared error, the best prediction is the *mean* of all the patches that could have
# been there. Whatever the visible patches do not determine averages to zero. So the dotted
# line, the loss of a flat prediction, is the level to beat.

# %% tags=["hide-input"]
figure, ax = plt.subplots(figsize=(8.5, 4.6))
shown, seconds = [2, 3, 8, 9, 13, 14, 17, 18], min(5, mask.shape[2])
t = np.arange(200 * seconds) / 200
for row, channel in enumerate(shown):
    ax.plot(t, row + x[0, channel, : len(t)] / 0.8, color=plots.INK, linewidth=0.6)
    for second in mask[0, channel, :seconds].nonzero()[:, 0].tolist():
        span = slice(200 * second, 200 * second + 200)
        ax.fill_between(
            [second, second + 1], row - 0.47, row + 0.47, color="#eceef1", linewidth=0
        )
        ax.plot(
            t[span],
            row + rebuilt[0, channel, span] / 0.8,
            color=plots.RED,
            linewidth=0.9,
        )
ax.set_yticks(range(len(shown)), [channels[channel] for channel in shown])
ax.set(xlabel="Time (s)", xlim=(0, seconds), ylim=(len(shown) - 0.4, -0.6))
ax.set_title(
    "A held-out window (black), and what CBraMod draws in the hidden patches (red); rows are 80 µV apart"
)
plt.show()

# %% [markdown]
# We can ask which rhythms it recovers. For each band, this is the share of the hidden
# patches' power that the prediction explains.

# %% tags=["nbval-ignore-output"]
truth, guess = (v.unflatten(2, (-1, 200))[mask][:, None].numpy() for v in (x, rebuilt))
error, power = (
    band_powers(v, BANDS.values()).sum((0, 1)) for v in (guess - truth, truth)
)
show.table(pd.DataFrame([1 - error / power], ["explained"], list(BANDS)), 2)

explained = 1 - np.square(guess - truth).sum() / np.square(truth).sum()
show.quote(explained=f"{explained:.0%}")
chapter.expect(explained, demo=0.45, within=0.06)

# %% [markdown]
# Over all frequencies it explains {glue:text}`explained`. In the published run on real
# EEG, that comes from the slow bands and alpha, which neighbouring electrodes share.
# Beta and gamma are not recovered at all, so the red traces are smoother than EEG. A
# token of 80 features is also too narrow to describe all 200 samples.
#
# This is the argument for flow matching. A masked model is rewarded only for what is
# predictable from the context, while a flow model must account for the whole signal. Whether
# that makes for better *features* is a separate question.
#
# ## Transfer
#
# CBraMod's own protocol flattens all the tokens into a three-layer head, which can be many
# times larger than the network beneath it, and trains everything with a cosine schedule.
# `bfm2.finetune` follows the protocol of whichever model it is given; the small presets use
# the two-layer head. We fine-tune the pretrained network and an untrained one alike.

# %%
results = chapter.with_and_without_pretraining(model)

# %% tags=["hide-input", "nbval-ignore-output"]
show.table(results)
pretrained, untrained = results["auroc"]
chapter.claim("AUROC", pretrained, above={"the untrained network": untrained}, by=0.05)

# %% [markdown]
# These are the task and the test subjects of chapter 5, with one seed on real EEG, so its cautions apply.
# CBraMod's protocol does not weight the classes, and it chooses the epoch by AUROC, so
# that is the column to read. In the published run both networks call every window
# "rest", the commoner class, and pretraining did *not* improve the AUROC. A few minutes
# of pretraining says little about the released model, which took days on four GPUs.
#
# ## The released weights
#
# ```python
# model = bfm2.import_official("cbramod", "pretrained_weights.pth")
# ```
#
# This opens the authors' checkpoint, strictly and without running any code in it. We have
# not had that file. The importer was checked on reproducible stand-in weights in the
# official layout, where it matches the official code's outputs within a relative error of
# $10^{-4}$.
#
# ## Summary
#
# - A token is one second of one channel, described by its waveform and its spectrum.
# - Half of each token attends across channels, and the other half across time.
# - The objective rewards the predictable part of a hidden patch, and nothing else.
#
# **Try it.** Hide a whole second on every channel at once, and then a whole channel for
# every second. Which can the model redraw, and what does that say about what it has learned?
