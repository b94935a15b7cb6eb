# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Flow matching and optimal transport
#
# CBraMod and LaBraM learn by filling in hidden patches. B[FM]² learns by turning noise
# into EEG. This chapter derives its objective, *optimal-transport conditional flow
# matching* (OT-CFM), tries it in two dimensions where everything can be seen, and then asks
# how much of that picture survives in the 114,000 dimensions of a 30 s window.
#
# Throughout, $x_0 \sim \mathcal N(0, I)$ is noise, $x_1$ is data, and the *flow time* $t$
# runs from 0 to 1. It has nothing to do with time within the recording.

# %% tags=["parameters"]
profile = "demo"  # or "open", "paper"
device = "auto"  # or "cpu", "cuda"
steps = None  # of pretraining; None takes the profile's
batch_size = None  # likewise

# %% tags=["hide-input"]
import sys

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import nn

from bfm2.flow.coupling import ot_permutation, transport_cost
from bfm2.flow.matching import straight_path, velocity_loss
from bfm2.flow.solve import integrate
from bfm2.training.flow_matching import FlowMatching

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## A velocity field that makes data
#
# Suppose that we had a velocity field $v(x, t)$ which carries noise to data. To generate a
# sample we would draw $x_0$ and follow the field:
#
# $$
# \frac{dx}{dt} = v(x, t), \qquad x(0) = x_0 .
# $$ (ode)
#
# Flow matching {cite:p}`lipman2023,liu2023` finds such a field by regression, without ever
# solving {eq}`ode` in training. Take a noise sample and a data sample, and walk from one to
# the other in a straight line:
#
# $$
# x_t = (1 - t)\,x_0 + t\,x_1, \qquad \frac{dx_t}{dt} = x_1 - x_0 .
# $$ (path)
#
# Then show a network the point $x_t$ and the time, and ask it for the velocity:
#
# $$
# \mathcal L(\theta) = \mathbb E_{t,\,x_0,\,x_1}
# \bigl\lVert v_\theta(x_t, t) - (x_1 - x_0) \bigr\rVert^2 ,
# \qquad t \sim \mathcal U(0, 1).
# $$ (loss)

# %%
show.source(straight_path, velocity_loss)

# %% [markdown]
# ## Why it works
#
# The task looks impossible. Many lines pass through the same point at the same time, in
# different directions, and the network cannot tell which one it is on. Under a squared
# error, its best answer is their average:
#
# $$
# v^\star(x, t) = \mathbb E\,[\,x_1 - x_0 \mid x_t = x\,].
# $$ (average)
#
# That average is exactly the field we need. Follow any smooth quantity $\varphi$ along the
# straight lines, apply the chain rule, and then average over the lines that share a point:
#
# $$
# \frac{d}{dt}\,\mathbb E\,\varphi(x_t)
# = \mathbb E\bigl[\nabla\varphi(x_t) \cdot (x_1 - x_0)\bigr]
# = \mathbb E\bigl[\nabla\varphi(x_t) \cdot v^\star(x_t, t)\bigr].
# $$
#
# The right-hand side is also the rate at which $\mathbb E\,\varphi$ changes among particles
# that *follow* $v^\star$. So the lines and the particles start from the same distribution,
# and every statistic of the two changes in the same way. They have the same distribution
# at every time, and at $t = 1$ it is the data's.
#
# The argument never used how $x_0$ and $x_1$ are paired. We will spend that freedom
# shortly.
#
# ## A case that can be solved by hand
#
# Let the data be Gaussian with standard deviation $\sigma$, and independent of the noise.
# Then $x_t$ and $x_1 - x_0$ are jointly Gaussian, and {eq}`average` is a linear regression.
# Its slope is their covariance over the variance of $x_t$:
#
# $$
# v^\star(x, t) = \frac{t\sigma^2 - (1 - t)}{s_t^2}\; x,
# \qquad s_t^2 = (1 - t)^2 + t^2\sigma^2 .
# $$ (gaussian)
#
# What the regression leaves unexplained is the lowest loss that any network can reach:
#
# $$
# \mathcal L^\star(t) = \frac{\sigma^2}{s_t^2},
# \qquad \int_0^1 \mathcal L^\star(t)\,dt = \frac{\pi\sigma}{2}.
# $$ (floor)


# %%
def gaussian_field(x, t, sigma=0.5):
    t = t[:, None]
    return (t * sigma**2 - (1 - t)) / ((1 - t) ** 2 + (t * sigma) ** 2) * x


torch.manual_seed(0)
x_0, x_1 = torch.randn(100_000, 20), 0.5 * torch.randn(100_000, 20)
loss = velocity_loss(gaussian_field, x_0, x_1, torch.linspace(0, 1, 100_000))
print(f"Loss {loss:.1f}, against π σ / 2 = {np.pi * 0.5 / 2:.1f}")
print(f"Following the field gives σ = {integrate(gaussian_field, x_0)[-1].std():.1f}")

