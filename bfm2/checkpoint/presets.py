"""The models that can be asked for by name, each with its recipes."""

from dataclasses import dataclass
from typing import Any

from bfm2._base import Json
from bfm2.checkpoint.recipe import FineTuning, Recipe
from bfm2.models.cbramod import CBraMod
from bfm2.models.eegnet import EEGNet
from bfm2.models.labram import LaBraM
from bfm2.models.network import Network
from bfm2.models.patch_flow import PatchFlow
from bfm2.models.shaped import PairedUNet, ShapedUNet
from bfm2.models.splitunet import MaskedUNet, SplitUNet
from bfm2.models.tokenizer import Tokenizer

ARCHITECTURES: dict[str, type[Network]] = {
    "splitunet": SplitUNet,
    "shaped": ShapedUNet,
    "paired": PairedUNet,
    "masked": MaskedUNet,
    "patch": PatchFlow,
    "cbramod": CBraMod,
    "labram": LaBraM,
    "labram-tokenizer": Tokenizer,
    "eegnet": EEGNet,
}


@dataclass(frozen=True)
class Preset:
    architecture: str
    settings: Json
    pretraining: Recipe | None
    finetuning: FineTuning
    tokenizer: str | None = None


# The papers' recipes.
_FLOW, _FLOW_TUNING = Recipe(), FineTuning()
_CBRAMOD = Recipe(
    learning_rate=5e-4, betas=(0.9, 0.999), weight_decay=0.05, final_learning_rate=1e-5,
    batch_size=128, micro_batch=None, average_decay=None,
)  # fmt: skip
_CBRAMOD_TUNING = FineTuning(
    weight_decay=0.05, final_learning_rate=1e-6, batch_size=64, head="three-layer",
    head_rate_factor=5, balanced=False, label_smoothing=0.1, select="auroc",
)  # fmt: skip
_LABRAM = _CBRAMOD.but(
    betas=(0.9, 0.98), decay_vectors=False, warmup=0.1, batch_size=512, clip=3.0
)
_TOKENIZER = _LABRAM.but(
    learning_rate=4e-4, betas=(0.9, 0.99), weight_decay=1e-4, batch_size=1024, clip=None
)
_LABRAM_TUNING = _CBRAMOD_TUNING.but(
    learning_rate=5e-4, decay_vectors=False, warmup=0.1, batch_size=512, clip=None,
    head="mean-norm", head_rate_factor=1, layer_decay=0.65,
)  # fmt: skip
_LABRAM_DEEP_TUNING = _LABRAM_TUNING.but(layer_decay=0.8)

_SHAPED = Recipe(
    learning_rate=5e-4, warmup=0.05, final_learning_rate=0, micro_batch=None,
    average_decay=None,
)  # fmt: skip

_PATCH = _SHAPED.but(
    learning_rate=4e-3, betas=(0.9, 0.95), weight_decay=0.02, decay_vectors=False,
    warmup=0.03, batch_size=16,
)  # fmt: skip
_PATCH_TUNING = FineTuning(learning_rate=1e-3, final_learning_rate=0, head="moments")

# Small networks on a CPU take small batches and few steps, so they learn faster.
_QUICK: Json = {"learning_rate": 2e-3, "batch_size": 16}
_QUICK_TUNING: Json = {"learning_rate": 1e-3, "batch_size": 32}


def _unets(size: str, **settings: Any) -> dict[str, Preset]:
    # The paper's mean leaves a small network too few features to learn with.
    tuning = _FLOW_TUNING.but(**_QUICK_TUNING, head="moments")
    recipes = {
        "splitunet": _FLOW.but(learning_rate=2e-3),
        "masked": _FLOW.but(learning_rate=2e-3),
        "shaped": _SHAPED.but(learning_rate=5e-3),
    }
    return {
        f"{name}-{size}": Preset(name, settings, recipe, tuning)
        for name, recipe in recipes.items()
    }


def _cbramod(**settings: Any) -> Preset:
    tuning = _CBRAMOD_TUNING.but(**_QUICK_TUNING, head="two-layer", head_rate_factor=1)
    settings["quiet_start"] = True
    return Preset("cbramod", settings, _CBRAMOD.but(**_QUICK), tuning)


def _labram(size: str, depth: int, n_codes: int) -> dict[str, Preset]:
    shared = {"width": 100, "depth": depth, "heads": 5, "n_codes": n_codes}
    coding = {**shared, "depth": depth // 2, "decoder_depth": 1, "code_width": 32}
    coding["guard_collapse"] = True
    coding_recipe = _TOKENIZER.but(**_QUICK).but(learning_rate=1e-3)
    tuning, tokenizer = _LABRAM_TUNING.but(**_QUICK_TUNING), f"labram-tokenizer-{size}"
    return {
        f"labram-{size}": Preset(
            "labram", shared, _LABRAM.but(**_QUICK), tuning, tokenizer
        ),
        tokenizer: Preset("labram-tokenizer", coding, coding_recipe, tuning),
    }


PRESETS: dict[str, Preset] = {
    "splitunet": Preset("splitunet", {}, _FLOW, _FLOW_TUNING),
    "shaped": Preset("shaped", {}, _SHAPED, _FLOW_TUNING),
    "masked": Preset("masked", {}, _FLOW, _FLOW_TUNING),
    **_unets("small", base=8, multipliers=[1, 2, 2, 4], heads=[1, 16]),
    **_unets("tiny", base=8, multipliers=[1, 1, 1, 1], heads=[1, 8]),
    "patch": Preset("patch", {}, _PATCH, _PATCH_TUNING),
    "patch-wide": Preset(
        "patch",
        {"width": 192, "depth": 9, "heads": 8},
        _PATCH.but(learning_rate=2e-3, batch_size=64), _PATCH_TUNING,
    ),
    "patch-tiny": Preset(
        "patch", {"width": 32, "depth": 2, "heads": 2}, _PATCH, _PATCH_TUNING
    ),
    "cbramod": Preset("cbramod", {}, _CBRAMOD, _CBRAMOD_TUNING),
    "cbramod-small": _cbramod(width=80, depth=4, heads=4),
    "cbramod-tiny": _cbramod(width=40, depth=1, heads=2),
    "labram": Preset("labram", {}, _LABRAM, _LABRAM_TUNING, "labram-tokenizer"),
    "labram-large": Preset(
        "labram",
        {"width": 400, "depth": 24, "heads": 16, "layer_scale": 1e-5},
        _LABRAM, _LABRAM_DEEP_TUNING, "labram-tokenizer",
    ),
    "labram-huge": Preset(
        "labram",
        {"width": 800, "depth": 48, "heads": 16, "layer_scale": 1e-6, "drop_path": 0.2},
        _LABRAM, _LABRAM_DEEP_TUNING, "labram-tokenizer",
    ),
    "labram-tokenizer": Preset("labram-tokenizer", {}, _TOKENIZER, _LABRAM_TUNING),
    **_labram("small", depth=4, n_codes=256),
    **_labram("tiny", depth=2, n_codes=32),
    "eegnet": Preset("eegnet", {}, None, FineTuning(**_QUICK_TUNING, head="flatten")),
}  # fmt: skip


def get_preset(name: str) -> Preset:
    if not isinstance(name, str):
        raise TypeError(f"model must be a preset's name, not {type(name)}.")
    if name not in PRESETS:
        raise ValueError(f"There is no model {name!r}; choose from {[*PRESETS]}.")
    return PRESETS[name]
