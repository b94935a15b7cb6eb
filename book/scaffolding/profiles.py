"""The sizes at which the chapters run. Only these numbers differ, never the code."""

from dataclasses import dataclass, replace

import torch


@dataclass(frozen=True)
class Profile:
    name: str
    data: str
    size: str  # Suffix of the model presets.
    seconds: int  # Of a pretraining window.
    steps: int
    shaped_steps: int
    n_generated: int
    n_probes: int  # Held-out windows in each small measurement.
    tasks: tuple[str, ...]
    learning_rates: tuple[float, ...]
    epochs: int
    frozen_epochs: int  # If set, the fine-tuning grid runs on frozen features.
    seeds: int
    rival_steps: int
    rival_epochs: int
    ablation_seconds: int
    ablation_steps: int
    batch_size: int = 4
    rival_seeds: int = 1  # Of fine-tuning, and of the untrained control.


_DEMO = Profile(
    "demo", "**simulated** EEG", "-tiny", seconds=1, steps=200, n_generated=32,
    n_probes=8, tasks=("simulated",), learning_rates=(3e-3,), epochs=1,
    frozen_epochs=60, seeds=1, rival_steps=700, rival_epochs=6, ablation_seconds=1,
    ablation_steps=50, shaped_steps=100, rival_seeds=3,
)  # fmt: skip
_OPEN = Profile(
    "open", "real EEG (MAT and Mumtaz)", "-small", seconds=5, steps=4000,
    n_generated=160, n_probes=32, tasks=("mat",), learning_rates=(3e-4, 1e-3, 3e-3),
    epochs=1, frozen_epochs=10, seeds=1, rival_steps=2000, rival_epochs=20,
    ablation_seconds=2, ablation_steps=1500, shaped_steps=800,
)  # fmt: skip
_OPEN_ON_A_GPU = replace(
    _OPEN, size="", steps=20_000, n_generated=480, learning_rates=(5e-5, 1e-4, 2e-4),
    epochs=40, frozen_epochs=0, rival_epochs=50, ablation_steps=10_000,
    shaped_steps=10_000,
)  # fmt: skip
_PAPER = replace(
    _OPEN_ON_A_GPU, name="paper", data="TUEG and the paper's nine tasks", seconds=30,
    steps=646_000, seeds=5, rival_steps=20_000, ablation_seconds=30,
    ablation_steps=646_000, shaped_steps=100_000,
    tasks=(
        "mat", "mumtaz", "siena", "isruc", "hmc", "tuev", "tuab", "bcic-iv-2a", "seed-v"
    ),
)  # fmt: skip

PROFILES = {"demo": _DEMO, "open": _OPEN, "paper": _PAPER}


def get_profile(name: str, device: torch.device) -> Profile:
    if name not in PROFILES:
        raise ValueError(f"profile is {name!r}; use one of {[*PROFILES]}.")
    return _OPEN_ON_A_GPU if (name, device.type) == ("open", "cuda") else PROFILES[name]
