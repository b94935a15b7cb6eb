"""The weights being trained, their optimiser, and the copy of them that is kept."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy

import torch
from torch import Tensor, nn

from bfm2._base.devices import mixed_precision
from bfm2.checkpoint.recipe import Recipe
from bfm2.training.batches import Batch


class Learner:
    """Takes optimiser steps on ``objective``, a module that maps a batch to a loss.

    Nothing here reads a value back from the device, so a GPU never runs dry.
    ``rate_of`` gives each named parameter's multiple of the learning rate.
    """

    def __init__(
        self,
        objective: nn.Module,
        recipe: Recipe,
        device: torch.device,
        rate_of: Callable[[str], float] = lambda name: 1.0,
    ) -> None:
        self.objective, self.recipe, self.device = objective.to(device), recipe, device
        self.compute_loss: Callable[..., Tensor] = objective
        self.accumulating: Callable[[], AbstractContextManager[None]] = nullcontext
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in objective.named_parameters():
            if parameter.requires_grad:
                is_table = name.endswith(("_table", "_token"))
                is_matrix = parameter.ndim > 1 and not is_table
                decay = recipe.weight_decay * (is_matrix or recipe.decay_vectors)
                groups.setdefault((rate_of(name), decay), []).append(parameter)
        self.trained = [parameter for group in groups.values() for parameter in group]
        settings = [
            {"params": own, "peak": recipe.learning_rate * rate, "weight_decay": decay}
            for (rate, decay), own in groups.items()
        ]
        self.optimiser = torch.optim.AdamW(settings, betas=recipe.betas, fused=True)
        self.weights = objective.state_dict()  # Views that follow the training.
        self.twin = deepcopy(objective).eval()
        self.kept = self.twin.state_dict()

    def accelerate(self, processes: int, compile: bool, one_pass: bool) -> None:
        """Spread the steps over torchrun's processes, and compile them."""
        if processes > 1:
            self.compute_loss = nn.parallel.DistributedDataParallel(self.objective)
            self.accumulating = self.compute_loss.no_sync
        if compile:
            # A CUDA graph owns its gradients, so they can be neither summed nor shared.
            graphs = self.device.type == "cuda" and one_pass and processes == 1
            mode = "reduce-overhead" if graphs else None
            compiled = torch.compile(self.compute_loss, mode=mode, dynamic=False)
            # All runs of a process share one count of compiled shapes. Past its limit
            # of 8, torch would go on uncompiled.
            unlimited = torch._dynamo.config.patch(
                recompile_limit=10**6, accumulated_recompile_limit=10**6
            )
            self.compute_loss = unlimited(lambda *batch: compiled(*batch))

    def step(
        self, batches: list[Batch], seeds: list[int], rate_factor: float
    ) -> Tensor:
        """One optimiser step over some micro-batches; return their mean loss."""
        total = torch.zeros((), device=self.device)
        for batch, seed in zip(batches, seeds, strict=True):
            torch.default_generator.manual_seed(seed)  # For dropout.
            if self.device.type != "cpu":
                torch.get_device_module(self.device).manual_seed(seed)
            with nullcontext() if batch is batches[-1] else self.accumulating():
                with mixed_precision(self.device):
                    loss = self.compute_loss(*batch) / len(batches)
                loss.backward()
            total += loss.detach()
        if self.recipe.clip is not None:
            nn.utils.clip_grad_norm_(self.trained, self.recipe.clip, foreach=True)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rate_factor
        self.optimiser.step()
        self.optimiser.zero_grad()
        return total

    def keep(self, decay: float = 0.0) -> None:
        """Move the kept weights to ``decay * kept + (1 - decay) * current``."""
        kept, current = list(self.kept.values()), list(self.weights.values())
        if not decay:
            torch._foreach_copy_(kept, current)
            return
        # A batch norm's step counter is an integer, and has no average.
        kept, current = (
            [t for t in ts if t.is_floating_point()] for ts in (kept, current)
        )
        torch._foreach_lerp_(kept, current, 1 - decay)

    def state(self) -> dict[str, Tensor]:
        parts = {"weights": self.weights, "kept": self.kept}
        moments = self.optimiser.state_dict()["state"]
        parts |= {str(index): values for index, values in moments.items()}
        return {f"{part}/{k}": v for part in parts for k, v in parts[part].items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        self.objective.load_state_dict(parts.pop("weights"))
        self.twin.load_state_dict(parts.pop("kept"))
        moments = {int(index): values for index, values in parts.items()}
        self.optimiser.load_state_dict(
            {**self.optimiser.state_dict(), "state": moments}
        )
