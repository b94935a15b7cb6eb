"""What a model's input must be, and whose EEG it has seen."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bfm2._base import Json
from bfm2.checkpoint.target import Target
from bfm2.data.copies import fingerprints_of, matches
from bfm2.data.windows import Preprocessing, Windows
from bfm2.evaluation.splits import check_disjoint

#: The hashes that one training set may add, which is 2.8 MB and all of about 64 hours.
MOST_HASHES = 1 << 19


@dataclass(frozen=True)
class Card:
    """All of a checkpoint but its weights."""

    preset: str
    architecture: str
    settings: Json
    preprocessing: Preprocessing
    subjects: Sequence[str] = ()
    recordings: Sequence[str] = ()
    target: Target | None = None
    saw_unnamed: bool = False  # Whether some training windows had no subject id.
    #: Of the recordings' signals, in base 64. They find copies that differ as files.
    fingerprints: Sequence[str] = field(default=(), repr=False)

    @classmethod
    def from_json(cls, fields: Json) -> "Card":
        target = fields["target"] and Target(**fields["target"])
        preprocessing = Preprocessing(**fields["preprocessing"])
        return replace(cls(**fields), preprocessing=preprocessing, target=target)

    def having_seen(self, data: "Windows | Card") -> "Card":
        """A copy that also lists the subjects and recordings of ``data``."""
        if isinstance(data, Card):
            subjects, recordings = data.subjects, data.recordings
            unnamed, fingerprints = data.saw_unnamed, data.fingerprints
        else:
            subjects = data.table["subject"].dropna().unique()
            recordings = data.table["recording"].dropna().unique()
            unnamed = bool(data.table["subject"].isna().any())
            fingerprints = _pack(fingerprints_of(data)[1])
        return replace(
            self,
            subjects=sorted({*self.subjects, *subjects}),
            recordings=sorted({*self.recordings, *recordings}),
            saw_unnamed=self.saw_unnamed or unnamed,
            fingerprints=sorted({*self.fingerprints, *fingerprints}),
        )

    def recognises(self, windows: Windows) -> np.ndarray:
        """For each window, whether its recording or a copy of it was trained on."""
        seen = windows.table["recording"].isin(self.recordings).to_numpy()
        if not self.fingerprints:
            return seen
        numbers, theirs = fingerprints_of(windows)
        ours = [np.frombuffer(b64decode(text), "<u4") for text in self.fingerprints]
        return seen | np.isin(numbers, matches(theirs, ours)[0])

    def knows_subject(self, windows: Windows) -> np.ndarray:
        """For each window, whether its subject's id is among those trained on."""
        # A BIDS id gains its folder, as in ds1/sub-01, only beside another data set.
        ids, bare = {*self.subjects}, {s.rpartition("/")[2] for s in self.subjects}
        given = windows.table["subject"].dropna().unique()
        known = [s for s in given if s in bare or ids & {s, s.rpartition("/")[2]}]
        return windows.table["subject"].isin(known).to_numpy()

    def check_unseen(self, test: Windows) -> None:
        """Raise a ValueError unless these people are surely new to the model."""
        check_disjoint(test)  # It needs subject ids.
        table = test.table
        seen = self.knows_subject(test) | table["recording"].isin(self.recordings)
        if seen.any():
            file, subject = table.loc[seen, ["file", "subject"]].iloc[0]
            raise ValueError(
                f"The model has seen {file} or its subject, {subject}, in pretraining "
                "or after, so these windows cannot test it. If that id means someone "
                "else in each data set, make the ids distinct in a manifest."
            )
        if (copied := self.recognises(test)).any():
            file, subject = table.loc[copied, ["file", "subject"]].iloc[0]
            raise ValueError(
                f"The model has seen the signal of {file or 'a recording'} of {subject}"
                " under another name, in pretraining or after, so these windows cannot "
                "test it. Leave that person out."
            )
        if self.saw_unnamed:
            raise ValueError(
                "The model trained on windows without subject ids, so it may have seen "
                "these people. Train from a manifest with a subject column, or vouch "
                "for the split with bfm2.evaluate(..., allow_seen=True)."
            )


def _pack(fingerprints: list[np.ndarray]) -> list[str]:
    """As text. A large corpus keeps its lowest hashes, which lie all through it."""
    if sum(map(len, fingerprints)) > MOST_HASHES:
        limit = np.partition(np.concatenate(fingerprints), MOST_HASHES)[MOST_HASHES]
        fingerprints = [one[one < limit] for one in fingerprints]
    packed = (one.astype("<u4").tobytes() for one in fingerprints if len(one))
    return [b64encode(one).decode() for one in packed]
