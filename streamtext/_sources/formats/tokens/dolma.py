"""OLMo's and Dolma's `.csv.gz`, whose lines start with where a document starts and ends."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...decoded import opened
from ...numbers import Numbers
from ...storage import File
from ...unpacking import damage_named
from .rows import Rows, disagreement

INDEX = ".csv.gz"


@dataclass(frozen=True)
class DolmaIndex:
    """Being compressed, it can be read only from its start. So its file is one run."""

    ids: Numbers
    file: File

    def rows(self, low: int, high: int, most: int) -> Iterator[Rows]:
        first = 0
        bounds = [0]
        for end in self._ends():
            bounds.append(end)
            if end - bounds[0] >= most:
                yield Rows.numbered(self.ids, np.array(bounds), first)
                first += len(bounds) - 1
                bounds = [end]
        if len(bounds) > 1:
            yield Rows.numbered(self.ids, np.array(bounds), first)

    def _ends(self) -> Iterator[int]:
        count = self.ids.count
        reached = 0
        with (
            io.TextIOWrapper(opened(self.file, self.file.size), "latin-1", newline="") as text,
            damage_named(self.file, "a list of documents", (ValueError, IndexError, csv.Error)),
        ):
            for number, fields in enumerate(filter(None, csv.reader(text)), 1):
                start, end = int(fields[0]), int(fields[1])
                if not reached == start <= end <= count:
                    detail = (
                        f"document {number:,} has ids {start:,} to {end:,}, with {reached:,} of"
                        f" {count:,} before it"
                    )
                    raise disagreement(self.file, self.ids.file, detail)
                reached = end
                yield end
        if reached != count:
            detail = f"its documents have {reached:,} ids, and the data {count:,}"
            raise disagreement(self.file, self.ids.file, detail)
