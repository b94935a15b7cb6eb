"""What every pretraining objective offers to the loop."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn


class Objective[Net: nn.Module](nn.Module):
    """``draw`` makes a batch of some windows, and ``forward`` gives its loss."""

    #: Whether it learns from artefacts too, and from cohorts with different montages.
    takes_any_eeg = False
    draw: Callable[..., tuple[Tensor, ...]]

    def __init__(self, network: Net, channels: Sequence[str] = ()) -> None:
        super().__init__()
        self.network, self.channels = network, channels
