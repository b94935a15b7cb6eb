"""How all the channels of one recording covary, those that are bad included.

In each band it is a weighted sum of three parts: what a prior has learned, a field
that falls off with distance, and each channel's own noise. The good channels decide the
weights, so a prior from another laboratory or a noisy electrode has less say.
"""

import numpy as np

from bfm2.flow.conditioning import REFERENCE
from bfm2.flow.cross_spectrum import COVARIANCE_HZ, tents

#: The field's correlation falls by 1 / e over this share of the montage's width.
REACH = 0.75
#: The weights start here: the prior's, the field's, and each channel's noise.
START = 0.5, 0.5, 0.02
#: Channels share one level of noise until the last rounds, since given longer the fit
#: would explain some of them by noise alone.
ROUNDS, LAST_ROUNDS = 15, 5
LEAST_NOISE = 1e-4
#: The start counts for as much as this many seconds of the recording.
START_SECONDS = 2


def distance_covariance(positions: np.ndarray) -> np.ndarray:
    """That of the field. A channel at NaN is independent of the others."""
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    width = np.nan_to_num(distances).max() or 1
    covariance = np.nan_to_num(np.exp(-distances / (REACH * width)))
    np.fill_diagonal(covariance, 1.001)  # Two channels may lie in one place.
    return covariance


def extend(
    learned: np.ndarray, field: np.ndarray, referential: np.ndarray
) -> np.ndarray:
    """From (bands, k, k) for the first k channels to all, which follow the field."""
    k, field = learned.shape[1], field + REFERENCE * np.outer(referential, referential)
    spread = np.linalg.solve(field[:k, :k], field[:k]).T  # (channels, k)
    return spread @ learned @ spread.T + field - spread @ field[:k]


def band_covariances(seconds: np.ndarray, sfreq: float) -> np.ndarray:
    """(bands, channels, channels) of (seconds, channels, samples), in any unit."""
    size = seconds.shape[2]
    centred = seconds - seconds.mean(2, keepdims=True)
    waves = np.fft.rfft(
        centred * np.hanning(size)
    ).T  # (frequencies, channels, seconds)
    bands = []
    for tent in tents(COVARIANCE_HZ, size, sfreq).numpy():
        inside = waves[tent > 0] * np.sqrt(tent[tent > 0, None, None])
        bands.append(np.tensordot(inside, inside.conj(), ((0, 2), (0, 2))).real)
    return np.array(bands)


def fit_covariance(
    prior: np.ndarray,
    field: np.ndarray,
    referential: np.ndarray,
    good: list[int],
    seconds: np.ndarray,
    sfreq: float,
) -> np.ndarray:
    """(bands, channels, channels) that suits some ``seconds`` of the good channels.

    Each round multiplies the weight of a part K by ``sqrt(tr(PSPK) / tr(PK))``, where
    S is the measured covariance and P the inverse of the modelled one. That raises the
    Gaussian likelihood. The recording's reference and unit have no say.
    """
    common = referential[good] / np.sqrt(max(referential[good].sum(), 1))
    centre = np.eye(len(good)) - np.outer(common, common)
    measured = centre @ band_covariances(seconds, sfreq) @ centre
    power = np.einsum("bii->b", measured)[:, None, None] / len(good)
    measured /= 2 * np.where(power > 0, power, 1)  # About what the start gives.
    trust = len(seconds) / (len(seconds) + START_SECONDS)

    def growth(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return np.sqrt(1 - trust + trust * found.clip(0) / expected)

    shape = len(measured), len(referential), len(referential)
    parts = np.empty((2, *shape))
    parts[0], parts[1] = START[0] * prior, START[1] * field
    noise = np.full(shape[:2], START[2])
    reference = REFERENCE * np.outer(referential, referential)[good][:, good]
    for left in range(ROUNDS, 0, -1):
        among = parts[..., good, :][..., good]  # (parts, bands, good, good)
        own = noise[:, good, None] * np.eye(len(good))
        inverse = np.linalg.inv(among.sum(0) + own + reference)
        sides = inverse @ measured @ inverse, inverse
        parts *= growth(*((m * among).sum((2, 3), keepdims=True) for m in sides))
        diagonals = np.einsum("sbii->sbi", np.array(sides))
        if left > LAST_ROUNDS:
            noise *= growth(*diagonals.sum(2, keepdims=True))
        else:
            noise[:, good] *= growth(*diagonals)
        noise = noise.clip(LEAST_NOISE)
    return parts.sum(0) + noise[..., None] * np.eye(len(referential))
