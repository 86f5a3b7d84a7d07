import os
import stat
import subprocess
import sys

import pytest

import streamtext as st
from streamtext._base.writing import write_whole


def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path):
    def parts():
        yield b"new"
        raise ConnectionError

    write_whole(tmp_path / "a", [b"o", b"ld"])
    with pytest.raises(ConnectionError):
        write_whole(tmp_path / "a", parts())
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}


def test_a_link_and_the_permissions_stay(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    write_whole(tmp_path / "link", [b"new"])
    assert (tmp_path / "file").read_bytes() == b"new"
    assert stat.S_IMODE(os.stat(tmp_path / "file").st_mode) == 0o600


@pytest.mark.thorough
def test_a_full_disk_leaves_a_saved_vocabulary_whole(tmp_path):
    st.Vocab(["a"]).save(tmp_path / "vocab.json")
    program = """
import resource, sys, streamtext as st
vocab = st.Vocab(list(map(str, range(9999))))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
vocab.save(sys.argv[1])
"""
    command = [sys.executable, "-c", program, tmp_path / "vocab.json"]
    assert "File too large" in subprocess.run(command, capture_output=True, text=True).stderr
    assert list(st.Vocab.load(tmp_path / "vocab.json")) == ["a"]