# %% [markdown]
# Two lessons carry over to EEG. The loss of a perfect model is not zero, so its value says
# little until it is compared with such a floor. And $\mathcal L^\star$ peaks at
# $t = 1/(1 + \sigma^2)$. For EEG, where $\sigma$ is near 0.1, that is $t \approx 0.99$: the
# hard part of the problem is squeezed into the very end of the flow.
#
# ## Choosing the pairs
#
# If noise and data are paired at random, the lines cross. Where they cross, their average
# points along neither, so the particles that follow it travel on curves, and curves take
# many small steps to solve.
#
# Pairs that minimise the total squared distance do not cross in this way. That is optimal
# transport. It is out of reach for whole distributions, but easy within a batch of $n$
# {cite:p}`tong2024,pooladian2023`:
#
# $$
# \pi^\star = \operatorname*{arg\,min}_{\text{permutations } \pi}\;
# \sum_{i=1}^n \bigl\lVert x_1^{(i)} - x_0^{(\pi(i))} \bigr\rVert^2 .
# $$ (assignment)
#
# The Hungarian method {cite:p}`kuhn1955` solves this exactly. The answer is a permutation,
# so each sample is used once, both distributions are untouched, and the argument above
# still holds.

# %%
show.source(transport_cost, ot_permutation, FlowMatching)

# %% [markdown]
# ## In two dimensions
#
# The data are six blobs on a ring. We train the same small network twice with the very
# objective that will train SplitUNet, once with random pairs and once with optimal ones.


# %%
def ring(n, generator):
    angle = torch.randint(6, (n,), generator=generator) * torch.pi / 3
    centres = 3 * torch.stack([angle.cos(), angle.sin()], 1)
    return centres + 0.2 * torch.randn(n, 2, generator=generator)


