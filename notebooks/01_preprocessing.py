# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # From recordings to windows
#
# A network sees numbers, and it takes them at face value. It cannot know that one file is
# in volts and the next in microvolts, that row 8 is T3 here and C3 there, or that a third
# of the samples were taken at another rate. This chapter turns recordings into the one
# form that B[FM]² {cite:p}`hwang2026` reads:
#
# | | |
# |---|---|
# | Channels | 19 electrodes of the 10–20 system, in a fixed order |
# | Sample rate | 200 Hz |
# | Filters | 0.3–75 Hz, and a notch at the mains frequency |
# | Windows | Non-overlapping; 30 s in the paper |
# | Unit | 100 µV |
#
# We follow one recording through each step, and then prepare the whole corpus.

# %% tags=["parameters"]
profile = "demo"  # or "open", "paper"
device = "auto"  # or "cpu", "cuda"
steps = None  # of pretraining; None takes the profile's
batch_size = None  # likewise

# %% tags=["hide-input"]
import sys

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
from scipy.signal import freqz, welch

import bfm2
from bfm2.data.channels import PAPER_CHANNELS, canonical
from bfm2.data.convert import to_epochs
from bfm2.data.filtering import impulse_response, resample_and_filter

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import plots, show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## One recording
#
# MNE {cite:p}`gramfort2013` reads the file. The labels are the first obstacle, since
# every system spells them its own way. `canonical` reduces each to the electrode's name.

# %%
files = chapter.recordings()["file"].tolist()
file = next((path for path in files if path.stem == "MDD S3 EO"), files[0])
raw = mne.io.read_raw_edf(file, preload=True)
print(f"{file.name}: {len(raw.ch_names)} signals at {raw.info['sfreq']:g} Hz")
print({label: canonical(label) for label in raw.ch_names[:3]})

recorded = raw.copy().rename_channels(canonical).pick(PAPER_CHANNELS)

# %% [markdown]
# The paper lists the electrodes row by row, from the nose to the back of the head. The
# order matters, because the network will convolve along this list. Notice that it jumps
# across the head at the end of each row: F8 and T3 become neighbours, while F8 and T4,
# which touch, end up five places apart.

# %% tags=["hide-input"]
info = to_epochs(np.zeros((1, 19, 1)), bfm2.Preprocessing()).info
figure, ax = plt.subplots(figsize=(3.9, 3.9))
mne.viz.plot_sensors(info, axes=ax, sphere=plots.HEAD, show=False)
xy = ax.collections[0].get_offsets()
ax.plot(*xy.T, color=plots.BLUE, linewidth=1)
for name, place in zip(PAPER_CHANNELS, xy, strict=True):
    disc = {"boxstyle": "circle", "facecolor": "white", "edgecolor": plots.BLUE}
    ax.text(*place, name.center(3), ha="center", va="center", fontsize=8, bbox=disc)
ax.set_title("The electrode list, traced over the head")
plt.show()

# %% [markdown]
# ## Three steps in one product
#
# Write $X(f)$ for the Fourier transform of a channel. Resampling to 200 Hz keeps the part
# of $X$ below 100 Hz and discards the rest. A filter whose impulse response is symmetric
# has a real transform $H(f)$, so it changes each frequency's amplitude and leaves its
# timing alone: a spike stays where it was. Convolution in time is multiplication in
# frequency, so the whole chain is
#
# $$
# Y(f) = H_\text{band}(f)\, H_\text{notch}(f)\, X(f), \qquad 0 \le f \le 100\ \text{Hz}.
# $$
#
# MNE designs the two filters. We apply them with one transform and one inverse, where
# the usual three calls take three of each.

# %%
show.source(resample_and_filter)

# %% tags=["hide-input"]
sfreq, before = recorded.info["sfreq"], recorded.get_data(units="uV")
after = resample_and_filter(before, sfreq, band=(0.3, 75), mains_hz=50)

figure, (left, right) = plt.subplots(1, 2)
hz, gain = freqz(impulse_response(band=(0.3, 75), mains_hz=50), worN=10_000, fs=200)
left.plot(hz, abs(gain), color=plots.INK)
left.set(xlabel="Frequency (Hz)", ylabel="Gain", title="The filters", xlim=(-2, 100))
for x, rate, name, color in [
    (before, sfreq, "recorded", plots.GREY),
    (after, 200, "filtered", plots.BLUE),
]:
    hz, density = welch(x, rate, nperseg=int(8 * rate))
    right.semilogy(hz, density.mean(0), color=color, label=name)
right.set(xlabel="Frequency (Hz)", ylabel="Power (µV²/Hz)", ylim=(1e-4, None))
right.set_title("Mean spectrum of the 19 channels")
right.legend()
plt.show()

# %% [markdown]
# The two curves part only where the filters act. (The public recordings hold almost
# nothing above 45 Hz to begin with, which leaves the filters little to do.) The
# spectrum falls steeply with frequency. Keep
# its range in mind. The fastest activity has a thousandth of the power of the slowest,
# or less, so a squared-error loss will hardly notice it.
#
# A shortcut is worth having only if it gives the same answer. Here is the long way round,
# compared away from the ends of the recording, where any filter has to invent data.

