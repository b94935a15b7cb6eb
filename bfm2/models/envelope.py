"""EEG as a spectral envelope for each electrode, and the white waveform that is left.

The envelope holds the amplitude, so a flow over both gives samples in volts. Its few
numbers get noise of their own, so even a short flow varies them as people do.
"""

import math

import torch
from torch import Tensor

from bfm2._base import SFREQ

#: The envelope is a log amplitude at each of these frequencies, and straight between.
KNOTS_HZ = (0.5, 3, 6, 10, 15, 22, 32, 45)
TOP_HZ = 49  # Below the mains, so the waveform needs only every second sample.
#: These bring the envelopes of scalp EEG to a mean near 0 and an SD near 1.
CENTRE, SPREAD = -2.8, 0.5
KNEE = 4  # In SDs. Past it the waveform is compressed, or artefacts would rule a loss.


def spectrum(x: Tensor) -> Tensor:
    """The cosine transform, which assumes no jump where the ends would meet."""
    samples = x.shape[-1]
    waves = torch.fft.rfft(torch.cat([x, x.flip(-1)], -1).float(), norm="forward")
    return (waves[..., :samples] / _half_sample(samples, x.device)).real


def signal(waves: Tensor, samples: int) -> Tensor:
    """The inverse of :func:`spectrum`. Another number of ``samples`` resamples."""
    waves = waves[..., :samples]
    waves = waves * _half_sample(samples, waves.device)[: waves.shape[-1]]
    return torch.fft.irfft(waves, 2 * samples, norm="forward")[..., :samples]


def frequencies(samples: int, device: torch.device) -> Tensor:
    return torch.arange(samples, device=device) * (SFREQ / 2 / samples)


def state_size(samples: int) -> int:
    return math.ceil(samples / 2) + len(KNOTS_HZ)


def split(state: Tensor) -> tuple[Tensor, Tensor]:
    """The waveform, at 100 Hz, and the envelope."""
    return state[..., : -len(KNOTS_HZ)], state[..., -len(KNOTS_HZ) :]


def analyse(x: Tensor) -> Tensor:
    """From (batch, electrodes, samples) to the state: both parts, end to end."""
    size = math.ceil(x.shape[-1] / 2)
    hz = frequencies(x.shape[-1], x.device)[:size]
    waves = spectrum(x)[..., :size] * (_emphasis(hz) * ((TOP_HZ - hz) / 3).clamp(0, 1))
    tents = _tents(hz)
    means = tents * (hz < TOP_HZ)
    power = waves.square() @ (size * means / means.sum(1, keepdim=True).clamp(1e-3)).T
    # The floor keeps what a filter has removed from being whitened back.
    level = (power + 1e-3 * power.mean(2, keepdim=True) + 1e-7).log() / 2
    white = signal(waves * (-level @ tents).exp(), size)
    return torch.cat([KNEE * (white / KNEE).asinh(), (level - CENTRE) / SPREAD], 2)


def synthesise(state: Tensor, samples: int) -> Tensor:
    """The EEG of a state, with nothing above ``TOP_HZ``."""
    waveform, envelope = split(state)
    hz = frequencies(samples, state.device)[: waveform.shape[-1]]
    waves = spectrum(KNEE * (waveform / KNEE).clamp(-4, 4).sinh())
    level = (envelope * SPREAD + CENTRE) @ _tents(hz)
    return signal(waves * (level.exp() / _emphasis(hz) * (hz < TOP_HZ)), samples)


def _half_sample(samples: int, device: torch.device) -> Tensor:
    """The phases of a signal that is mirrored between two samples."""
    return torch.exp(0.5j * math.pi / samples * torch.arange(samples, device=device))


def _emphasis(hz: Tensor) -> Tensor:
    """Levels the usual slope of EEG, so that strong slow waves leak less."""
    return (hz.clamp(1, 30) / 10) ** 0.6


def _tents(hz: Tensor) -> Tensor:
    """(knots, frequencies): the weights of straight lines between the knots."""
    knots = hz.new_tensor(KNOTS_HZ)[:, None]
    ramps = ((hz - knots[:-1]) / knots.diff(dim=0)).clamp(0, 1)
    ends = torch.ones_like(hz)[None], torch.zeros_like(hz)[None]
    return -ramps.diff(dim=0, prepend=ends[0], append=ends[1])
