# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Building SplitUNet
#
# Flow matching needs a network that maps a noisy window and a flow time to a velocity of
# the same shape. For images that network is a UNet {cite:p}`ronneberger2015`, and a window
# of EEG does look like an image, 19 pixels high. But its axes are not alike. Time is long,
# finely sampled and the same everywhere. The electrode axis is short, and each row is a
# particular place on the head.
#
# SplitUNet makes two changes to respect that. It *splits* each convolution into one along
# time and one across electrodes, and it shrinks *time only*, so that every electrode keeps
# its own row from input to output. We build it from the inside out.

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
import torch.nn.functional as F
from matplotlib.patches import Patch

import bfm2
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.models.layers import Conv, LinearAttention, ResidualBlock, SplitConv

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)
generator = torch.manual_seed(0)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


# %% [markdown]
# ## The split convolution
#
# Inside the network, activations $z$ have the shape (batch, features, electrodes, samples).
# An ordinary $3 \times 3$ convolution between $C$ features has $9C^2$ weights. The split
# convolution filters each electrode in time, applies a nonlinearity, and only then mixes
# each electrode with its two neighbours in the list:
#
# $$
# h_{e,\tau} = \operatorname{SiLU}\Bigl(\sum_{k=-1}^{1} A_k\, z_{e,\,\tau+k}\Bigr),
# \qquad
# y_{e,\tau} = \sum_{j=-1}^{1} B_j\, h_{e+j,\,\tau}.
# $$
#
# It covers the same $3 \times 3$ patch with $6C^2$ weights. Filtering in time and then
# combining sensors is also how EEG has long been analysed by hand.

# %%
show.source(SplitConv)
print(f"3×3: {count(Conv(64, 64, (3, 3))):,} parameters")
print(f"Split: {count(SplitConv(64, 64)):,} parameters")

# %% [markdown]
# ## Telling the network the flow time
#
# Near $t = 0$ the input is almost pure noise, and near $t = 1$ it is almost clean EEG, so
# the same weights have very different jobs to do. The time is coded as sines and cosines
# of $1000\,t$ at geometrically spaced rates, and a small perceptron turns that code into a
# vector. Each residual block reads from this vector a scale $\gamma(t)$ and a shift
# $\beta(t)$ for every feature, and applies them after a layer norm with gain $g$:
#
# $$
# \operatorname{AdaLN}(z, t) = g\,\bigl(1 + \gamma(t)\bigr)\,
# \frac{z - \operatorname{mean} z}{\operatorname{sd} z} + \beta(t).
# $$
#
# The mean and the standard deviation run over the features at one electrode and one
# sample. Nothing is shared between positions or between windows.

# %%
show.source(ResidualBlock)

# %% [markdown]
# Where is the mean subtracted? If $z = Wu$, then $z - \operatorname{mean} z = (W - \bar W)u$,
# where $\bar W$ is the mean of the rows of $W$. So we centre the convolution's few weights
# in place of its many outputs, and only the division is left to do.

# %%
show.source(Conv.forward)

conv, z = Conv(8, 8, (3, 1)), torch.randn(2, 8, 19, 50)
textbook = F.layer_norm(conv(z).movedim(1, -1), [8]).movedim(-1, 1)
print(
    "Equals a layer norm:", torch.allclose(conv(z, normalise=True), textbook, atol=1e-4)
)

