"""Small sources for packs, and what a reader can find in a page."""

import base64
import io
import json
import re

import numpy as np
import pandas as pd
from PIL import Image

from bfm2 import Preprocessing
from bfm2.data.convert import to_epochs


def noise(n=4, seed=0, n_times=200):
    """Windows of 5 µV white noise, in units of 100 µV."""
    return 0.05 * np.random.default_rng(seed).normal(size=(n, 19, n_times))


def epochs(x, **settings):
    return to_epochs(x, Preprocessing(**settings))


def contents(page):
    text = page.read_text("utf-8")
    return json.loads(re.search(r'application/json">(.*?)</script>', text)[1])


def pictures(page):
    return {trial["segment"]: trial["png"] for trial in contents(page)["trials"]}


def ink(png):
    image = Image.open(io.BytesIO(base64.b64decode(png)))
    return np.asarray(image.convert("RGBA"))[..., 3] / 255


def key_of(study):
    return pd.read_csv(study.key, index_col="segment")
