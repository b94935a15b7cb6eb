# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # LaBraM
#
# Redrawing raw samples spends most of its effort on noise that nobody could predict. LaBraM
# {cite:p}`jiang2024` avoids that by turning EEG into something like text. A *tokenizer* first
# gives each one-second patch a code from a fixed vocabulary. A transformer then learns to
# name the codes of hidden patches, as BERT names hidden words.
#
# There are two networks, then, trained one after the other.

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
from bfm2.models.labram import Block
from bfm2.models.tokenizer import Codebook, Tokenizer, spectrum_targets
from bfm2.training.masked import CodePrediction

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)
generator = torch.manual_seed(0)

# %% [markdown]
# ## The transformer
#
# Both networks share one design. Three convolutions turn each patch $p$ into a token, and two
# learned tables say where it came from:
#
# $$
# z_{c,s} = \operatorname{Conv}(p_{c,s}) + E_\text{electrode}[\text{name of } c] + E_\text{time}[s].
# $$
#
# Every token then attends to every other. Unlike SplitUNet and CBraMod, LaBraM looks
# electrodes up by *name*, so their order is irrelevant and C3 is C3 in any montage. The
# price is that both tables are finite.
#
# | Beyond the table | What this library does |
# |---|---|
# | More than 16 s | Cuts the tokens into equal pieces of at most 16 s, and reads each on its own |
# | An electrode with no row | Refuses to embed it. Pretraining or fine-tuning on it learns a new row |

# %%
show.source(bfm2.LaBraM.transform, Block.forward)

# %% [markdown]
# Two details steady the training of deep stacks. Queries and keys are normalised, which
# bounds the attention logits, and each branch is multiplied by a learned vector that starts
# small.

# %%
with torch.device("meta"):
    sizes = {"Base": (200, 12, 10), "Large": (400, 24, 16), "Huge": (800, 48, 16)}
    for name, size in sizes.items():
        network = bfm2.LaBraM(*size, n_codes=0)
        print(f"{name:6} {sum(p.numel() for p in network.parameters()):>12,}")

# %% [markdown]
# ## The tokenizer
#
# The encoder maps each patch to a unit vector $u$. A codebook holds $K$ unit vectors $v_k$,
# and the patch's code is the nearest one {cite:p}`oord2017`:
#
# $$
# k^\star = \operatorname*{arg\,max}_k\; \langle u, v_k \rangle .
# $$
#
# A decoder sees only $v_{k^\star}$, and must predict the patch's Fourier amplitudes $A$ and
# phases $\phi$, each standardised over the window. With $\operatorname{sg}$ for a stopped
# gradient, the loss is a sum of mean squares:
#
# $$
# \mathcal L = \lVert \hat A - A \rVert^2 + \lVert \hat\phi - \phi \rVert^2
# + \lVert u - \operatorname{sg}(v_{k^\star}) \rVert^2 .
# $$
#
# The last term commits the encoder to its codes. Choosing the nearest code has no gradient,
# so the decoder's gradient is passed *straight through* to $u$, as if no rounding had
# happened.

# %%
show.source(spectrum_targets, Tokenizer.forward)

# %% [markdown]
# The codebook is not trained by gradient. It starts from k-means on the first encodings.
# After that, each code drifts towards the mean direction $\bar u_k$ of the patches that
# chose it: $v_k \leftarrow \operatorname{normalise}(0.99\,v_k + 0.01\,\bar u_k)$.

# %%
show.source(Codebook.follow)

# %% [markdown]
# One call trains the tokenizer and then the transformer:
# `bfm2.pretrain(train, out, model="labram-small")`.

# %%
model, folder = chapter.pretrained("labram")
tokenizer = bfm2.load(folder / "tokenizer", chapter.device).network
record, history = bfm2.read_record(folder)
print(
    f"{model.card.preset}: {record['step']:,} steps of {record['settings']['batch_size']} windows"
)