# %% [markdown]
# ## Attention at a linear cost
#
# Convolutions see only their surroundings, but the state of the brain is global: a drowsy
# subject is drowsy at every electrode for the whole window. Attention lets every position
# consult every other. With $N$ positions and queries, keys and values
# $Q, K, V \in \mathbb R^{N \times D}$, the usual form is
# $\operatorname{softmax}(QK^\top)\,V$. For 30 s of EEG, $N$ is 114,000, and $QK^\top$ would
# have 13 billion entries for each head.
#
# *Linear attention* {cite:p}`shen2021` normalises $Q$ and $K$ separately, so that the
# product can be taken in the other order:
#
# $$
# Y = \frac{1}{\sqrt D}\,
# \underbrace{\operatorname{softmax}_\text{features}(Q)}_{N \times D}\;
# \underbrace{\Bigl(\operatorname{softmax}_\text{positions}(K)^\top V\Bigr)}_{D \times D}.
# $$
#
# Read it from the right. Each of $D$ keys takes a weighted average over the whole window,
# which gives a small summary. Each position then takes its own mixture of the summary's
# rows.
#
# The same reordering goes further. The values are $V = XW_V$, and the result is projected
# by $W_O$. Both matrices can act on the summary, so $V$ is never formed at all:
#
# $$
# Y W_O = \frac{1}{\sqrt D}\,\tilde Q\,\bigl((\tilde K^\top X)\,W_V W_O\bigr).
# $$

# %%
show.source(LinearAttention.forward)

# %% [markdown]
# ## The whole network
#
# Each level holds a residual block, linear attention and another residual block. Between
# levels, a strided convolution halves the time axis. At the bottom the window is eight
# times shorter, and there the network affords its one layer of full attention. The
# decoder climbs back, and each of its blocks also receives the output of the matching
# encoder block, which returns the fine detail that halving lost.
#
# The diagram takes its shapes from a pass of a 30 s window through the paper's network.

# %% tags=["hide-input"]
with torch.device("meta"):  # Shapes only: nothing is computed.
    ghost, shapes = bfm2.SplitUNet(), {}
    for name, module in ghost.named_modules():
        module.register_forward_hook(
            lambda _, __, out, name=name: shapes.update({name: out.shape})
        )
    ghost(torch.empty(1, 19, 6000), torch.empty(1))

figure, ax = plt.subplots(figsize=(8.5, 4.6))
colors = {
    "Residual block": plots.BLUE,
    "Linear attention": plots.GREEN,
    "Full attention": plots.RED,
}
arrow = {"arrowstyle": "->", "color": plots.INK, "linewidth": 1}


def draw_stage(x, y, middle, module):
    for i, kind in enumerate(["Residual block", middle, "Residual block"]):
        ax.add_patch(
            plt.Rectangle(
                (x - 0.6 + 0.41 * i, y - 0.22), 0.38, 0.44, color=colors[kind]
            )
        )
    return " × ".join(str(size) for size in shapes[module][1:])


for level in range(4):
    x, y = 3.7 - 0.62 * level, -level
    down = draw_stage(-x, y, "Linear attention", f"encoder.{level}.b")
    up = draw_stage(x, y, "Linear attention", f"decoder.{3 - level}.b")
    ax.text(-x - 0.72, y, down, ha="right", va="center", fontsize=8.5)
    ax.text(x + 0.72, y, up, ha="left", va="center", fontsize=8.5)
    skip = arrow | {"color": plots.GREY, "linestyle": "--"}
    ax.annotate("", (x - 0.65, y), (-x + 0.65, y), arrowprops=skip)
    ax.text(0, y + 0.08, "two skips", ha="center", fontsize=8, color=plots.GREY)
    inner = x - (0.62 if level < 3 else 1.4)
    ax.annotate("", (-inner, y - 0.76), (-x, y - 0.24), arrowprops=arrow)
    ax.annotate("", (x, y - 0.24), (inner, y - 0.76), arrowprops=arrow)
    if level < 3:
        ax.text(-x + 0.5, y - 0.52, "time ÷ 2", fontsize=8)
        ax.text(x - 0.5, y - 0.52, "time × 2", fontsize=8, ha="right")
ax.text(
    0, -4.48, draw_stage(0, -4, "Full attention", "after"), ha="center", fontsize=8.5
)
for x, text, ends in [
    (-3.7, "$x_t$, through a 1×7 convolution", (0.24, 0.7)),
    (3.7, "a last block, then the velocity", (0.7, 0.24)),
]:
    ax.text(x, 0.8, text, ha="center")
    ax.annotate("", (x, ends[0]), (x, ends[1]), arrowprops=arrow)
