"""The one training loop. It can be stopped at any moment, and resumes exactly."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from bfm2.files import write_tensors
from bfm2.hardware import can_compile, describe, reusing_memory
from bfm2.model import Model
from bfm2.training import run_folder
from bfm2.training.batches import (
    Batch,
    Draw,
    derive_seed,
    generator,
    prefetch,
    stream_rows,
)
from bfm2.training.learner import Learner
from bfm2.training.processes import deferred_signals, join_group, mean_over_processes
from bfm2.training.recipe import Recipe

COMPILE_FROM_STEPS = 5000


@dataclass
class Job:
    """What differs between pretraining and fine-tuning."""

    objective: nn.Module  # A batch in, a loss out.
    draw: Draw
    n_rows: int
    rows_per_pass: int  # What fits in memory.
    recipe: Recipe
    steps: int
    seed: int
    settings: dict[str, Any]  # Whatever else must be the same for a run to resume.
    to_model: Callable[[Any], Model]  # From a copy of the objective.
    validate: Callable[[Any], dict[str, float]] | None  # Likewise.
    validate_every: int
    select: str | None = None  # Keep the weights that score highest on this.
    rate_of: Callable[[str], float] = lambda name: 1.0


def train(
    job: Job,
    out: str | Path | None,
    device: torch.device,
    compile: bool | None = None,
    save_every: float = 60,
) -> Model:
    """Run ``job`` in ``out``, from where it stopped, and return the kept weights."""
    if job.steps < 1 or job.steps % 1:
        raise ValueError(f"There must be at least one step, all whole: {job.steps}.")
    job = replace(job, steps=int(job.steps))
    folder = Path(out).expanduser() if out else None
    rank, processes = join_group(device)
    gpus = [] if device.type == "cpu" else [device]
    with (
        run_folder.claim(folder) if folder and rank == 0 else nullcontext(),
        torch.random.fork_rng(gpus, device_type=device.type),
        torch.enable_grad(),
        reusing_memory(device),
    ):
        run = _Run(job, folder, device, rank, processes)
        if run.step < job.steps:
            if compile is None:  # Compiling takes minutes, and gains nothing on a CPU.
                long = job.steps - run.step >= COMPILE_FROM_STEPS
                compile = long and device.type == "cuda" and can_compile(device)
            run.learner.accelerate(processes, compile, len(run.groups) == 1)
            run.advance(save_every)
        else:
            run.export()  # A kill may have come between the state and the rest.
    return job.to_model(run.learner.twin)


def micro_batch(recipe: Recipe, rows_per_pass: int, processes: int) -> int:
    """Rows in each pass. Every process takes the same number of equal passes."""
    share = recipe.batch_size // processes
    fitting = (n for n in range(min(share, rows_per_pass), 0, -1) if share % n == 0)
    size = min(recipe.micro_batch or next(fitting, 1), recipe.batch_size)
    if recipe.batch_size % (size * processes):
        raise ValueError(
            f"batch_size is {recipe.batch_size}, but must be a multiple of "
            f"{size * processes}: micro_batch {size} on each of {processes} processes. "
            f"Pass batch_size={size * processes}."
        )
    return size


class _Run:
    def __init__(
        self,
        job: Job,
        folder: Path | None,
        device: torch.device,
        rank: int,
        processes: int,
    ) -> None:
        self.job, self.folder, self.device, self.rank = job, folder, device, rank
        self.size = micro_batch(job.recipe, job.rows_per_pass, processes)
        self.groups = range(rank, job.recipe.batch_size // self.size, processes)
        self.learner = Learner(job.objective.train(), job.recipe, device, job.rate_of)
        self.settings = {**job.settings, **asdict(job.recipe), "seed": job.seed}
        self.step, self.seconds, self.processes = 0, 0.0, processes
        self.history: list[dict[str, float]] = []
        self.ran_on: list[dict[str, Any]] = []
        self.losses: list[Tensor] = []
        if folder and (
            saved := run_folder.read_state(folder, self.settings, job.steps)
        ):
            self.learner.restore(saved[0])
            self.about = saved[1]
            self.step, self.seconds = self.about["step"], self.about["seconds"]
            self.history, self.ran_on = self.about["history"], self.about["ran_on"]
        mean_over_processes(0)  # No process saves before all have read.

    def batches(self, step: int) -> list[Batch]:
        job, batches = self.job, []
        for group in self.groups:
            first = step * job.recipe.batch_size + group * self.size
            rows = stream_rows(range(first, first + self.size), job.n_rows, job.seed)
            batches.append(job.draw(rows, generator(job.seed, step, group)))
        return batches

    def advance(self, save_every: float) -> None:
        job, recipe, learner = self.job, self.job.recipe, self.learner
        where = {"hardware": describe(self.device), "processes": self.processes}
        self.ran_on.append({"from_step": self.step, **where, **run_folder.software()})
        steps = range(self.step, job.steps)
        log_every = math.ceil(job.steps / 1000) * 10
        saved_at, began = time.monotonic(), time.monotonic() - self.seconds
        quiet: dict[str, Any] = {"disable": True} if self.rank else {}
        with (
            tqdm(total=job.steps, initial=self.step, unit="step", **quiet) as bar,
            deferred_signals() as signalled,
        ):
            for batches in prefetch(self.batches, steps, self.device):
                seeds = [derive_seed(job.seed, self.step, g, 0) for g in self.groups]
                rate_factor = recipe.rate_factor(self.step, job.steps)
                self.losses.append(learner.step(batches, seeds, rate_factor))
                self.step, self.seconds = self.step + 1, time.monotonic() - began
                self.average()
                bar.update()
                due = signalled() or time.monotonic() - saved_at >= save_every
                done = self.step == job.steps
                saving = mean_over_processes(due) > 0 or done
                judging = done or self.step % job.validate_every == 0
                if saving or judging or self.step % log_every == 0:
                    bar.set_postfix(loss=self.log(judging), refresh=False)
                if saving:
                    self.save()
                    saved_at = time.monotonic()
                    if mean_over_processes(signalled()):
                        break
        if self.step < job.steps:  # The signal went elsewhere, or its handler returned.
            raise KeyboardInterrupt(f"Stopped at step {self.step}.")

    def average(self) -> None:
        recipe = self.job.recipe
        updates, since = divmod(self.step, recipe.average_every)
        if recipe.average_decay is not None and not (updates and since):
            self.learner.keep(min(recipe.average_decay, updates / (updates + 9)))

    def log(self, judging: bool) -> float:
        """Add a row to the history. Only here does the host wait for the device."""
        job, learner = self.job, self.learner
        loss = mean_over_processes(torch.stack(self.losses).mean().item())
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The loss is {loss} by step {self.step}. The last checkpoint is "
                "untouched. Check the windows, or start in a new folder with a lower "
                "learning rate."
            )
        row = {"step": self.step, "seconds": round(self.seconds, 2), "loss": loss}
        averaged = job.recipe.average_decay is not None
        if judging and job.validate:
            with torch.no_grad():
                row |= job.validate(learner.twin if averaged else job.objective.eval())
            job.objective.train()
        if not averaged and self.is_best(row):
            learner.keep()
        self.history.append(row)
        self.losses.clear()
        return loss

    def is_best(self, row: dict[str, float]) -> bool:
        if not (key := self.job.select):
            return True
        earlier = [past[key] for past in self.history if key in past]
        return not earlier or row.get(key, -math.inf) > max(earlier)

    def save(self) -> None:
        self.about = {
            "settings": self.settings,
            "step": self.step,
            "steps": self.job.steps,
            "seconds": self.seconds,
            "ran_on": self.ran_on,
            "history": self.history,
        }
        if self.folder and self.rank == 0:
            path = self.folder / run_folder.STATE_FILE
            write_tensors(path, self.learner.state(), self.about)
        self.export()

    def export(self) -> None:
        if self.folder and self.rank == 0:
            self.job.to_model(self.learner.twin).save(self.folder, overwrite=True)
            run_folder.write_record(self.folder, self.about)
