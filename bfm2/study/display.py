"""A window as a clinic draws it: bipolar, negative up, and to scale in millimetres."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from PIL import Image

from bfm2._base import MICROVOLTS, SFREQ
from bfm2.data.channels import PAPER_CHANNELS, find_channels, newer_name
from bfm2.data.filtering import resample_and_filter
from bfm2.data.montage import CHAINS
from bfm2.data.windows import derive

_PAIRS = [(newer_name(pair), n) for n, chain in enumerate(CHAINS) for pair in chain]
#: The longitudinal bipolar montage: each row's place, with half a row between chains.
MONTAGE = {name: row + chain / 2 for row, (name, chain) in enumerate(_PAIRS)}

BAND = (0.3, 70.0)
MM_PER_SECOND, UV_PER_MM = 10, 7
_ROW_MM, _MARGIN_MM = 7, 14  # The whole then fits the height of a laptop's screen.
BASELINES_MM = {name: _MARGIN_MM + _ROW_MM * row for name, row in MONTAGE.items()}
HEIGHT_MM = max(BASELINES_MM.values()) + _MARGIN_MM

_PIXELS_PER_MM = 8  # About that of a high-density screen.
_PEN_MM = 0.2
_INK = (16, 22, 38)


def bipolar(x: np.ndarray, channels: Sequence[str] = PAPER_CHANNELS) -> np.ndarray:
    """The montage's (18, n_times) rows in µV, from a window in units of 100 µV."""
    return MICROVOLTS * derive(x, find_channels(list(MONTAGE), channels))


def picture(uv: np.ndarray, mains_hz: float | None) -> bytes:
    """Filter the (18, n_times) rows and draw them as a PNG, without axes or labels."""
    uv = resample_and_filter(uv, SFREQ, BAND, mains_hz, mirror="even")
    width = round(uv.shape[1] / SFREQ * MM_PER_SECOND * _PIXELS_PER_MM)
    height = round(HEIGHT_MM * _PIXELS_PER_MM)
    # The bare renderer ignores the user's style; at this resolution a point is 1 mm.
    renderer = RendererAgg(width, height, dpi=72 * _PIXELS_PER_MM)
    pen = renderer.new_gc()
    pen.set_linewidth(_PEN_MM)
    pen.set_snap(False)
    from_mm = Affine2D().scale(_PIXELS_PER_MM, -_PIXELS_PER_MM).translate(0, height)
    across = np.arange(uv.shape[1]) / SFREQ * MM_PER_SECOND
    for row, baseline in zip(uv, BASELINES_MM.values(), strict=True):
        down = baseline + row / UV_PER_MM  # So negative is up.
        renderer.draw_path(pen, Path(np.column_stack([across, down])), from_mm)

    # Four shades of ink keep the lines smooth and the file small.
    opacity = np.asarray(renderer.buffer_rgba())[..., 3]
    image = Image.fromarray(opacity >> 6)
    image.putpalette(_INK * 4)
    file = io.BytesIO()
    image.save(file, "PNG", bits=2, transparency=bytes([0, 85, 170, 255]))
    return file.getvalue()
