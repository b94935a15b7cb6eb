"""Opening the checkpoints that the authors of CBraMod and LaBraM released."""

import argparse
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bfm2.checkpoint.loading import untrained
from bfm2.checkpoint.model import Model
from bfm2.data.windows import Preprocessing

_CBRAMOD_ORDER = "Fp1 Fp2 F3 F4 C3 C4 P3 P4 O1 O2 F7 F8 T3 T4 T5 T6 Fz Cz Pz"
_LABRAM_INPUT = Preprocessing(seconds=10, band=(0.1, 75.0))
_INPUTS = {
    "cbramod": Preprocessing(channels=tuple(_CBRAMOD_ORDER.split())),
    "labram": _LABRAM_INPUT,
    "labram-tokenizer": _LABRAM_INPUT,
}

# Tensors in the released files that the official code never uses either.
_UNUSED = re.compile(
    r"student\.lm_head|projection_head|logit_scale|loss|teacher|scaling"
    r"|quantize\.(cluster_size|embedding\.(cluster_size|embed_avg|initted))"
)

# Applied in order to each official name, these give ours.
_RENAMES = {
    r"^student\.": "",
    r"^encoder\.layers": "blocks",
    r"patch_embedding\.mask_encoding": "mask_token",
    r"patch_embedding\.positional_encoding\.0": "neighbours",
    r"patch_embedding\.proj_in": "waveform",
    r"patch_embedding\.spectral_proj\.0": "spectrum",
    r"self_attn_s": "attentions.0",
    r"self_attn_t": "attentions.1",
    r"in_proj_": "qkv.",
    r"out_proj|attn\.proj": "out",
    r"attn\.": "",
    r"linear1|mlp\.fc1": "expand",
    r"linear2|mlp\.fc2": "reduce",
    r"proj_out\.0": "rebuild",
    r"decoder\.patch_embed\.proj": "from_code",
    **{rf"patch_embed\.conv{i + 1}": f"waveform.{3 * i}" for i in range(3)},
    **{rf"patch_embed\.norm{i + 1}": f"waveform.{3 * i + 1}" for i in range(3)},
    r"cls_token": "class_token",
    r"pos_embed": "channel_table",
    r"time_embed": "time_table",
    r"fc_norm": "norm",
    r"lm_head": "predict",
    r"quantize\.embedding\.weight": "codebook.vectors",
    r"encode_task_layer": "to_code",
    r"decode_task_layer_angle": "phase",
    r"decode_task_layer": "amplitude",
}


def import_official(name: str, path: str | Path) -> Model:
    """Open a released ``"cbramod"``, ``"labram"`` or ``"labram-tokenizer"`` file.

    No code in the file can run. Every tensor of the network must be there with its
    shape, and any other tensor that the official code would use is an error. The model
    is on the CPU; ``model.save`` stores it in this library's format.

    Examples
    --------
    >>> bfm2.import_official("cbramod", "pretrained_weights.pth").card.preset
    'cbramod'
    """
    if name not in _INPUTS:
        raise ValueError(f"name is {name!r}; use one of {[*_INPUTS]}.")
    theirs = {
        k: v for k, v in _read(Path(path).expanduser()).items() if not _UNUSED.match(k)
    }
    ours = {_rename(key): key for key in theirs}
    # LaBraM's fine-tuning layout has no pretraining head.
    bare = name == "labram" and "fc_norm.weight" in theirs
    model = untrained(name, _INPUTS[name], settings={"n_codes": 0} if bare else None)
    wanted = model.network.state_dict()
    problems = [f"it lacks {key}" for key in wanted if key not in ours]
    for key, official in ours.items():
        if key not in wanted:
            problems.append(f"{official} has no place in it")
        elif theirs[official].squeeze().shape != wanted[key].squeeze().shape:
            problems.append(f"{official} has the shape {tuple(theirs[official].shape)}")
    if problems or len(ours) < len(theirs):
        reasons = "; ".join(problems[:3]) or "it holds a tensor under two names"
        raise ValueError(f"{path} is not the official {name} checkpoint: {reasons}.")
    model.network.load_state_dict(
        {key: theirs[ours[key]].reshape(wanted[key].shape) for key in wanted}
    )
    return model


def _rename(key: str) -> str:
    for pattern, replacement in _RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key


def _read(path: Path) -> dict[str, Tensor]:
    # LaBraM's files also hold their command line, and NumPy 1's learning rates.
    scalar = np.float64(0).__reduce__()[0]
    harmless: list[Any] = [argparse.Namespace, np.dtype, np.dtypes.Float64DType]
    harmless += [scalar, (scalar, "numpy.core.multiarray.scalar")]
    try:
        with torch.serialization.safe_globals(harmless):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise ValueError(
            f"{path} is damaged, or holds more than weights and would have to run code."
        ) from error
    weights = content.get("model", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict) or not all(
        isinstance(value, Tensor) for value in weights.values()
    ):
        raise ValueError(f"{path} holds no dictionary of weights.")
    return weights
