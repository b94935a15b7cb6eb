"""A network, together with what its input must be and what it was trained on."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bfm2.data.windows import SFREQ, UNIT_VOLTS, Preprocessing, Windows
from bfm2.evaluation.splits import check_disjoint
from bfm2.files import checksum, place_for, read_tensors, to_json, write_tensors
from bfm2.hardware import pick_device
from bfm2.models.heads import POOLINGS, make_head
from bfm2.montage import arrange
from bfm2.presets import ARCHITECTURES, get_preset

MODEL_FILE = "model.safetensors"
SHIPPED = {"bfm2-small": Path(__file__).with_name("weights") / "bfm2-small.safetensors"}


@dataclass(frozen=True)
class Target:
    """What a fine-tuned model predicts: ``classes``, or values of a mean and SD."""

    head: str
    size: int
    classes: Sequence[Any] = ()
    mean: Sequence[float] = ()
    sd: Sequence[float] = ()

    def __post_init__(self) -> None:
        for name in ("classes", "mean", "sd"):  # Equal again after a trip through JSON.
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True)
class Card:
    """All of a checkpoint but its weights."""

    preset: str
    architecture: str
    settings: dict[str, Any]
    preprocessing: Preprocessing
    subjects: Sequence[str] = ()
    recordings: Sequence[str] = ()
    target: Target | None = None
    saw_unnamed: bool = False  # Whether some training windows had no subject id.

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Card":
        target = fields["target"] and Target(**fields["target"])
        preprocessing = Preprocessing(**fields["preprocessing"])
        return replace(cls(**fields), preprocessing=preprocessing, target=target)

    def having_seen(self, data: "Windows | Card") -> "Card":
        """A copy that also lists the subjects and recordings of ``data``."""
        if isinstance(data, Card):
            subjects, recordings = data.subjects, data.recordings
            unnamed = data.saw_unnamed
        else:
            subjects = data.table["subject"].dropna().unique()
            recordings = data.table["recording"].dropna().unique()
            unnamed = bool(data.table["subject"].isna().any())
        return replace(
            self,
            subjects=sorted({*self.subjects, *subjects}),
            recordings=sorted({*self.recordings, *recordings}),
            saw_unnamed=self.saw_unnamed or unnamed,
        )

    def check_unseen(self, test: Windows) -> None:
        """Raise a ValueError unless these people are surely new to the model."""
        check_disjoint(test)  # It needs subject ids.
        table = test.table
        seen = table["subject"].isin(self.subjects)
        seen |= table["recording"].isin(self.recordings)
        if seen.any():
            file, subject = table.loc[seen, ["file", "subject"]].iloc[0]
            raise ValueError(
                f"The model has seen {file} or its subject, {subject}, in pretraining "
                "or after, so these windows cannot test it. If that id means someone "
                "else in each data set, make the ids distinct in a manifest."
            )
        if self.saw_unnamed:
            raise ValueError(
                "The model trained on windows without subject ids, so it may have seen "
                "these people. Train from a manifest with a subject column, or vouch "
                "for the split with bfm2.evaluate(..., allow_seen=True)."
            )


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
    """

    def __init__(self, card: Card) -> None:
        super().__init__()
        if card.architecture not in ARCHITECTURES:
            raise ValueError(f"Upgrade bfm2 to open a {card.architecture!r} model.")
        self.card = card
        self.network = ARCHITECTURES[card.architecture](**card.settings)
        self.head: Any = None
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

    def features(self, x: Tensor, channels: Sequence[str] | None = None) -> Tensor:
        """Features (batch, features, electrodes, steps) of (batch, channels, samples).

        ``x`` is at 200 Hz, in units of 100 µV. ``channels`` names its rows, which are
        put in the model's own order first; by default they are ``model.channels``.
        """
        return self.network.encode(*self._arranged(x, channels))

    def pooled(
        self, x: Tensor, pooling: str, channels: Sequence[str] | None = None
    ) -> Tensor:
        """One vector for each window of ``x``, by a pooling of :func:`embed`."""
        if pooling == "layers":
            return self.network.layers(*self._arranged(x, channels))
        return POOLINGS[pooling](self.features(x, channels).float())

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
        if self.network.for_montage(self.card.settings, names) != self.card.settings:
            odd = sorted({*names} - {*self.channels}) or sorted(
                {*self.channels} - {*names}
            )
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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initialisation of weights, and leave the caller's random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed))
        yield


def untrained(
    name: str,
    preprocessing: Preprocessing | None = None,
    *,
    settings: dict[str, Any] | None = None,
    seed: int = 0,
) -> Model:
    """The named model with random weights: the control for any pretrained one.

    ``settings`` overrides the arguments of its network.
    """
    preset, preprocessing = get_preset(name), preprocessing or Preprocessing()
    chosen = json.loads(to_json({**preset.settings, **(settings or {})}))
    chosen = ARCHITECTURES[preset.architecture].for_montage(
        chosen, preprocessing.channels
    )
    with seeded(seed):
        return Model(Card(name, preset.architecture, chosen, preprocessing)).eval()


def load(path: str | Path, device: str | torch.device | None = None) -> Model:
    """Open ``"bfm2-small"``, a run's folder or a checkpoint. No code in it can run.

    The model goes to ``device``: by default a GPU if there is one. For a folder of your
    own that has the shipped name, write ``"./bfm2-small"``.
    """
    path = SHIPPED[path] if path in SHIPPED else Path(path).expanduser()
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise FileNotFoundError(
            f"There is no checkpoint at {file}. The package ships {[*SHIPPED]}."
        )
    weights, about = read_tensors(file)
    if "card" not in about:
        raise ValueError(f"{file} is not a model; load a run's folder instead.")
    return restore(Card.from_json(about["card"]), weights, device)


def restore(
    card: Card, weights: dict[str, Tensor], device: str | torch.device | None
) -> Model:
    with seeded(0):
        model = Model(card)
    model.load_state_dict(weights)
    return model.to(pick_device(device)).eval()
