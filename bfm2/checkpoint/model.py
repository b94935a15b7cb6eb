"""A network, together with what its input must be and what it was trained on."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from bfm2._base import SFREQ, UNIT_VOLTS
from bfm2._base.files import place_for
from bfm2._base.tensors import checksum, write_tensors
from bfm2.checkpoint.card import Card
from bfm2.checkpoint.presets import ARCHITECTURES
from bfm2.data.montage import arrange, positions
from bfm2.data.windows import Preprocessing
from bfm2.models.heads import POOLINGS, make_head

MODEL_FILE = "model.safetensors"


class Model(nn.Module):
    """What :func:`pretrain`, :func:`finetune` and :func:`load` return.

    Attributes
    ----------
    network
        The bare network.
    card
        Its architecture, its ``preprocessing`` (channels, window length and filters),
        and the ``subjects`` and ``recordings`` that it has been trained on.
    head
        After fine-tuning, the layers that predict ``card.target``.

    Examples
    --------
    >>> bfm2.untrained("splitunet-tiny").save("model/")
    >>> bfm2.load("model/", "cpu").features(torch.zeros(2, 19, 40)).shape
    torch.Size([2, 8, 19, 40])
    """

    def __init__(self, card: Card) -> None:
        super().__init__()
        if card.architecture not in ARCHITECTURES:
            raise ValueError(f"Upgrade bfm2 to open a {card.architecture!r} model.")
        self.card = card
        self.network = ARCHITECTURES[card.architecture](**card.settings)
        self.head: nn.Module = nn.Identity()
        if target := card.target:
            outputs = len(target.classes or target.mean)
            seconds = card.preprocessing.seconds
            self.head = make_head(target.head, target.size, seconds, outputs)

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(self.card.preprocessing.channels)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def identity(self) -> str:
        """A digest of the weights."""
        return checksum(self.state_dict())[:16]

    def reads(self, channels: Sequence[str]) -> bool:
        """Whether the network has weights for these channels."""
        names, settings = arrange(channels, self.channels)[1], self.card.settings
        return self.network.for_montage(settings, names) == settings

    def features(self, x: Tensor, channels: Sequence[str] | None = None) -> Tensor:
        """Features (batch, features, electrodes, steps) of (batch, channels, samples).

        ``x`` is at 200 Hz, in units of 100 µV. ``channels`` names its rows, which are
        put in the model's own order first; by default they are ``model.channels``.
        """
        return self.network.encode(*self._inputs(x, channels))

    def pooled(
        self, x: Tensor, pooling: str, channels: Sequence[str] | None = None
    ) -> Tensor:
        """One vector for each window of ``x``, by a pooling of :func:`embed`."""
        if pooling == "layers":
            return self.network.layers(*self._inputs(x, channels))
        return POOLINGS[pooling](self.features(x, channels).float())

    def _inputs(
        self, x: Tensor, channels: Sequence[str] | None
    ) -> tuple[Tensor, Sequence[str] | Tensor]:
        x, names = self._arranged(x, channels)
        return x, x.new_tensor(positions(names))[None] if self.network.placed else names

    def _arranged(
        self, x: Tensor, channels: Sequence[str] | None
    ) -> tuple[Tensor, Sequence[str]]:
        given = self.channels if channels is None else tuple(channels)
        if x.ndim != 3 or x.shape[1] != len(given):
            raise ValueError(
                f"x must be (batch, {len(given)}, samples), not {tuple(x.shape)}."
            )
        if given == self.channels:
            return x, given
        rows, names = arrange(given, self.channels)
        if not self.reads(given):
            odd = sorted({*names} - {*self.channels} or {*self.channels} - {*names})
            raise ValueError(
                f"{self.card.preset} has no weights for this montage, which differs "
                f"from its own in {odd}. Fine-tune it on the montage to learn them."
            )
        return x[:, rows], names

    def for_windows(self, preprocessing: Preprocessing) -> "Model":
        """A headless copy for other windows. Weights tied to a montage restart."""
        names = arrange(preprocessing.channels, self.channels)[1]
        card = replace(
            self.card,
            settings=self.network.for_montage(self.card.settings, names),
            preprocessing=replace(preprocessing, channels=names),
            target=None,
        )
        changed = card.settings != self.card.settings
        fresh = self.network.montage_specific if changed else ()
        weights = self.network.state_dict().items()
        copy = Model(card)
        kept = {name: w for name, w in weights if not name.startswith(fresh)}
        copy.network.load_state_dict(kept, strict=not changed)
        return copy.eval()

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write ``folder/model.safetensors``, which :func:`load` opens."""
        path = place_for(folder, MODEL_FILE, overwrite)
        about = {"sfreq": SFREQ, "unit_volts": UNIT_VOLTS, "card": asdict(self.card)}
        write_tensors(path, self.state_dict(), about)
