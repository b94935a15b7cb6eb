# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own recordings
#
# This chapter goes from a folder of EDF files to a quality report, embeddings and a
# cross-validated classifier. It is the one to copy for your own data.
#
# As a stand-in for your lab, we use people whom the model has never trained on. On real EEG
# they are eight of Mumtaz's subjects {cite:p}`mumtaz2016`, each recorded with eyes open
# and with eyes closed.

# %% tags=["parameters"]
profile = "demo"  # or "open", "paper"
device = "auto"  # or "cpu", "cuda"
steps = None  # of pretraining; None takes the profile's
batch_size = None  # likewise

# %% tags=["hide-input"]
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import mne
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import bfm2

sys.path.append("..")  # The checkout, which holds the chapters' scaffolding.
from book.scaffolding import show
from book.scaffolding.chapter import start

chapter = start(profile, device, steps, batch_size)

# %% [markdown]
# ## A folder and a manifest
#
# `bfm2.prepare` takes a bare folder, but it never guesses who is who. To cross-validate you
# need subject ids, which come from BIDS names or from a *manifest*: a table with the columns
# `file`, `subject` and `label`, saved by any spreadsheet.
#
# Real folders have accidents in them, so ours gets two. One file was cut short in copying,
# and another was filed twice, under two people's names.

# %%
scratch = tempfile.TemporaryDirectory()
lab = Path(scratch.name)
manifest = chapter.recordings()
manifest["file"] = [Path(shutil.copy(file, lab)).name for file in manifest["file"]]

first = manifest.iloc[0]
content = (lab / first["file"]).read_bytes()
(lab / "cut short.edf").write_bytes(content[: len(content) // 2])
(lab / "filed twice.edf").write_bytes(content)
accidents = {"file": ["cut short.edf", "filed twice.edf"], "subject": ["x1", "x2"]}
manifest = pd.concat([manifest, pd.DataFrame(accidents).assign(label=first["label"])])

manifest.to_csv(lab / "manifest.csv", index=False)
show.table(manifest.tail(4), index=False)

# %% [markdown]
# ## The quality report
#
# We say nothing of units, sample rates or channel names, because the files already do. We
# give no mains frequency either, so both 50 and 60 Hz are notched. One bad file does not stop
# the others.

# %%
windows = bfm2.prepare(
    lab / "manifest.csv", lab / "windows", seconds=chapter.profile.seconds
)
print(windows)
show.table(
    windows.report[["file", "kept", "flagged", "why", "notes"]].tail(6), index=False
)

# %% [markdown]
# Read this table before anything else. A file with many flagged windows has artefacts or a
# loose electrode. If one class has many more than the other, a classifier can succeed by
# detecting the artefacts. The [reference](../reference/recordings.md) lists every check.
#
# The copy was recognised by its content. From now on its two "subjects" count as one
# person, and no split will separate them.
#
# ## Embeddings
#
# The package ships a [small pretrained model](../reference/model-card.md), so there is nothing
# to train or download. `bfm2.embed` gives one vector for each window. It takes windows, as here, or a file, an MNE
# `Raw` or `Epochs`, and brings each to the form that the model was trained on.

# %%
model = bfm2.load("bfm2-small")  # Or the folder of a run of your own.
features = bfm2.embed(model, windows)
print(features.shape)

raw = mne.io.read_raw_edf(lab / first["file"])
print(bfm2.embed(model, raw).shape)

# %% tags=["hide-input"]
points = PCA(2, random_state=0).fit_transform(StandardScaler().fit_transform(features))
figure, axes = plt.subplots(1, 2, figsize=(8.5, 4), sharex=True, sharey=True)
for ax, column in zip(axes, ["label", "subject"], strict=True):
    if column == "subject":
        ax.set_prop_cycle(color=plt.cm.tab10.colors)
    for name, rows in windows.table.groupby(column).indices.items():
        ax.scatter(*points[rows].T, s=7, alpha=0.7, linewidth=0, label=name)
    ax.set(title=f"Coloured by {column}", xlabel="First principal component")
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, -0.17),
        ncols=3,
        fontsize=8,
        markerscale=2,
    )
axes[0].set_ylabel("Second principal component")
plt.show()

# %% [markdown]
# Always draw the second panel. On real EEG, windows cluster by *person* at least as much as
# by condition. If one person's windows lie on both sides of a split, a classifier can
# recognise the person and look up the answer.
#
# ## A cross-validated classifier
#
# `bfm2.Classifier` is a scikit-learn estimator. By default it fits a linear model to the
# frozen embeddings, with spectra and covariances beside them. Give it a baseline's name in
# place of a model, and you learn whether the network was needed. `bfm2.benchmark` tries each
# on the same folds, which keep each person on one side.

# %%
candidates = {
    "Network and plain features": bfm2.Classifier(model),
    "Network alone": bfm2.Classifier(model, plain=False),
    "Plain features": "plain",
    "Band power": "band-power",
}
results = bfm2.benchmark(candidates, windows, lab / "scores", folds=4, repeats=1)

# %% tags=["hide-input", "nbval-ignore-output"]
scores = results.table().loc[[*candidates]]
show.table(scores[["score", "low", "high", "subjects", "chance"]], 2)
chapter.expect(scores["score"].min(), demo=1.0, within=0.12)

# %% [markdown]
# These are balanced accuracies, with 95% intervals over people. With so few people,
# differences of a few points are noise. Now fit a classifier, and keep it for new people.
# It refuses more EEG of those whose labels it has had, since it could answer from memory.

# %%
known, new = next(iter(bfm2.grouped_folds(windows, 4)))
bfm2.Classifier("plain").fit(known).save(lab / "classifier")
print(bfm2.Classifier.load(lab / "classifier").predict(new).shape)
scratch.cleanup()

# %% [markdown]
# ## Where to go next
#
# | To | Use |
# |---|---|
# | Read other electrodes, or bipolar pairs | `bfm2.prepare(..., channels=["C3", "C4", "Fp1-F7"])` |
# | Label stretches of a file | `onset` and `duration` columns in the manifest |
# | Predict a measurement, such as age | `bfm2.Regressor` |
# | Train all the weights | `bfm2.Classifier(model, epochs=10)`, or `bfm2.finetune` with validation subjects |
# | Use `cross_val_score` or `GridSearchCV` | [Pass windows or epochs as `X`](../reference/benchmark.md#with-scikit-learn) |
# | Pretrain on your own corpus, for features | `bfm2.pretrain(windows, "my-run", model="splitunet-small")` |
# | Run a public benchmark | [`bfm2.tasks.load("tuab", "windows/tuab")`](../reference/tasks.md) |
