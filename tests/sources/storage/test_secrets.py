"""No password or signature is shown or stored, and no file can command the terminal."""

import json
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import torch

import streamtext as st
from streamtext._sources.storage import remote
from tests.cli.test_command import ESCAPES, _in_a_folder, pasted, run, write  # noqa: F401
from tests.server import Server
from tests.sources.storage.test_remote import told
from tests.support import inside

# ruff: noqa: F811

CSV = b"label,text\n" + b"a,one two three\nb,four five six\n" * 4
QUERY = "?X-Amz-Signature=s3cr3t%2Fs3cr3t"
PASSWORDS = ["s3cr3t", "s3cr3t/s3cr3t", "/s3cr3t", "12/s3cr3t", "s3cr3t@s3cr3t", "a?s3cr3t#s3cr3t"]
PASSWORDS += ["s3cr3t/s3cr3t@s3cr3t", "s3cr3t@s3cr3t/s3cr3t", "[s3cr3t]", "s3cr3t%2F s3cr3t"]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0.0001)
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **options):
        """A piece of a password may be taken for a host, which must not be looked up."""
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, f"{host} is not known")
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    with Server() as started:
        started.files["a.csv"] = CSV
        yield started


def signed(server, name="a.csv", password="s3cr3t"):
    return server.url(name).replace("://", f"://me:{password}@") + QUERY


def s3_options(server):
    keys = {"key": "dummy", "secret": "dummy-s3cr3t", "endpoint_url": server.url()}
    return keys | {"client_kwargs": {"region_name": "us-east-1"}}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:p/w@host/a.csv", "https://host/a.csv"),
        ("https://me:p/w@x@host:80/a.csv?to=a@b&sig=x", "https://host:80/a.csv"),
        ("https://me@mail.org:p/w@host/a.csv", "https://host/a.csv"),
        ("https://host?to=a@b&sig=x", "https://host"),
        ("s3://key:12/a@b/c@bucket/a.csv", "s3://bucket/a.csv"),
        ("zip://a.csv::ftp://me:p/w@host/a.zip", "zip://a.csv::ftp://host/a.zip"),
        # States and cache keys hold these.
        ("https://me:p@w@host/a@b.csv?sig=x#y", "https://host/a@b.csv"),
        ("https://me@mail.org:p?w@host/a.csv", "https://host/a.csv"),
        ("https://token@host/a.csv", "https://host/a.csv"),
        ("abfs://box@account.dfs.core.windows.net/a", "abfs://account.dfs.core.windows.net/a"),
        ("http://host:8080/a@b.csv", None),
        ("http://[::1]:8080/a@b.csv", None),
        ("hf://datasets/owner/name@commit/a?.csv", None),
        ("s3://bucket/12:30/a@b.csv", None),
        ("s3://arn:aws:s3:us-east-1:1:accesspoint/name/a@b.csv", None),
        ("zip://a.csv::s3://bucket/a@b.zip", None),
        ("year=?/month=1/a.csv", None),
    ],
)
def test_how_a_location_is_shown(url, expected):
    assert remote.shown(url) == (expected or url)


@pytest.mark.parametrize("parallel", [False, True])
def test_inspect_leaves_blanks_that_work_once_filled_in(run, server, parallel):
    options = {"headers": {"X-Key": "s3cr3t"}, "retries": 2, "verify": False}
    paths = ["--parallel", signed(server), signed(server)] if parallel else [signed(server)]
    arguments = ["inspect", *paths, "--storage-options", json.dumps(options)]
    report, facts = run(*arguments)[0], run(*arguments, "--json")
    assert "s3cr3t" not in report + json.dumps(facts)
    assert report.startswith(server.url("a.csv"))
    assert facts["paths"][0] == server.url("a.csv")
    assert "# Fill in each <blank>" in report
    assert '{"headers": {"X-Key": "<X-Key>"}, "retries": 2, "verify": False}' in report
    for blank, value in {"user": "me", "password": "s3cr3t", "query": QUERY[1:]}.items():
        assert f"<{blank}>" in report
        report = report.replace(f"<{blank}>", value)
    assert signed(server) in report
    assert pasted(report)


def test_a_pipeline_without_secrets_has_no_blanks(run, server):
    report = run("inspect", server.url("a.csv"), "--storage-options", '{"retries": 1}')[0]
    assert "<blank>" not in report


