"""The one training loop. It can be stopped at any moment, and resumes exactly."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from bfm2._base import Json
from bfm2._base.devices import can_compile, describe
from bfm2._base.seeds import derive_seed, generator
from bfm2._base.tensors import write_tensors
from bfm2._base.versions import software
from bfm2.checkpoint.model import Model
from bfm2.checkpoint.recipe import Recipe
from bfm2.training import run_folder
from bfm2.training.batches import Batch, Draw, prefetch, stream_rows
from bfm2.training.learner import Learner
from bfm2.training.processes import deferred_signals, join_group, mean_over_processes

COMPILE_FROM_STEPS = 5000


@dataclass
class Plan[Objective: nn.Module]:
    """What differs between pretraining and fine-tuning."""

    objective: Objective  # A batch in, a loss out.
    draw: Draw
    n_rows: int
    rows_per_pass: int  # What fits in memory.
    recipe: Recipe
    steps: int
    seed: int
    settings: Json  # Whatever else must be the same for a run to resume.
    to_model: Callable[[Objective], Model]  # From a copy of the objective.
    validate: Callable[[Objective], dict[str, float]] | None  # Likewise.
    validate_every: int
    select: str | None = None  # Keep the weights that score highest on this.
    rate_of: Callable[[str], float] = lambda name: 1.0


def train(
    plan: Plan,
    out: str | Path | None,
    device: torch.device,
    compile: bool | None = None,
    save_every: float = 60,
) -> Model:
    """Run ``plan`` in ``out``, from where it stopped, and return the kept weights."""
    if plan.steps < 1 or plan.steps % 1:
        raise ValueError(f"There must be at least one step, all whole: {plan.steps}.")
    plan = replace(plan, steps=int(plan.steps))
    folder = Path(out).expanduser() if out else None
    rank, processes = join_group(device)
    gpus = [] if device.type == "cpu" else [device]
    writes = folder and rank == 0 and not run_folder.is_finished(folder, plan.steps)
    with (
        run_folder.claim(folder) if folder and writes else nullcontext(),
        torch.random.fork_rng(gpus, device_type=device.type),
        torch.enable_grad(),
    ):
        run = _Run(plan, folder, device, rank, processes)
        if run.step < plan.steps:
            if compile is None:  # Compiling takes minutes, and gains nothing on a CPU.
                long = plan.steps - run.step >= COMPILE_FROM_STEPS
                compile = long and device.type == "cuda" and can_compile(device)
            run.learner.accelerate(processes, compile, len(run.groups) == 1)
            run.advance(save_every)
        elif writes:
            run.export()  # A kill may have come between the state and the rest.
    return plan.to_model(run.learner.twin)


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
        plan: Plan,
        folder: Path | None,
        device: torch.device,
        rank: int,
        processes: int,
    ) -> None:
        self.plan, self.folder, self.device, self.rank = plan, folder, device, rank
        self.size = micro_batch(plan.recipe, plan.rows_per_pass, processes)
        self.groups = range(rank, plan.recipe.batch_size // self.size, processes)
        plan.objective.train()
        self.learner = Learner(plan.objective, plan.recipe, device, plan.rate_of)
        self.settings = {**plan.settings, **asdict(plan.recipe), "seed": plan.seed}
        self.step, self.seconds, self.processes = 0, 0.0, processes
        self.history: list[dict[str, float]] = []
        self.ran_on: list[Json] = []
        self.losses: list[Tensor] = []
        saved = folder and run_folder.read_state(folder, self.settings, plan.steps)
        if saved:
            self.learner.restore(saved[0])
            self.about = saved[1]
            self.step, self.seconds = self.about["step"], self.about["seconds"]
            self.history, self.ran_on = self.about["history"], self.about["ran_on"]
        mean_over_processes(0)  # No process saves before all have read.

    def batches(self, step: int) -> list[Batch]:
        plan, batches = self.plan, []
        for group in self.groups:
            first = step * plan.recipe.batch_size + group * self.size
            rows = stream_rows(range(first, first + self.size), plan.n_rows, plan.seed)
            batches.append(plan.draw(rows, generator(plan.seed, step, group)))
        return batches

    def advance(self, save_every: float) -> None:
        plan, recipe, learner = self.plan, self.plan.recipe, self.learner
        where = {"hardware": describe(self.device), "processes": self.processes}
        self.ran_on.append({"from_step": self.step, **where, **software()})
        steps = range(self.step, plan.steps)
        log_every = math.ceil(plan.steps / 1000) * 10
        saved_at, began = time.monotonic(), time.monotonic() - self.seconds
        quiet: Json = {"disable": True} if self.rank else {}
        with (
            tqdm(total=plan.steps, initial=self.step, unit="step", **quiet) as bar,
            deferred_signals() as signalled,
        ):
            for batches in prefetch(self.batches, steps, self.device):
                seeds = [derive_seed(plan.seed, self.step, g, 0) for g in self.groups]
                rate_factor = recipe.rate_factor(self.step, plan.steps)
                self.losses.append(learner.step(batches, seeds, rate_factor))
                self.step, self.seconds = self.step + 1, time.monotonic() - began
                self.average()
                bar.update()
                due = signalled() or time.monotonic() - saved_at >= save_every
                done = self.step == plan.steps
                saving = mean_over_processes(due) > 0 or done
                judging = done or self.step % plan.validate_every == 0
                if saving or judging or self.step % log_every == 0:
                    bar.set_postfix(loss=self.log(judging), refresh=False)
                if saving:
                    self.save()
                    saved_at = time.monotonic()
                    if mean_over_processes(signalled()):
                        break
        if self.step < plan.steps:  # A signal went elsewhere, or its handler returned.
            raise KeyboardInterrupt(f"Stopped at step {self.step}.")

    def average(self) -> None:
        recipe = self.plan.recipe
        updates, since = divmod(self.step, recipe.average_every)
        if recipe.average_decay is not None and not (updates and since):
            self.learner.keep(min(recipe.average_decay, updates / (updates + 9)))

    def log(self, judging: bool) -> float:
        """Add a row to the history. Only here does the host wait for the device."""
        plan, learner = self.plan, self.learner
        loss = mean_over_processes(torch.stack(self.losses).mean().item())
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The loss is {loss} by step {self.step}. The last checkpoint is "
                "untouched. Check the windows, or start in a new folder with a lower "
                "learning rate."
            )
        row = {"step": self.step, "seconds": round(self.seconds, 2), "loss": loss}
        averaged = plan.recipe.average_decay is not None
        if judging and plan.validate:
            judged = learner.twin if averaged else plan.objective.eval()
            with torch.no_grad():
                row |= plan.validate(judged)
            plan.objective.train()
        if not averaged and self.is_best(row):
            learner.keep()
        self.history.append(row)
        self.losses.clear()
        return loss

    def is_best(self, row: dict[str, float]) -> bool:
        if not (key := self.plan.select):
            return True
        earlier = [past[key] for past in self.history if key in past]
        return not earlier or row.get(key, -math.inf) > max(earlier)

    def save(self) -> None:
        self.about = {
            "settings": self.settings,
            "step": self.step,
            "steps": self.plan.steps,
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
            self.plan.to_model(self.learner.twin).save(self.folder, overwrite=True)
            run_folder.write_record(self.folder, self.about)