_, validation = chapter.corpus()
x = torch.tensor(validation.data[np.linspace(0, len(validation) - 1, 128).astype(int)])
channels = model.channels
with torch.no_grad():
    codes = tokenizer.codes(x.to(chapter.device), channels).cpu()
    amplitude, phase, _ = (
        part.cpu() for part in tokenizer(x.to(chapter.device), channels)
    )

# %% [markdown]
# ## Is the vocabulary used?
#
# A code that no patch chooses never moves, and so is never chosen. A codebook can collapse in
# this way to a handful of codes, which makes the second stage trivially easy and useless. So
# we count. With $q_k$ the share of patches that take code $k$, the *perplexity*
# $\exp(-\sum_k q_k \ln q_k)$ is the number of equally common codes that would carry as much
# information.
#
# ```{note}
# In runs as short as a CPU's, the official recipe collapses to a handful of codes. The
# small presets therefore **depart from it** in two ways (`guard_collapse`). Unused codes
# are restarted at the encodings of random patches. And the amplitude head starts at the
# mean spectrum, so that the encoder is not drawn into supplying that constant.
# ```

# %% tags=["nbval-ignore-output"]
n_codes = len(tokenizer.codebook.vectors)
shares = codes.flatten().bincount(minlength=n_codes) / codes.numel()
perplexity = torch.special.entr(shares).sum().exp().item()
print(
    f"{shares.count_nonzero()} of {n_codes} codes are used; perplexity {perplexity:.0f}"
)

targets = spectrum_targets(x)
errors = [
    (said - true).square().mean().item()
    for said, true in zip((amplitude, phase), targets, strict=True)
]
slow = (phase - targets[1])[..., 1:40].square().mean() / targets[1][..., 1:40].var()
explained = {"amplitude": 1 - errors[0], "phase": 1 - errors[1], "slow": 1 - slow}
percent = {name: f"{share:.0%}" for name, share in explained.items()}
print("Variance explained: amplitude {amplitude}, phase {phase}".format(**percent))
print("Of the phases from 1 to 39 Hz: {slow}".format(**percent))
show.quote(**percent)
chapter.expect(errors[0], demo=0.44, within=0.05)

# %% tags=["hide-input"]
figure, axes = plt.subplots(2, 2, figsize=(8.5, 5.6))
plots.losses(
    axes[0, 0], bfm2.read_record(folder / "tokenizer")[1], "The tokenizer's loss"
)
ranked = shares.sort(descending=True).values
axes[0, 1].fill_between(np.arange(n_codes) + 1, 100 * ranked, step="mid")
axes[0, 1].set(
    xlabel="Code, from most to least used",
    ylabel="Held-out patches (%)",
    title="Codebook use",
    ylim=(0, None),
)
for ax, name, said, true in zip(
    axes[1], ["Amplitude", "Phase"], (amplitude, phase), targets, strict=True
):
    ax.plot(true[0, -1, 0, :60], color=plots.INK, linewidth=0.9, label="target")
    ax.plot(said[0, -1, 0, :60], color=plots.RED, label="decoded from the codes")
    ax.set(
        xlabel="Frequency (Hz)",
        ylabel="Standardised value",
        title=f"{name} of one patch at O2",
    )
axes[1, 0].legend()
plt.show()

# %% [markdown]
# The codes explain {glue:text}`amplitude` of the variance of the amplitudes, and
# {glue:text}`phase` of that of the phases. Both figures flatter. Every patch shares the
# same falling spectrum, which is most of the amplitude score. And where the EEG actually
# lies, below 40 Hz, only {glue:text}`slow` of the phase is explained. A code carries a
# few bits, and those phases are close to independent random numbers. The rest of the
# score comes from frequencies that the filters have emptied, where a patch's spectrum is
# only the leakage from its cut edges.
#
# ## Predicting hidden codes
#
# The tokenizer is now frozen. Half of the tokens are replaced by a learned mask token, and
# the transformer gives a distribution over codes at each. LaBraM then does it again with the
# *opposite* mask, so that one pass of the tokenizer serves two passes of learning and every
# patch is predicted once:
#
# $$
# \mathcal L = -\operatorname*{mean}_{i \in M}\, \ln p\bigl(k_i \mid \text{patches outside } M\bigr)
# - \operatorname*{mean}_{i \notin M}\, \ln p\bigl(k_i \mid \text{patches in } M\bigr).
# $$

