"""The figures that several chapters draw. Signals are in units of 100 µV."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bfm2._base import SFREQ
from bfm2.data.channels import PAPER_CHANNELS, canonical
from bfm2.data.convert import to_epochs
from bfm2.data.windows import Preprocessing
from bfm2.evaluation.spectra import BANDS, band_powers, spectrum
from bfm2.study.display import MONTAGE, bipolar

# Okabe and Ito's colours, which colour-blind readers can tell apart.
INK, GREY = "#1d2433", "#8a909c"
BLUE, RED, GREEN, AMBER, PINK = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7"

#: Centre and radius, in metres, of a head outline that holds all 19 electrodes.
HEAD = (0, 0.018, 0, 0.1)


def use_style() -> None:
    plt.rcParams.update(
        {
            "figure.figsize": (8.5, 3.2),
            "figure.dpi": 120,
            "figure.constrained_layout.use": True,
            "font.size": 9.5,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.prop_cycle": plt.cycler(color=[BLUE, RED, GREEN, AMBER, PINK]),
            "legend.frameon": False,
            "lines.linewidth": 1.4,
        }
    )


def traces(
    ax: Axes,
    x: np.ndarray,
    title: str = "",
    color: str = INK,
    spacing_uv: float = 55,
    labels: bool = True,
) -> None:
    """Draw up to 10 s of the 19 channels as a clinic would: bipolar, negative up."""
    names, rows = [canonical(name) for name in MONTAGE], np.array([*MONTAGE.values()])
    uv = bipolar(np.asarray(x)[:, : 10 * SFREQ])
    t = np.arange(uv.shape[1]) / SFREQ
    ax.plot(t, uv.T / spacing_uv + rows, color=color, linewidth=0.5)
    bar = rows[-1] + 0.8 + np.array([0, 50 / spacing_uv])
    ax.plot([0.99 * t[-1]] * 2, bar, color=INK, linewidth=1.5)
    ax.text(0.97 * t[-1], bar.mean(), "50 µV", ha="right", va="center", fontsize=7.5)
    ax.set_yticks(rows, names if labels else [""] * len(names), fontsize=7.5)
    ax.set(xlim=(0, t[-1]), ylim=(bar[1] + 0.4, -1.2), xlabel="Time (s)", title=title)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def spectra(ax: Axes, x: Any, label: str, color: str, spread: bool = True) -> None:
    """The median spectrum over windows and channels, and the middle half around it."""
    hz, density = spectrum(100 * np.asarray(x))
    low, median, high = np.percentile(density, [25, 50, 75], axis=(0, 1))
    ax.semilogy(hz, median, color=color, label=label)
    if spread:
        ax.fill_between(hz, low, high, color=color, alpha=0.15, linewidth=0)
    ax.set(xlim=(0, 100), xlabel="Frequency (Hz)", ylabel="Power (µV²/Hz)")


def band_maps(sets: dict[str, Any]) -> None:
    """A row of scalp maps for each set of windows: the median power in each band."""
    info = to_epochs(np.zeros((1, len(PAPER_CHANNELS), 1)), Preprocessing()).info
    powers = [np.median(band_powers(x, BANDS.values()), 0) for x in sets.values()]
    decibels = 10 * np.log10(powers) + 40
    size = (8.5, 0.7 + 1.55 * len(sets))
    figure, axes = plt.subplots(len(sets), len(BANDS), figsize=size, squeeze=False)
    for band, (name, (low, high)) in enumerate(BANDS.items()):
        limits = decibels[..., band].min(), decibels[..., band].max()
        for row, ax in enumerate(axes[:, band]):
            image, _ = mne.viz.plot_topomap(
                decibels[row, :, band], info, axes=ax, vlim=limits, cmap="viridis",
                contours=0, sphere=HEAD, show=False,
            )  # fmt: skip
        axes[0, band].set_title(f"{name}, {low}–{high} Hz")
        figure.colorbar(
            image, ax=axes[:, band], location="bottom", shrink=0.8, label="dB re 1 µV²"
        )
    for ax, name in zip(axes[:, 0], sets, strict=True):
        ax.set_ylabel(name)


def losses(ax: Axes, history: pd.DataFrame, title: str = "") -> None:
    judged = history.dropna(subset="validation_loss")
    ax.plot(
        history["step"], history["loss"], color=GREY, linewidth=0.8, label="training"
    )
    ax.plot(
        judged["step"], judged["validation_loss"], "o-", ms=3, label="held-out subjects"
    )
    ax.set(xlabel="Step", ylabel="Loss", title=title)
    ax.legend()


def patch_grid(
    ax: Axes, values: Any, channels: Sequence[str], title: str, **style: Any
) -> None:
    """Draw one value for each (channel, second) patch."""
    ax.pcolormesh(values, edgecolors="white", linewidth=0.8, **style)
    ax.set_yticks(np.arange(len(channels)) + 0.5, channels, fontsize=7)
    ax.set(ylim=(len(channels), 0), xlabel="Time (s)", title=title)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
