"""Noise that is shaped like EEG: a Gaussian process with a random cross-spectrum."""

import math
from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from bfm2._base import SFREQ
from bfm2.flow import cross_spectrum
from bfm2.flow.cross_spectrum import COVARIANCE_HZ, SPECTRUM_HZ

#: Covariances are averaged at this power. At 1, the strongest source of each window
#: drowns the rest; at 1/2, the correlations come out too weak.
EXPONENT = 0.75
COMPONENTS, CANDIDATES = 16, 1024


class ShapedPrior(nn.Module):
    """A distribution over cross-spectra, which is fitted in seconds and not trained.

    Each is summed up by a *code*: its first ``rank`` principal components. Codes
    follow a mixture of Gaussians, and a logistic regression gives their class.
    """

    mean: Tensor
    to_code: Tensor
    from_code: Tensor
    shares: Tensor
    centres: Tensor
    spreads: Tensor
    to_class: Tensor

    def __init__(self, channels: int, rank: int, classes: int = 0) -> None:
        super().__init__()
        self.channels = channels
        white = torch.eye(channels).repeat(len(COVARIANCE_HZ), 1).flatten()
        mean = F.pad(white, (len(SPECTRUM_HZ), 0))
        self.register_buffer("mean", mean)
        self.register_buffer("to_code", torch.zeros(len(mean), rank))
        self.register_buffer("from_code", torch.zeros(rank, len(mean)))
        self.register_buffer("shares", torch.ones(COMPONENTS))
        self.register_buffer("centres", torch.zeros(COMPONENTS, rank))
        self.register_buffer("spreads", torch.zeros(COMPONENTS, rank, rank))
        self.register_buffer("to_class", torch.zeros(classes, rank + 1))

    def fit(
        self, parts: Iterable[Tensor], labels: np.ndarray | None, seed: int
    ) -> None:
        """Fit to windows that arrive in parts, and to their class numbers if any."""
        from sklearn.decomposition import PCA
        from sklearn.linear_model import LogisticRegression
        from sklearn.mixture import GaussianMixture

        vectors = torch.cat([_describe(x) for x in parts])
        self.mean.copy_(vectors.mean(0))
        rank = min(self.to_code.shape[1], len(vectors) - 1)
        if not rank or not vectors.std(0).any():
            return
        weights = _balance(vectors)
        pca = PCA(rank, svd_solver="randomized", random_state=seed)
        axes = torch.tensor(pca.fit((vectors * weights).numpy()).components_)
        sd = torch.tensor(pca.explained_variance_).sqrt()[:, None] + 1e-3
        self.to_code[:, :rank] = (axes * weights / sd).T
        self.from_code[:rank] = axes / weights * sd
        codes = ((vectors - self.mean) @ self.to_code).double().numpy()
        k = int(np.clip(len(codes) // 100, 1, COMPONENTS))
        # At their own scale, the strong components decide where the clusters start.
        scale = sd[torch.arange(codes.shape[1]).clamp(max=rank - 1)] / sd.min()
        mixture = GaussianMixture(k, reg_covar=0.01, tol=0.05, random_state=seed)
        mixture.fit(codes * scale.T.numpy())
        self.shares.copy_(F.pad(torch.tensor(mixture.weights_), (0, COMPONENTS - k)))
        self.centres[:k] = torch.tensor(mixture.means_) / scale.T
        covariances = torch.tensor(mixture.covariances_)
        self.spreads[:k] = torch.linalg.cholesky(covariances) / scale
        if labels is not None:
            logistic = LogisticRegression(max_iter=1000).fit(codes, labels)
            rows = np.column_stack([logistic.coef_, logistic.intercept_])
            # Two classes give one row.
            self.to_class[-len(rows) :] = torch.tensor(rows)

    def encode(self, x: Tensor) -> Tensor:
        """The code of each window: (windows, rank)."""
        return (_describe(x) - self.mean) @ self.to_code

    def decode(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The cross-spectrum of each code, in the form that ``measure`` gives."""
        vectors, knots = (
            self.mean + codes @ self.from_code,
            len(SPECTRUM_HZ),
        )
        packed = vectors[:, knots:].unflatten(1, (-1, self.channels, self.channels))
        hermitian = torch.complex(packed + packed.mT, packed - packed.mT) / 2
        covariance = cross_spectrum.matrix_power(hermitian, 1 / EXPONENT)
        return vectors[:, :knots], cross_spectrum.unit_diagonal(covariance)

    def draw_code(
        self, generator: Generator, label: int | None = None, guidance: float = 1.0
    ) -> Tensor:
        """One code from ``p(code) p(label | code) ** guidance``, by resampling."""
        count = 1 if label is None else CANDIDATES
        which = torch.multinomial(self.shares, count, True, generator=generator)
        white = torch.randn(count, self.centres.shape[1], 1, generator=generator)
        codes = self.centres[which] + (self.spreads[which] @ white)[..., 0]
        if label is None:
            return codes
        logits = F.pad(codes, (0, 1), value=1) @ self.to_class.T
        weights = (guidance * logits.log_softmax(1)[:, label]).softmax(0)
        return codes[torch.multinomial(weights, 1, generator=generator)]

    def noise(self, codes: Tensor, samples: int, generator: Generator) -> Tensor:
        """Gaussian noise of each code: (codes, channels, samples)."""
        # Filtering by FFT joins the end to the start, so make more and cut it off.
        size = SFREQ * (math.ceil(samples / SFREQ) + 1)
        white = torch.randn(len(codes), self.channels, size, generator=generator)
        shaped = cross_spectrum.shape_noise(white, *self.decode(codes))
        return shaped[..., :samples].contiguous()


def _describe(x: Tensor) -> Tensor:
    """The cross-spectrum of each window as one real vector."""
    log_power, covariance = cross_spectrum.measure(x)
    hermitian = cross_spectrum.matrix_power(covariance, EXPONENT)
    # One part is symmetric and the other antisymmetric, so their sum loses nothing.
    return torch.cat([log_power, (hermitian.real + hermitian.imag).flatten(1)], 1)


def _balance(vectors: Tensor) -> Tensor:
    """Weights that give spectrum and covariance equal say, and little above 50 Hz."""
    spectrum = torch.where(torch.tensor(SPECTRUM_HZ) < 50, 1, 0.2)
    variances = vectors.var(0)
    spectral, spatial = variances[: len(spectrum)], variances[len(spectrum) :]
    ratio = ((spectral * spectrum**2).sum() + 1e-3) / (spatial.sum() + 1e-3)
    return torch.cat([spectrum, ratio.sqrt().expand(len(spatial))])
