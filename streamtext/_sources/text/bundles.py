"""Very many small local files. Neighbours are dealt as one bundle, and parsed end to end.

A file that might give other records that way, or has a bad one, is read by itself.
"""

from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import DataError
from ..base import Block, Records
from ..storage import File
from .boundaries import as_array
from .parsing import Parser
from .source import Layout, TextSource
from .streams import COMPRESSED_SUFFIXES, FIRST_READ, is_plain

_MANY_FILES = 1024
# Neighbours are mostly of one class, so a bundle is kept short for a window to mix many.
_MOST_IN_BUNDLE = 64


class BundledSource(TextSource):
    joins_files = True

    def _is_like(self, file: File, data: bytes, layout: Layout, head: bytes) -> bool:
        """Whether a file can be parsed along with one that has this layout and header."""
        return True

    def _parse_joined(self, parser: Parser, text: Array, starts: Array) -> Records | None:
        """None unless the files that begin at `starts` give the records that each would alone."""
        return parser(text)

    def bundle_size(self) -> int:
        able = self.joins_files and self.local and self.encoding in (None, "utf-8")
        return _MOST_IN_BUNDLE if able and sum(map(_is_small, self.files)) > _MANY_FILES else 1

    def bundles(self, block_size: int, most: int) -> Sequence[int]:
        if most == 1:
            return super().bundles(block_size, most)
        first = self._run_table(block_size).first.tolist()
        edges: list[int] = []
        room = -1  # in the latest bundle
        for file, run, stop in zip(self.files, first, first[1:], strict=False):
            if not _is_small(file) or file.size > block_size:
                edges += range(run, stop)
                room = -1
            elif file.size > room or run - edges[-1] == most:
                edges.append(run)
                room = block_size - file.size
            else:
                room -= file.size
        return [*edges, first[-1]]

    def read_bundle(self, runs: range, block_size: int) -> Generator[Block, None, None]:
        if len(runs) == 1:
            yield from self.read(runs[0], block_size)
            return
        first = int(self._run_table(block_size).first.searchsorted(runs[0]))
        files = self.files[first : first + len(runs)]
        contents = [file.read(0, file.size) for file in files]
        at = 0
        while at < len(files):
            block, count = self._together(files[at:], contents[at:])
            if block:
                yield block
            else:
                for file in files[at : at + count]:
                    yield from self._read(file, 0, block_size)
            at += count

    def _together(
        self, files: Sequence[File], contents: Sequence[bytes]
    ) -> tuple[Block | None, int]:
        """How many of the first files are alike, and their block unless each must have its own."""
        count = 0
        with suppress(DataError):  # it is raised when its file is read by itself
            if self._is_usual(contents[0]):
                layout = self._small_layout(files[0], contents[0])
                head = contents[0][: layout.body]
                for file, data in zip(files, contents, strict=True):
                    usual = layout.names is not None and self._is_usual(data)
                    if not (usual and self._is_like(file, data, layout, head)):
                        break
                    count += 1
            if count > 1:
                return self._joined(files[:count], contents[:count], layout), count
        return None, max(count, 1)

    def _is_usual(self, data: bytes) -> bool:
        return len(data) <= self.max_record_size and is_plain(data)

    def _small_layout(self, file: File, data: bytes) -> Layout:
        """As `_read_layout` finds it, which has all of a small file before it knows so."""
        layout = (data and self._layout(file, data, False)) or self._layout(file, data, True)
        assert layout
        return layout

    def _joined(
        self, files: Sequence[File], contents: Sequence[bytes], layout: Layout
    ) -> Block | None:
        bodies = [_ended(data[layout.body :]) for data in contents]
        edges = np.array([0, *accumulate(map(len, bodies))])
        text, parser = as_array(b"".join(bodies)), self._parser(files[0], layout)
        records = self._parse_joined(parser, text, np.unique(edges)[:-1])
        if records is None or records.problems:
            return None
        rows, positions, _ = records
        # Positions count each file's header, which the text lacks.
        positions = positions + layout.body * edges.searchsorted(positions, "right")
        starts = edges[:-1] + layout.body * np.arange(len(files))
        names, size = [file.name for file in files], sum(map(len, contents))
        return Block(
            f"the files from {names[0]} to {names[-1]}",
            len(text),
            size,
            partial(Records, rows, positions),
            list(zip(names, starts.tolist(), strict=True)),
        )


def _is_small(file: File) -> bool:
    return file.size <= FIRST_READ and not file.name.endswith(COMPRESSED_SUFFIXES)


def _ended(text: bytes) -> bytes:
    return text + b"\n" if text and not text.endswith(b"\n") else text
