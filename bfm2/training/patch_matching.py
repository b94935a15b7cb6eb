"""Flow matching on EEG whose montage, length, reference, gain and band all vary."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from bfm2.data.montage import positions
from bfm2.flow.matching import arc_path
from bfm2.models.envelope import (
    analyse,
    frequencies,
    signal,
    spectrum,
    split,
    state_size,
)
from bfm2.models.patch_flow import ALTERED, AS_RECORDED, PatchFlow
from bfm2.training.flow_matching import UNLABELLED
from bfm2.training.objective import Objective

ELECTRODES = 4, 8, 16, 32, 64  # In the batches that do not have the model's own.
LENGTHS = 0.2, 0.4, 0.8, 1, 1  # As shares of a window.
#: Shares of the windows that are altered, and whose electrodes' places are hidden.
ALTERING, UNPLACED = 0.4, 0.05
ENVELOPE_WEIGHT = 0.15


class PatchMatching(Objective[PatchFlow]):
    """In the windows that ``draw`` gets, the model's own ``channels`` come first, and
    any that a recording lacks is NaN.
    """

    takes_any_eeg = True

    def __init__(
        self, network: PatchFlow, channels: Sequence[str], pooled: Sequence[str] = ()
    ) -> None:
        super().__init__(network, channels)
        self.positions = torch.tensor(positions(pooled or channels))

    def draw(
        self, x: Tensor, generator: Generator, labels: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        def chance(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator)

        rows, electrodes = self.choose(x[:, :, 0].isfinite(), generator)
        n, share = len(rows), LENGTHS[int(chance() * len(LENGTHS))]
        length = math.ceil(share * x.shape[2])
        starts = (chance(n, 1) * (x.shape[2] - length + 1)).long()
        x = x.unfold(2, length, 1)[rows[:, None], electrodes, starts]
        places = self.positions[electrodes] * (chance(n, 1, 1) >= UNPLACED)

        altered, unnamed = chance(n) < ALTERING, torch.full([n], AS_RECORDED)
        label = unnamed if labels is None else labels[rows]
        label = label.where(chance(n) >= UNLABELLED, unnamed).where(~altered, ALTERED)
        # Mostly the average reference, else one electrode or the recording's own.
        kind, scores = chance(n, 1), chance(*electrodes.shape)
        reference = (scores * torch.where(kind < 0.7, 0, 1000)).softmax(1)
        reference *= altered[:, None] & (kind < 0.85)
        low, high, gain = chance(3, n)
        changes = (
            (4 * low).where(altered & (chance(n) < 0.3), -1),
            (22 + 25 * high).where(altered & (chance(n) < 0.3), 100),
            2 ** ((2 * gain - 1) * altered),
        )
        noise = torch.randn(*x.shape[:2], state_size(length), generator=generator)
        t = (chance() + torch.arange(n)) / n
        return x, reference, torch.stack(changes), places, label, noise, t

    def choose(self, present: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """Rows, and the electrodes of each. Those with too few are left out."""
        rows, own = torch.arange(len(present)), len(self.channels)
        counts = [n for n in ELECTRODES if n <= present.sum(1).max()]
        pick = int(torch.rand((), generator=generator) * 2 * len(counts))
        if pick >= len(counts):
            return rows, torch.arange(own).expand(len(rows), -1)
        rows = rows[present.sum(1) >= counts[pick]]
        rows = rows[: 2 ** int(math.log2(len(rows)))]  # A GPU is slow on a new shape.
        scores = torch.rand(present.shape, generator=generator) + present
        return rows, scores[rows].topk(counts[pick]).indices

    def forward(
        self, x: Tensor, reference: Tensor, changes: Tensor, *rest: Tensor
    ) -> Tensor:
        low, high, gain = changes[:, :, None, None]
        with torch.autocast(x.device.type, enabled=False):
            hz = frequencies(x.shape[2], x.device)
            waves = spectrum(x - reference[:, None] @ x)
            passed = (hz - low + 1).clamp(0, 1) * ((high - hz) / 6 + 1).clamp(0, 1)
            state = analyse(signal(waves * (gain * passed), x.shape[2]))
        waveform, envelope = split(self.errors(state, *rest).square())
        return waveform.mean() + ENVELOPE_WEIGHT * envelope.mean()

    def errors(
        self, state: Tensor, places: Tensor, label: Tensor, noise: Tensor, t: Tensor
    ) -> Tensor:
        between, velocity = arc_path(noise, state, t)
        return (self.network(between, t, places, label) - velocity) / (math.pi / 2)