class SmallField(nn.Sequential):
    def __init__(self):
        hidden = [nn.Linear(3, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU()]
        super().__init__(*hidden, nn.Linear(64, 2))

    def forward(self, x, t):
        return super().forward(torch.cat([x, 4 * t[:, None] - 2], 1))


def train_on_ring(ot, n_steps=1500):
    generator = torch.manual_seed(0)
    objective = FlowMatching(SmallField(), ot=ot)
    adam = torch.optim.Adam(objective.parameters())
    for step in range(n_steps):
        adam.param_groups[0]["lr"] = 1e-2 * (1 - step / n_steps)
        adam.zero_grad()
        objective(*objective.draw(ring(128, generator), generator)).backward()
        adam.step()
    return objective


objectives = {
    "Random pairs": train_on_ring(False),
    "Optimal pairs": train_on_ring(True),
}

# %% tags=["hide-input"]
noise, times = (
    torch.randn(600, 2, generator=torch.manual_seed(1)),
    np.linspace(0, 1, 41),
)
figure, axes = plt.subplots(2, 3, figsize=(8.5, 5.9), sharex=True, sharey=True)
bends = []
for (name, objective), (pairs, flow, leap) in zip(
    objectives.items(), axes, strict=True
):
    generator = torch.manual_seed(2)
    x_0, x_1, _ = objective.draw(ring(96, generator), generator)
    paths = integrate(objective.network, noise, times, steps=40)
    for ax, lines in [(pairs, torch.stack([x_0, x_1])), (flow, paths[:, :160])]:
        ax.plot(lines[..., 0], lines[..., 1], color=plots.GREY, linewidth=0.5)
        ax.scatter(*lines[0].T, s=5, color=plots.INK, zorder=2)
        ax.scatter(*lines[-1].T, s=7, color=plots.RED, zorder=2)
    one_step = integrate(objective.network, noise, method="euler", steps=1)[-1]
    leap.scatter(*ring(600, generator).T, s=5, color=plots.BLUE, alpha=0.15)
    leap.scatter(*one_step.T, s=4, color=plots.RED)
    pairs.set_ylabel(name, fontsize=11)
    length = paths.diff(dim=0).norm(dim=2).sum(0).mean()
    bends.append(float(length / (paths[-1] - paths[0]).norm(dim=1).mean()))
titles = ["The lines it trains on", "The flow it learns", "After a single Euler step"]
for ax, title in zip(axes[0], titles, strict=True):
    ax.set_title(title)
for ax in axes.flat:
    ax.set(aspect="equal", xticks=[], yticks=[], xlim=(-4, 4), ylim=(-4, 4))
    ax.spines[:].set_visible(False)
plt.show()

# %% tags=["remove-cell", "nbval-ignore-output"]
show.quote(random=f"{bends[0] - 1:.0%}", optimal=f"{bends[1] - 1:.1%}")
chapter.expect(bends[0], demo=1.14, within=0.04)
chapter.expect(bends[1], demo=1.0, within=0.02)

# %% [markdown]
# Noise is black, its destination is red, and the data are blue. Both flows reach the ring.
# With random pairs the paths are {glue:text}`random` longer than straight lines, and a
# single step collapses to the centre. It must: at $t = 0$ the noise says nothing about its
# partner, so {eq}`average` points at the mean of the data. With optimal pairs the excess
# is {glue:text}`optimal`, and one step lands close to the ring.
#
# ## In 114,000 dimensions
#
# That was a batch of 128 in two dimensions. The paper pairs a batch of **4** windows of
# $d = 19 \times 6000$ values. Expand the cost of one pair:
#
# $$
# \lVert x_1 - x_0 \rVert^2 =
# \underbrace{\lVert x_1 \rVert^2 + \lVert x_0 \rVert^2}_{\approx\, d\,(1 + \sigma^2)}
# - 2\,\langle x_1, x_0 \rangle .
# $$
#
# Every permutation uses each norm once, so only the inner product is up for negotiation.
# It is Gaussian with mean zero and standard deviation
# $\lVert x_1 \rVert \approx \sigma\sqrt d$. In high dimensions the $n^2$ inner products are
# nearly independent, and the best assignment gains $c_n$ standard deviations on each pair,
# where $c_n$ grows no faster than $\sqrt{2 \ln n}$. The share of the cost that is saved is
#
# $$
# \frac{2\,c_n\,\sigma}{(1 + \sigma^2)\,\sqrt d}.
# $$ (saving)
#
# We can measure it, with this profile's EEG joined end to end and cut to each size.


# %%
def saving(vectors, n=4, repeats=200):
    """The share of the cost of random pairs that optimal pairs save."""
    generator, random, optimal = torch.manual_seed(0), 0, 0
    for _ in range(repeats):
        x_1 = vectors[torch.randperm(len(vectors), generator=generator)[:n]]
        x_0 = torch.randn(x_1.shape, generator=generator)
        cost = transport_cost(x_0, x_1)
        random += cost.mean().item()
        optimal += cost[range(n), ot_permutation(x_0, x_1)].mean().item()
    return 1 - optimal / random


train, _ = chapter.corpus()
signal = torch.tensor(train.data[:600]).mT.flatten()
sizes = [19, 190, 1900, 19_000, 114_000]
savings = [saving(signal.unfold(0, d, d)[:: max(1, 2000 // d)]) for d in sizes]


# %% tags=["hide-input"]
def gain(n):
    """c_n: what the best assignment earns on each pair, among standard normal scores."""
    scores = np.random.default_rng(0).normal(size=(4000 // n, n, n))
    return np.mean([s[linear_sum_assignment(s, maximize=True)] for s in scores])


sigma, d = signal.std().item(), np.array(sizes)
figure, ax = plt.subplots(figsize=(6, 3.2))
for n, style in [(4, "-"), (256, ":")]:
    predicted = 2 * gain(n) * sigma / (1 + sigma**2) / np.sqrt(d)
    ax.loglog(
        d, 100 * predicted, style, color=plots.GREY, label=f"predicted, batch of {n}"
    )
ax.loglog(d, 100 * np.array(savings), "o", label="measured, batch of 4")
ax.set(xlabel="Dimensions", ylabel="Cost saved by pairing (%)")
ax.yaxis.set_major_formatter("{x:g}")
ax.legend()
plt.show()

# %% tags=["nbval-ignore-output"]
ring_saving = saving(ring(4096, torch.manual_seed(0)), n=128, repeats=20)
print(f"The ring, batch of 128:    {ring_saving:.2%}")
print(f"30 s of EEG, batch of 4:   {savings[-1]:.3%}")
show.quote(saving=f"{savings[-1]:.2%}")
chapter.expect(savings[-1], demo=0.0008, within=0.0001)

# %% [markdown]
# At the paper's size, optimal transport shortens the squared distances by
# {glue:text}`saving`. A batch of 256 would only triple that. The pairs are very nearly
# random, so the straight paths of the ring are not to be expected of EEG.
#
# The pairing costs almost nothing and does no harm, so we keep it. Whatever B[FM]²
# achieves, though, is best credited to flow matching and to its network.
#
# ## Summary
#
# - Regressing on the velocities of straight lines yields a field that turns noise into
#   data, however the two are paired.
# - The best loss is above zero. For Gaussian data it is $\pi\sigma/2$, most of it incurred
#   near $t = 1$ when $\sigma$ is small.
# - Optimal pairs straighten the flow in few dimensions. Their effect fades as
#   $1/\sqrt d$.
#
# **Try it.** Derive {eq}`floor` from {eq}`gaussian`. Then train on the ring with batches
# of 4: how much straightness is left?