ax.text(
    5.9,
    -4.48,
    "features × electrodes × samples",
    ha="right",
    fontsize=8.5,
    color=plots.GREY,
)
ax.legend(
    handles=[Patch(color=c, label=kind) for kind, c in colors.items()], loc="lower left"
)
ax.set(xlim=(-6, 6), ylim=(-4.7, 1.1))
ax.axis("off")
plt.show()

# %%
show.source(bfm2.SplitUNet.unet, bfm2.SplitUNet.features)

# %% [markdown]
# No weight belongs to a particular electrode or a particular length. One network
# therefore takes any montage and any duration, which is how a model that was pretrained on
# 19 channels can be fine-tuned on 4 or on 62.

# %%
net = bfm2.SplitUNet()
for shape in [(1, 19, 200), (2, 4, 333), (1, 62, 40)]:
    print(shape, "->", tuple(net(torch.randn(shape), torch.rand(shape[0])).shape))

# %% [markdown]
# The paper's network needs a GPU to train, so there are two smaller presets of the same
# design. `small` is what a CPU runs on real EEG, and `tiny` is for the demo.

# %% tags=["hide-input"]
sizes = {}
for name in ["splitunet", "splitunet-small", "splitunet-tiny"]:
    network = bfm2.untrained(name).network
    middle = [network.before, network.bottleneck, network.after]
    parts = {"encoder": count(network.encoder), "bottom": sum(map(count, middle))}
    sizes[name] = parts | {
        "decoder": count(network.decoder),
        "all parameters": count(network),
    }
show.table(pd.DataFrame(sizes).T.map("{:,}".format))

# %% [markdown]
# ## What one output can see
#
# The gradient of one output with respect to the input shows how far information travels.
# Here it is for the velocity at C3, halfway through a window, in the untrained network.

# %% tags=["hide-input"]
x = torch.randn(1, 19, 400, generator=generator, requires_grad=True)
net(x, torch.tensor([0.5]))[0, PAPER_CHANNELS.index("C3"), 200].backward()
influence = (x.grad[0].abs() / x.grad.abs().max()).clamp(min=1e-6).log10()

figure, ax = plt.subplots(figsize=(8.5, 3.4))
image = ax.imshow(
    influence,
    aspect="auto",
    extent=(0, 2, 18.5, -0.5),
    cmap="magma",
    interpolation="nearest",
)
ax.set_yticks(np.arange(19), PAPER_CHANNELS, fontsize=8)
ax.set_xlabel("Time (s)")
figure.colorbar(image, label="Relative influence (log₁₀)")
plt.show()

# %% [markdown]
# The convolutions give the bright core, and attention gives the faint wash over everything
# else. The core spreads along the *list*. It reaches T3 and Cz, which do flank C3, but it
# reaches F8, on the far side of the head, sooner than F3 or P3, which are adjacent.
#
# That is a real limit. The network is never told where an electrode is. It can only infer
# a row's identity from the row's distance to the ends of the list, and on another montage
# that distance means something else. The library at least makes the order consistent: it
# sorts channels by name before a model reads them.
#
# ## What the paper leaves open
#
# No official code was found, so some details are our reading of the paper and of the
# image UNet that it adapts.
#
# | Detail | Our choice | Reason |
# |---|---|---|
# | Temporal kernel | 3 | Gives the stated 6 M parameters; 5 would give 8 M |
# | Activation in the split convolution | SiLU | As elsewhere in the block |
# | Norm | Layer norm over features, without a bias | The paper says "AdaLN" |
# | Place of the attention | Between the two blocks | As in the paper's figure 2 |
# | Lengths that 8 does not divide | Padded with zeros, then cropped | The paper uses whole seconds only |
#
# The tests hold this tuned network to the same design in standard layers: outputs and
# gradients agree within a relative error of $10^{-4}$.
#
# ## Summary
#
# - Split convolutions treat time and electrodes separately, and only time is ever halved.
# - The flow time enters through a scale and a shift in each block.
# - Linear attention gives every level a view of the whole window, through a small summary.
#
# **Try it.** Build `bfm2.SplitUNet(backbone="independent")` and redraw the last figure.
# Chapter 11 trains that network and two other variants.
