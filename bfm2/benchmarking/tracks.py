"""The ways of dividing a task's windows into those to learn from and those to score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bfm2.data.windows import Windows
from bfm2.evaluation.splits import grouped_folds, hold_out, subject_groups
from bfm2.tasks.loading import Benchmark, without_copies

LABEL_SHARES = (0.125, 0.25, 0.5)


class Fold(NamedTuple):
    """One fit and its test. The folds of a ``repeat`` test no window twice."""

    track: str
    repeat: int
    train: Windows
    test: Windows
    validation: Windows | None = None


@dataclass
class Design:
    """A task's folds. Their tables gain ``person``, and ``row`` of ``windows``."""

    task: Benchmark | Windows
    folds: int
    repeats: int
    seeds: int
    every: int

    @cached_property
    def with_copies(self) -> Windows:
        whole = self.task if isinstance(self.task, Windows) else self.task.with_copies
        table = whole.table
        person = table["subject"].groupby(subject_groups(whole)).transform("max")
        whole = replace(whole, table=table.assign(person=person))
        return whole[table.groupby("file").cumcount() % self.every == 0]

    @cached_property
    def windows(self) -> Windows:
        """Each window that a fold can hold, once."""
        windows = without_copies(self.with_copies)
        return replace(windows, table=windows.table.assign(row=range(len(windows))))

    @property
    def one_label_each(self) -> bool:
        """Whether the label belongs to the person, as a diagnosis does."""
        return self.windows.table.groupby("person")["label"].nunique().max() == 1

    @property
    def within_subject(self) -> bool:
        """Whether the published split has every person in every part."""
        return isinstance(self.task, Benchmark) and self.task.task.within_subject

    def divide(self, track: str) -> list[Fold]:
        makers: dict[str, Callable[[], Iterator[Fold]]] = {
            "grouped": self._grouped,
            "published": self._published,
            "labels": self._fewer_labels,
            "permuted": self._permuted,
            "identity": self._identity,
            "centred": lambda: self._grouped("centred"),
        }
        if track not in makers:
            raise ValueError(f"There is no track {track!r}; choose from {[*makers]}.")
        if track == "centred" and self.one_label_each:
            raise ValueError("Each person has one label, which centring would remove.")
        return list(makers[track]())

    def _within(self, part: Windows) -> Windows:
        ours, theirs = (
            pd.MultiIndex.from_frame(windows.table[["recording", "onset"]])
            for windows in (self.windows, part)
        )
        return self.windows[ours.isin(theirs)]

    def _grouped(self, track: str = "grouped") -> Iterator[Fold]:
        for repeat in range(self.repeats):
            for train, test in grouped_folds(self.with_copies, self.folds, repeat):
                yield Fold(track, repeat, self._within(train), self._within(test))

    def _published(self) -> Iterator[Fold]:
        if isinstance(self.task, Windows):
            raise ValueError("Only a task from bfm2.tasks.load has a published split.")
        train, validation, test = map(self._within, self.task.published_split())
        for seed in range(self.seeds):
            yield Fold("published", seed, train, test, validation)

    def _fewer_labels(self) -> Iterator[Fold]:
        for share in LABEL_SHARES:
            for seed, fold in enumerate(self._grouped(f"labels {share}")):
                yield fold._replace(train=hold_out(fold.train, share, seed)[1])

    def _permuted(self) -> Iterator[Fold]:
        for fold in self._grouped("permuted"):
            labels = self._false_labels(fold.repeat)
            train, test = (
                _relabelled(part, labels[part.table["row"]])
                for part in (fold.train, fold.test)
            )
            yield fold._replace(train=train, test=test)

    def _false_labels(self, seed: int) -> np.ndarray:
        """Wrong, but as steady within a person as the true ones, so a leak shows."""
        rng, table = np.random.default_rng(seed), self.windows.table
        labels = table["label"].to_numpy(object, copy=True)
        people = list(table.groupby("person").indices.values())
        if self.one_label_each:
            dealt = rng.permutation(labels[[rows[0] for rows in people]])
            for rows, label in zip(people, dealt, strict=True):
                labels[rows] = [label] * len(rows)
            return labels
        for rows in people:  # Each person's labels swap names.
            codes, names = pd.factorize(labels[rows])
            labels[rows] = rng.permutation(names)[codes]
        return labels

    def _identity(self) -> Iterator[Fold]:
        people = self.windows.table["person"]
        named, by_person = _relabelled(self.windows, people), people.groupby(people)
        early = by_person.cumcount() < by_person.transform("size") / 2
        yield Fold("identity", 0, named[early], named[~early])


def _relabelled(windows: Windows, labels: np.ndarray | pd.Series) -> Windows:
    return replace(windows, table=windows.table.assign(label=labels.tolist()))
