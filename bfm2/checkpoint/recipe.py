"""Everything about optimisation that changes a run's weights."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self


@dataclass(frozen=True)
class Recipe:
    """Optimiser settings. The defaults are the pretraining recipe of B[FM]².

    Attributes
    ----------
    learning_rate, betas, weight_decay
        For AdamW, which is Adam when the decay is zero.
    decay_vectors
        Whether biases, gains and embedding tables decay too.
    final_learning_rate
        If set, the rate follows a cosine down to this value at the last step.
    warmup
        Share of the steps over which the rate rises from zero.
    batch_size
        Windows in one optimiser step, over all processes.
    micro_batch
        Windows in one pass; gradients accumulate over the passes of a step. In flow
        matching this is also the group within which noise is paired. ``None`` takes
        what fits in memory.
    clip
        Largest norm of the gradient, or ``None``.
    average_decay, average_every
        The weights that are kept are a moving average with this decay, updated at
        this interval. The decay starts low, so short runs forget their random start.
        ``None`` keeps the last weights.

    Examples
    --------
    >>> bfm2.Recipe(warmup=0.1).rate_factor(step=4, steps=100)
    0.5
    """

    learning_rate: float = 8e-5
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.0
    decay_vectors: bool = True
    final_learning_rate: float | None = None
    warmup: float = 0.0
    batch_size: int = 4
    micro_batch: int | None = 4
    clip: float | None = 1.0
    average_decay: float | None = 0.995
    average_every: int = 10

    def __post_init__(self) -> None:
        positive = "learning_rate", "batch_size", "micro_batch", "clip", "average_every"
        for name in positive:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}.")

    def but(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        names = [field.name for field in fields(self)]
        if unknown := sorted(set(changes) - set(names)):
            raise TypeError(f"Unknown settings {unknown}; the recipe has {names}.")
        return replace(self, **changes)

    def rate_factor(self, step: int, steps: int) -> float:
        """Multiplier of the learning rate at ``step``, counted from 0."""
        rise = int(self.warmup * steps)
        if step < rise:
            return (step + 1) / rise
        if self.final_learning_rate is None:
            return 1.0
        floor = min(1.0, self.final_learning_rate / self.learning_rate)
        progress = (step - rise) / max(1, steps - rise - 1)
        return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class FineTuning(Recipe):
    """A fine-tuning protocol. The defaults are those of B[FM]².

    Attributes
    ----------
    head
        ``"mean"``, ``"flatten"`` or ``"moments"`` pooling with one linear layer,
        LaBraM's ``"mean-norm"``, or CBraMod's ``"two-layer"``, ``"three-layer"`` and
        ``"sequence"``.
    head_rate_factor
        The head's learning rate, in multiples of the network's.
    layer_decay
        Each transformer block learns this much slower than the one above it.
    last_blocks
        Train only this many blocks from the top. 0 trains the head alone.
    balanced
        Weight each class by the inverse of its frequency. The paper does not say.
    label_smoothing
        For cross-entropy with more than two classes.
    select
        The validation score that chooses the epoch. ``"auroc"`` stands for kappa when
        there are more than two classes, and regression always uses R².

    Examples
    --------
    >>> bfm2.FineTuning().but(head="moments").batch_size
    32
    """

    learning_rate: float = 1e-4
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.01
    batch_size: int = 32
    micro_batch: int | None = None
    average_decay: float | None = None
    head: str = "mean"
    head_rate_factor: float = 1.0
    layer_decay: float = 1.0
    last_blocks: int | None = None
    balanced: bool = True
    label_smoothing: float = 0.0
    select: str = "balanced_accuracy"
