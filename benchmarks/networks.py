"""SplitUNet beside the untuned yardstick, and the rivals beside braindecode's."""

import os
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch.utils.flop_counter import FlopCounterMode

import bfm2
from benchmarks.timing import peak_flops, side_by_side
from benchmarks.yardstick.standard_splitunet import StandardSplitUNet
from bfm2._base.devices import mixed_precision
from bfm2.checkpoint.presets import PRESETS
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.training.batches import prefetch
from bfm2.training.flow_matching import FlowMatching
from bfm2.training.learner import Learner

Row = dict[str, Any]
Shape = tuple[int, int, int]
Call = Callable[[], Any]
STEP, FORWARD = "training step", "forward pass"
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}

# A preset, the input's shape, and how many calls make one turn.
CASES: dict[str, list[tuple[str, Shape, int]]] = {
    "cpu": [
        ("splitunet-small", (4, 19, 1000), 10),
        ("splitunet", (4, 19, 1000), 1),
        ("splitunet", (1, 19, 6000), 1),
    ],
    "cuda": [("splitunet", (4, 19, 6000), 20)],
}


def splitunet(device: torch.device) -> list[Row]:
    cases = CASES[device.type]
    rows = [compare_splitunet(*c, device, w) for c in cases for w in (STEP, FORWARD)]
    if device.type == "cpu":
        with patch.dict(os.environ, KEEP_MEMORY):  # Both sides' processes inherit it.
            kept = [compare_splitunet(*case, device, STEP) for case in cases]
        rows += [row | {"case": f"{row['case']}, memory kept"} for row in kept]
    return rows


def compare_splitunet(
    preset: str, shape: Shape, repeats: int, device: torch.device, work: str
) -> Row:
    peak = peak_flops(device)
    ours, standard = (
        partial(f, preset, shape, device, work) for f in (_ours, _standard)
    )
    row: Row = side_by_side(ours, standard, 5, repeats)
    row["share_of_peak"] = _flops(preset, shape, work) / row["ours_s"] / peak
    return {"case": f"{preset} {shape}, {work}", **row, "peak_gflops": peak / 1e9}


def _forward(network: Any, shape: Shape, device: torch.device) -> Call:
    x, t = torch.randn(shape, device=device), torch.rand(shape[0], device=device)
    return torch.no_grad()(mixed_precision(device)(lambda: network(x, t)))


def _ours(preset: str, shape: Shape, device: torch.device, work: str) -> Call:
    """The body of the library's own loop: draw, pair, step and average."""
    network = bfm2.SplitUNet(**PRESETS[preset].settings).to(device)
    if work == FORWARD:
        return _forward(network, shape, device)
    objective, x_1, source = (
        FlowMatching(network),
        torch.randn(shape),
        torch.Generator(),
    )
    learner, steps = Learner(objective, bfm2.Recipe(), device), count()
    learner.accelerate(1, compile=device.type == "cuda", one_pass=True)
    batches = prefetch(lambda _: [objective.draw(x_1, source)], range(10**6), device)

    def step() -> None:
        learner.step(next(batches), [0], 1.0)
        if next(steps) % 10 == 0:
            learner.keep(0.995)

    return step


def _standard(preset: str, shape: Shape, device: torch.device, work: str) -> Call:
    """The same step as a researcher would first write it."""
    network = StandardSplitUNet(**PRESETS[preset].settings).to(device)
    if work == FORWARD:
        return _forward(network, shape, device)
    adam = torch.optim.Adam(network.parameters(), 8e-5, (0.9, 0.99))
    average, data, steps = deepcopy(network), torch.randn(shape), count()

    def step() -> None:
        x_1 = data.to(device)
        x_0, t = torch.randn_like(x_1), torch.rand(len(x_1), 1, 1, device=device)
        cost = torch.cdist(x_1.flatten(1), x_0.flatten(1)).square()
        x_0 = x_0[linear_sum_assignment(cost.cpu())[1]]
        with mixed_precision(device):
            loss = F.mse_loss(network((1 - t) * x_0 + t * x_1, t.flatten()), x_1 - x_0)
        adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        adam.step()
        if next(steps) % 10 == 0:
            for kept, now in zip(
                average.parameters(), network.parameters(), strict=True
            ):
                kept.data.lerp_(now.data, 0.005)

    return step


def _flops(preset: str, shape: Shape, work: str) -> int:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        out = bfm2.SplitUNet(**PRESETS[preset].settings)(
            torch.empty(shape), torch.empty(shape[0])
        )
        if work == STEP:
            out.sum().backward()
    return counter.get_total_flops()


def rivals(device: torch.device) -> list[Row]:
    """Full-size encoders with their dropout, under a mean for a loss."""
    if not find_spec("braindecode"):
        print("Skipping the rivals: pip install -e '.[bench]' adds braindecode.")
        return []
    rows, on_cpu = [], device.type == "cpu"
    for name in ("cbramod", "labram"):
        for shape in [(8, 19, 1000), (2, 19, 3000)] if on_cpu else [(64, 19, 2000)]:
            for work in (STEP, FORWARD):
                ours, theirs = (
                    partial(_rival, name, shape, device, work, s) for s in (True, False)
                )
                row = side_by_side(ours, theirs, 5, 2 if on_cpu else 10)
                rows.append({"case": f"{name} {shape}, {work}", **row})
    return rows


def _rival(
    name: str, shape: Shape, device: torch.device, work: str, ours: bool
) -> Call:
    network: Any
    if ours:
        network = bfm2.CBraMod() if name == "cbramod" else bfm2.LaBraM(n_codes=0)
        encode = partial(network.encode, channels=PAPER_CHANNELS)
    else:
        network, encode = braindecode_encoder(name, shape)
    network.to(device).train(work == STEP)
    x, adam = torch.randn(shape, device=device), torch.optim.AdamW(network.parameters())

    def call() -> None:
        with torch.set_grad_enabled(work == STEP), mixed_precision(device):
            loss = encode(x).float().square().mean()
        if work == STEP:
            adam.zero_grad()
            loss.backward()
            adam.step()

    return call


def braindecode_encoder(name: str, shape: Shape) -> tuple[Any, Any]:
    from braindecode import models

    size = {"n_chans": shape[1], "n_times": shape[2], "n_outputs": 2, "sfreq": 200}
    if name == "cbramod":
        network = models.CBraMod(**size, return_encoder_output=True)
        return network, network
    network = models.Labram(**size, drop_path_prob=0.1)
    return network, partial(network, ch_names=list(PAPER_CHANNELS))
