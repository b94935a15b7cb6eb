"""What a model's input must be, and whose EEG it has seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bfm2._base import Json
from bfm2.checkpoint.target import Target
from bfm2.data.windows import Preprocessing, Windows
from bfm2.evaluation.splits import check_disjoint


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

    @classmethod
    def from_json(cls, fields: Json) -> "Card":
        target = fields["target"] and Target(**fields["target"])
        preprocessing = Preprocessing(**fields["preprocessing"])
        return replace(cls(**fields), preprocessing=preprocessing, target=target)

    def having_seen(self, data: "Windows | Card") -> "Card":
        """A copy that also lists the subjects and recordings of ``data``."""
        if isinstance(data, Card):
            subjects, recordings = data.subjects, data.recordings
            unnamed = data.saw_unnamed
        else:
            subjects = data.table["subject"].dropna().unique()
            recordings = data.table["recording"].dropna().unique()
            unnamed = bool(data.table["subject"].isna().any())
        return replace(
            self,
            subjects=sorted({*self.subjects, *subjects}),
            recordings=sorted({*self.recordings, *recordings}),
            saw_unnamed=self.saw_unnamed or unnamed,
        )

    def check_unseen(self, test: Windows) -> None:
        """Raise a ValueError unless these people are surely new to the model."""
        check_disjoint(test)  # It needs subject ids.
        table = test.table
        seen = table["subject"].isin(self.subjects)
        seen |= table["recording"].isin(self.recordings)
        if seen.any():
            file, subject = table.loc[seen, ["file", "subject"]].iloc[0]
            raise ValueError(
                f"The model has seen {file} or its subject, {subject}, in pretraining "
                "or after, so these windows cannot test it. If that id means someone "
                "else in each data set, make the ids distinct in a manifest."
            )
        if self.saw_unnamed:
            raise ValueError(
                "The model trained on windows without subject ids, so it may have seen "
                "these people. Train from a manifest with a subject column, or vouch "
                "for the split with bfm2.evaluate(..., allow_seen=True)."
            )
