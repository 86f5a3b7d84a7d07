import gc
import os
import random
import socket
import weakref
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

# No S3 client may look for credentials anywhere but in its own options.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is made

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("STREAMTEXT_TEST_EXAMPLES", "40")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """The oldest supported transformers serves everything but chats."""
    try:
        return (yield)
    except ImportError as error:
        if "chat templates need pip install 'transformers>=" in str(error):
            pytest.skip(str(error))
        raise


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora (`data/`) and recorded torchtext outputs (`reference/`)."""
    folder = os.environ.get("STREAMTEXT_TEST_DATA")
    if not folder or not (Path(folder) / "data").is_dir():
        pytest.skip("STREAMTEXT_TEST_DATA does not name the folder of real corpora")
    return Path(folder)


@pytest.fixture
def loopback_only(monkeypatch):
    """Fail at any host but 127.0.0.1, before it is even looked up."""

    def guarded(function, host_in):
        def call(*args, **kwargs):
            if (host := host_in(*args)) != "127.0.0.1":
                pytest.fail(f"a test asked for the host {host}")
            return function(*args, **kwargs)

        return call

    def host_of(_, address):
        return address[0] if isinstance(address, tuple) else "127.0.0.1"  # a Unix socket

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_: host))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, host_of))


@pytest.fixture(autouse=True)
def _stop_plain_workers(monkeypatch):
    """A plain DataLoader that raised is left to the collector, which waits 5 s for each worker."""
    kind, loops = torch.utils.data.dataloader._MultiProcessingDataLoaderIter, weakref.WeakSet()
    start = kind.__init__
    monkeypatch.setattr(kind, "__init__", lambda self, *args: start(self, *args) or loops.add(self))
    yield
    for loop in list(loops):
        loop._shutdown_workers()


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    sampled = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("thorough"):
            sampled[item.parent.nodeid, item.originalname].append(item)
    for (_, name), cases in sampled.items():
        for item in random.Random(name).sample(cases, len(cases) * 3 // 4):
            item.add_marker("thorough")
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    gc.freeze()  # or each full collection, in each forked worker too, scans all that was imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
