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


def spectrum(x: Tensor, sfreq: float = SFREQ) -> tuple[Tensor, Tensor]:
    """Frequencies and Fourier coefficients, mirrored so that the ends meet."""
    hz = torch.fft.rfftfreq(2 * x.shape[-1], 1 / sfreq, device=x.device)
    return hz, torch.fft.rfft(torch.cat([x, x.flip(-1)], -1).float())


def signal(waves: Tensor, samples: int) -> Tensor:
    """The inverse of :func:`spectrum`, at any rate."""
    return torch.fft.irfft(waves, 2 * samples)[..., :samples]


def state_size(samples: int) -> int:
    return math.ceil(samples / 2) + len(KNOTS_HZ)


def split(state: Tensor) -> tuple[Tensor, Tensor]:
    """The waveform, at 100 Hz, and the envelope."""
    return state[..., : -len(KNOTS_HZ)], state[..., -len(KNOTS_HZ) :]


def analyse(x: Tensor) -> Tensor:
    """From (batch, electrodes, samples) to the state: both parts, end to end."""
    hz, waves = spectrum(x)
    waves = waves * (_emphasis(hz) * ((TOP_HZ - hz) / 3).clamp(0, 1))
    tents = _tents(hz)
    means = tents * (hz < TOP_HZ)
    means = means / (8 * x.shape[-1] * means.sum(1, keepdim=True).clamp(1e-3))
    power = (waves.real.square() + waves.imag.square()) @ means.T
    # The floor keeps what a filter has removed from being whitened back.
    level = (power + 1e-3 * power.mean(2, keepdim=True) + 1e-7).log() / 2
    white = signal(waves * (-level @ tents).exp(), x.shape[-1])[..., ::2]
    return torch.cat([KNEE * (white / KNEE).asinh(), (level - CENTRE) / SPREAD], 2)


def synthesise(state: Tensor, samples: int) -> Tensor:
    """The EEG of a state, with nothing above ``TOP_HZ``."""
    waveform, envelope = split(state)
    hz, waves = spectrum(KNEE * (waveform / KNEE).clamp(-4, 4).sinh(), SFREQ / 2)
    level = (envelope * SPREAD + CENTRE) @ _tents(hz)
    waves = waves * (2 * level.exp() / _emphasis(hz) * (hz < TOP_HZ))
    return signal(waves, 2 * waveform.shape[-1])[..., :samples]


def _emphasis(hz: Tensor) -> Tensor:
    """Levels the usual slope of EEG, so that strong slow waves leak less."""
    return (hz.clamp(1, 30) / 10) ** 0.6


def _tents(hz: Tensor) -> Tensor:
    """(knots, frequencies): the weights of straight lines between the knots."""
    knots = hz.new_tensor(KNOTS_HZ)[:, None]
    ramps = ((hz - knots[:-1]) / knots.diff(dim=0)).clamp(0, 1)
    ends = torch.ones_like(hz)[None], torch.zeros_like(hz)[None]
    return -ramps.diff(dim=0, prepend=ends[0], append=ends[1])
