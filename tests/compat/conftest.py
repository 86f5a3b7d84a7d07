import hashlib
from functools import cache

import pytest

from streamtext.compat import _vectors
from streamtext.compat.datasets._catalog import CATALOG
from tests.compat import corpora
from tests.server import Server


@pytest.fixture(autouse=True)
def _no_public_address(loopback_only):
    pass


@pytest.fixture
def mirror(monkeypatch):
    """A server of the small corpora, to which every address and checksum now points."""
    with Server() as server:
        server.files.update(files := _downloads())
        for corpus in CATALOG.values():
            for name, split in corpus.splits.items():
                old = split.download
                kind = "md5" if len(old.checksum or "") == 32 else "sha256"
                checksum = old.checksum and hashlib.new(kind, files[old.name]).hexdigest()
                download = old._replace(url=server.url(old.name), checksum=checksum)
                monkeypatch.setitem(corpus.splits, name, split._replace(download=download))
        monkeypatch.setattr(_vectors, "_GLOVE_URL", server.url("glove.{}.zip"))
        monkeypatch.setattr(_vectors, "_FASTTEXT_URL", server.url("wiki.{}.vec"))
        yield server


_downloads = cache(corpora.downloads)