def test_the_plot_shows_no_secret(run, server):
    pytest.importorskip("matplotlib")
    run("inspect", server.url("a.csv#key=s3cr3t"), "--plot", "a.svg")
    assert "a.csv: all 8 rows" in Path("a.svg").read_text()


def test_vocab_shows_where_it_saved_without_secrets(run):
    arguments = ["vocab", write("a.csv", CSV), "-o", "memory://me:s3cr3t@box/v.json?sig=s3cr3t"]
    assert "to memory://box/v.json\n" in run(*arguments)[0]
    assert run(*arguments, "--json")["output"] == "memory://box/v.json"


@pytest.mark.thorough
@pytest.mark.parametrize(
    "arguments",
    [
        "URL",
        "inspect a.csv --rows URL",
        "inspect a.csv --plot URL",
        "inspect a.csv --json URL",
        'inspect a.csv --storage_options {"key":"s3cr3t"}',
    ],
)
def test_a_mistaken_command_repeats_no_secret(server, arguments):
    arguments = arguments.replace("URL", signed(server)).split()
    returned = subprocess.run([sys.executable, "-m", "streamtext", *arguments], capture_output=True)
    assert returned.returncode == 2
    assert b"s3cr3t" not in returned.stderr


@pytest.mark.sampled
@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("store", ["http", "s3", "ftp"])
@pytest.mark.parametrize("action", ["read", "load", "save"])
def test_a_failure_shows_no_part_of_a_password(server, password, store, action):
    pytest.importorskip("s3fs")
    server.fault = lambda request: 403
    url, options = signed(server, password=password), {}
    if store == "s3":
        url, options = f"s3://key:{password}@bucket/a.csv", s3_options(server)
    elif store == "ftp":
        with socket.create_server(("127.0.0.1", 0)) as closed:
            url = f"ftp://me:{password}@127.0.0.1:{closed.getsockname()[1]}/a.csv"
    actions = {
        "read": lambda: list(st.read_csv(url, storage_options=options | {"retries": 0})),
        "load": lambda: st.Vocab.load(url, **options),
        "save": lambda: st.Vocab(["a"]).save(url, **options),
    }
    with pytest.raises((OSError, ValueError, NotImplementedError)) as caught:
        actions[action]()
    assert "s3cr3t" not in told(caught.value)


@pytest.mark.sampled
@pytest.mark.parametrize("password", PASSWORDS)
def test_a_failed_glob_shows_no_part_of_a_password(server, password):
    pytest.importorskip("s3fs")
    server.fault = lambda request: 403
    url = f"s3://key:{password}@bucket/*/*.csv"
    with pytest.raises(OSError, match=r"^s3://bucket/\*/\*\.csv") as caught:
        list(st.read_csv(url, storage_options=s3_options(server)))
    assert "s3cr3t" not in told(caught.value)


def test_a_vocabulary_that_fails_to_load_keeps_the_kind_and_the_cause(server):
    with pytest.raises(FileNotFoundError, match=r"/none\.json: .*404") as caught:
        st.Vocab.load(signed(server, "none.json"))
    assert "s3cr3t" not in told(caught.value)
    with pytest.raises(st.DataError, match=r"^a\.csv cannot be loaded"):
        st.Vocab.load(server.url("a.csv#key=s3cr3t"))


def test_a_url_that_was_made_a_path_is_refused(server):
    with pytest.raises(FileNotFoundError, match=r"a\.csv was given with one slash") as caught:
        list(st.read_csv(Path(signed(server))))
    assert "s3cr3t" not in told(caught.value)


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_chained_url_leaves_no_secret_in_a_state(server, cache):
    url = f"{cache}::{signed(server).replace('%2F', '')}"
    loader = st.DataLoader(st.read_csv(url))
    state = loader.state_dict()
    assert inside(state)["sources"][0]["first"] == {"a.csv": len(CSV)}
    assert "s3cr3t" not in repr([state, loader, loader.dataset])


def prints(text):
    return str(text).replace("\n", "").isprintable()