# %%
show.source(CodePrediction.draw, CodePrediction.forward)

# %% tags=["hide-input"]
_, mask = CodePrediction(model.network, channels, tokenizer).draw(x, generator)
figure, axes = plt.subplots(1, 3, figsize=(8.5, 3.4), width_ratios=[1, 1, 2.4])
shades = ListedColormap(["#e6e8ec", plots.INK])
plots.patch_grid(axes[0], mask[0], channels, "A mask", cmap=shades)
plots.patch_grid(axes[1], ~mask[0], channels, "Its opposite", cmap=shades)
plots.losses(axes[2], history, "The transformer's loss")
axes[2].axhline(
    2 * np.log(perplexity),
    color=plots.RED,
    linestyle=":",
    label="knowing only the codes' frequencies",
)
axes[2].legend(loc="lower left")
plt.show()

# %% tags=["nbval-ignore-output"]
with torch.no_grad():
    guesses = (
        model.network(x.to(chapter.device), channels, mask.to(chapter.device))
        .argmax(-1)
        .cpu()
    )
commonest = codes.transpose(0, 1).flatten(1).mode().values[:, None].expand_as(codes)
named = {"LaBraM": guesses, "Each electrode's commonest code": commonest}
accuracy = {
    name: (said == codes)[mask].float().mean().item() for name, said in named.items()
}
show.table(pd.DataFrame({"Hidden codes named correctly": accuracy}))
ours, guessed = accuracy.values()
chapter.claim("Named correctly", ours, above={"the commonest code": guessed}, by=0.03)

# %% [markdown]
# The second row is a needed control. The tokenizer is told each patch's electrode, so a code
# can partly *be* the electrode's name, and that part can be predicted without looking at any
# EEG.
#
# ## Transfer
#
# For a task, LaBraM averages its tokens, normalises the result and applies one linear layer.
# It fine-tunes with *layer decay*: each block learns at 0.65 times the rate of the block above
# it, which protects the general features near the input. `bfm2.finetune` follows that protocol.
# Passing `last_blocks=k` trains only the top $k$ blocks, and 0 gives a linear probe.

# %%
results = chapter.with_and_without_pretraining(model)

# %% tags=["hide-input", "nbval-ignore-output"]
show.table(results)
pretrained, untrained = results["auroc"]
chapter.claim("AUROC", pretrained, above={"the untrained network": untrained}, by=0.05)

# %% [markdown]
# These are the task and the test subjects of chapter 5, with one seed on real EEG, so its cautions apply.
# In the published run the pretrained network is a little ahead, by less than four
# subjects can resolve, and both are behind chapter 5's band power. These chapters do
# not rank the three methods: their sizes, budgets and heads all differ.
# [Chapter 12](12_benchmark.ipynb) does.
#
# ## The released weights
#
# ```python
# model = bfm2.import_official("labram", "labram-base.pth")
# tokenizer = bfm2.import_official("labram-tokenizer", "vqnsp.pth")
# ```
#
# As for CBraMod, we have not had these files. On stand-in weights in the official layout, the
# outputs match the official code's within a relative error of $10^{-4}$, and the codes match
# exactly.
#
# ## Summary
#
# - A tokenizer turns each patch into one code, by learning to predict its spectrum.
# - A transformer predicts hidden codes, under a mask and its opposite.
# - Check the codebook's use before trusting the loss: a collapsed vocabulary is easy to
#   predict.
#
# **Try it.** Average the spectra of all the patches that share a code. What distinguishes the
# commonest codes: their rhythm, their electrode, or the person?