# %%
reference = recorded.copy().resample(200, npad=int(sfreq))
reference = reference.filter(0.3, 75).notch_filter(50).get_data(units="uV")

middle = np.s_[:, 2000:-2000]
error = np.linalg.norm((after - reference)[middle]) / np.linalg.norm(reference[middle])
print("Relative error under 0.002:", error < 0.002)

# %% [markdown]
# ```{warning}
# The `npad` above matters. With its default padding, `Raw.resample` can shift a 500 Hz
# recording by half an output sample, which is a 16% error on a 10 Hz wave.
# ```
#
# ## Windows
#
# `bfm2.prepare` does all of this, cuts the result into windows and divides by 100 µV. It
# writes a store on disk and maps it into memory, so a corpus may be far larger than RAM.

# %%
windows = bfm2.prepare(file, chapter.root / "example", seconds=5, mains_hz=50)
print(windows)
show.table(windows.table.drop(columns=["subject", "label"]).head(3), 0)

# %% [markdown]
# Clinicians read EEG in a *bipolar montage*. Each trace is the difference between two
# neighbouring electrodes, in chains that run from front to back, and negative points up.
# The subtraction cancels whatever the two share, the reference included. Every trace in
# this book is drawn that way, although the network reads the electrodes themselves.

# %% tags=["hide-input"]
peaks = 100 * np.abs(windows.data).max((1, 2))
figure, axes = plt.subplots(1, 2, figsize=(8.5, 5))
for ax, row in zip(axes, np.argsort(peaks)[[0, -1]], strict=True):
    kind = "clean" if windows.table["clean"][row] else "flagged"
    title = f"A {kind} window, which peaks at {peaks[row]:.0f} µV"
    plots.traces(ax, windows.data[row], title, labels=ax is axes[0])
plt.show()

# %% [markdown]
# ## The 100 µV rule
#
# The paper pretrains only on windows that stay within ±100 µV throughout. That removes
# most blinks, movement and electrode pops at no cost in labour. `prepare` *flags* the other
# windows and keeps them: pretraining skips them, while labelled tasks use every window,
# as the papers do.
#
# The rule is blunt. One excursion condemns the whole window, so the longer the window, the
# less survives. It also removes any large discharge, which means that a model of clinical
# EEG never sees the most abnormal EEG.

# %% tags=["hide-input"]
seconds = bfm2.prepare(files, chapter.root / "example-1s", seconds=1, mains_hz=50).table
lengths, shares = [1, 2, 5, 10, 15, 30], []
for length in lengths:
    groups = seconds.groupby(["file", seconds["onset"] // length])["clean"]
    shares.append(100 * groups.all()[groups.size() == length].mean())

figure, ax = plt.subplots(figsize=(5, 2.8))
ax.plot(lengths, shares, "o-")
ax.set(xlabel="Window length (s)", ylabel="Clean windows (%)", ylim=(0, 100))
ax.set_title(f"What survives of {len(files)} recordings")
plt.show()

# %% [markdown]
# ## The corpus
#
# The paper draws 36,895 windows from the Temple University corpus, TUEG
# {cite:p}`obeid2016`, which needs a registration. The `open` profile uses two data sets
# that anyone can download: MAT, of rest and mental arithmetic {cite:p}`zyma2019`, and
# Mumtaz, of depressed patients and controls {cite:p}`mumtaz2016`. The `demo` profile
# simulates a cohort.
#
# Windows of one person resemble each other far more than they resemble anyone else's, so
# every split in this book is by *subject*. The subjects whom the published benchmarks test
# on are locked away, and reach neither part below.

# %%
train, validation = chapter.corpus()
summary = {
    name: {
        "subjects": part.table["subject"].nunique(),
        "windows": len(part),
        "hours": len(part) * part.preprocessing.seconds / 3600,
    }
    for name, part in {"training": train, "validation": validation}.items()
}
show.table(pd.DataFrame.from_dict(summary, orient="index"), 2)

subjects = {*train.table["subject"], *validation.table["subject"]}
assert not subjects & bfm2.tasks.LOCKED_SUBJECTS

# %% [markdown]
# Each rhythm has its own place on the scalp. These maps are part of what a generative
# model has to learn, and chapter 6 holds its samples against them.

# %% tags=["hide-input"]
sample = train.data[np.linspace(0, len(train) - 1, 400).astype(int)]
plots.band_maps({"training windows": sample})
plt.show()
show.quote(sd=f"{sample.std():.2f}")

# %% [markdown]
# In units of 100 µV, these windows have a standard deviation of {glue:text}`sd:.2f`. The noise
# that the next chapter starts from has a standard deviation of 1. That imbalance will
# shape nearly everything the model does.
#
# ## Summary
#
# - Names, order, rate, band and unit are fixed once, and every checkpoint carries them.
# - Resampling and zero-phase filtering are a single product in the frequency domain.
# - The 100 µV rule selects pretraining data. It is cheap, and it is biased against long
#   windows and abnormal EEG.
#
# **Try it.** Draw the filters with `mains_hz=None`, which is the default. What does it
# do, and what does it cost? Then prepare the example with `reject_uv=50` and read
# `windows.report`.