def test_a_name_is_escaped_in_errors_and_warnings():
    name = write(f"a{ESCAPES}\n.csv", "a,b\n1,2\n1,2,3\n")
    with pytest.raises(st.DataError, match=r"^a\\x1b\[2J") as error:
        list(st.read_csv(name))
    with pytest.raises(st.StageError) as failure:
        list(st.read_text(name).map(lambda row: 1 / 0))
    with pytest.warns(st.DataWarning) as caught:
        list(st.read_csv(name, on_error="skip"))
    for each in (error.value, failure.value, caught[0].message):
        assert str(each).isprintable()
        assert str(pickle.loads(pickle.dumps(each))) == str(each)


def test_a_column_is_escaped_in_errors():
    write("a.csv", "a,b\n1,2\n"), write("b.csv", "a,b,\x1b[2J\n1,2,3\n")
    with pytest.raises(st.DataError, match=r'has a column "\\x1b\[2J"'):
        list(st.read_csv("*.csv"))


def test_a_traceback_from_a_torch_worker_keeps_its_lines():
    pipe = st.read_csv(write(f"a{ESCAPES}.csv", "a,b\n1,2\n1,2,3\n"))
    with pytest.raises(st.DataError, match=r"Traceback.*\n  File") as caught:
        list(torch.utils.data.DataLoader(pipe, batch_size=None, num_workers=1))
    assert prints(caught.value)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_chained_error_of_another_library_is_escaped(workers):
    rows = st.read_text(write("a.txt", "a\x1b[2J\n"))
    pipe = rows.map(lambda row: pa.scalar(row["text"]).cast(pa.int64()))
    with pytest.raises(st.StageError) as caught:
        list(st.DataLoader(pipe, num_workers=workers))
    assert "ArrowInvalid: Failed to parse string: 'a\\x1b[2J'" in told(caught.value)
    assert prints(told(caught.value))


def test_a_remote_name_is_escaped(server):
    server.files["a%1B%5B2J.csv"] = CSV
    server.fault = lambda request: 403 if request.number else None
    with pytest.raises(PermissionError, match=r"^a\\x1b\[2J\.csv, byte 0"):
        list(st.read_csv(server.url("a%1B%5B2J.csv")))


def test_what_a_vocabulary_file_holds_is_escaped():
    write("v.json", json.dumps({"format": "streamtext.vocab", "version": ESCAPES}))
    with pytest.raises(st.DataError) as caught:
        st.Vocab.load("v.json")
    assert prints(told(caught.value))


def test_preview_escapes_what_a_repr_holds():
    class Tagged(str):
        def __repr__(self):
            return f"<{self}>"

    rows = st.read_text(write("a.txt", "a\x1b[2J\n")).batch(1)
    assert "<a\\x1b[2J>" in rows.map(lambda batch: Tagged(batch["text"][0])).preview()


@pytest.mark.thorough
def test_the_commands_traceback_is_escaped():
    name = f"a{ESCAPES}.csv"
    command = [sys.executable, "-m", "streamtext", "check", name, "--traceback"]
    shown = subprocess.run(command, capture_output=True).stderr.decode()
    assert "FileNotFoundError" in shown
    assert prints(shown)


def test_check_names_an_unreadable_file_once(run):
    name = write("a\x1b.parquet", b"PAR1 and no more")
    assert run("check", name, "--format", "parquet", status=1)[0].count("a\\x1b.parquet") == 1


def test_a_name_is_escaped_in_errors_of_pythons_own_kinds():
    name, _ = write("a\x1b.csv", CSV), write("b.csv", CSV)
    state = st.DataLoader(st.read_csv(name)).state_dict()
    write(name, CSV + b"a,more\n")
    for action in (
        lambda: list(st.read_csv([name, name])),
        lambda: st.Vocab(["a"]).load_vectors("*.csv"),
        lambda: st.DataLoader(st.read_csv(name)).load_state_dict(state),
    ):
        with pytest.raises(ValueError, match=r"a\\x1b\.csv"):
            action()


def test_missing_vectors_and_tokenizers_show_no_secret(server):
    from streamtext.compat.vocab import Vectors

    url = signed(server, "none.json")
    for action in (lambda: Vectors(url), lambda: st.from_iterable(["a"]).tokenize("text", url)):
        with pytest.raises((FileNotFoundError, ValueError), match=r"none\.json") as caught:
            action()
        assert "s3cr3t" not in told(caught.value)
