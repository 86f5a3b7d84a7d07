"""What ranks tell each other, through their process group's key-value store.

No collective is used, so a rank can ask at any time, whatever the others are doing. Nothing here
blocks inside the store, as its connection is shared with the prefetch thread and with torch.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch.distributed as dist

T = TypeVar("T")

_GRACE = 10.0  # seconds
_ALONE = "For a loader that one rank uses alone, pass shard_ranks=False"

_attempts: "WeakKeyDictionary[Any, int]" = WeakKeyDictionary()  # by process group


class Ranks(NamedTuple):
    rank: int = 0
    world: int = 1
    group: Any = None  # without one, ranks do not talk

    @classmethod
    def of(cls, group: Any = None) -> "Ranks":
        if not (dist.is_available() and dist.is_initialized()):
            return cls()
        if dist.get_rank(group) < 0:
            raise ValueError(f"rank {dist.get_rank()} is not in the loader's group")
        return cls(dist.get_rank(group), dist.get_world_size(group), group or dist.group.WORLD)

    @property
    def talk(self) -> bool:
        return self.world > 1 and self.group is not None


class Exchange:
    """One epoch's notices. Under uneven="fill", no call's cost depends on the number of ranks."""

    def __init__(self, store: Any, ranks: Ranks, timeout: float, alone: str = _ALONE) -> None:
        self._store, self._ranks, self._timeout, self._alone = store, ranks, timeout, alone
        self._most = self._fewest = 0  # steps that some rank, and every rank, is known to have

    @classmethod
    def open(cls, ranks: Ranks, timeout: float, alone: str = _ALONE) -> "Exchange | None":
        """A new exchange, or None if ranks do not talk. The nth that each opens is the same one."""
        if not ranks.talk:
            return None
        store = dist.distributed_c10d._get_process_group_store(ranks.group)
        store = _within(store, f"streamtext/{dist.get_global_rank(ranks.group, 0)}/{ranks.world}")
        if os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0":
            if ranks.group not in _attempts:
                _attempts[ranks.group] = cls(store, ranks, timeout, alone)._meet()
            store = _within(store, f"attempt {_attempts[ranks.group]}")
        return cls(_within(store, str(store.add(f"boards/{ranks.rank}", 1))), ranks, timeout, alone)

    def _meet(self) -> int:
        """Wait for every rank, and agree on a number that no earlier attempt at the job had.

        torchrun keeps its store when it restarts a job, and each node counts restarts differently.
        """
        store, leads = self._store, self._ranks.rank == 0
        store.add("attempts", int(leads))
        joined = set()

        def answer() -> int | None:
            attempt = store.add("attempts", 0)
            # Only a live rank 0 seals an attempt, so one that is sealed after we join it is ours.
            if self.read(f"sealed/{attempt}"):
                return attempt if attempt in joined else None
            present = store.add(f"present/{attempt}", int(attempt not in joined))
            joined.add(attempt)
            if leads and present == self._ranks.world:
                self.post(f"sealed/{attempt}", True)
            return None

        return self.wait(answer, "to start", 0)

    def agree(self, facts: Mapping[str, Any]) -> None:
        """Check that this rank starts from the same facts as the first one to arrive."""
        mine = json.dumps([self._ranks.rank, facts], default=str)
        other, theirs = json.loads(self._store.compare_set("facts", "", mine))
        for name, value in json.loads(mine)[1].items():
            if theirs[name] != value:
                raise RuntimeError(
                    f"ranks {other} and {self._ranks.rank} disagree about the {name}:"
                    f" {theirs[name]!s:.300} against {value!s:.300}. Every rank must read"
                    " the same pipes in the same order, over the same files and from the same"
                    f" state. {self._alone}."
                )

    def post(self, name: str, value: Any) -> None:
        self._store.set(name, json.dumps(value))

    def read(self, name: str) -> Any:
        """What was posted under the name, or None if nothing has been yet."""
        return json.loads(self._store.get(name)) if self._store.check([name]) else None

    def offer(self, name: str, data: bytes) -> bool | None:
        """Leave data for one other rank, or give None if it has yet to accept the last."""
        if self._store.check([name]):
            return None
        self._store.set(name, data)
        return True

    def accept(self, name: str) -> bytes | None:
        """Take what was offered out of the store, or give None if nothing has been yet."""
        if not self._store.check([name]):
            return None
        data = self._store.get(name)
        self._store.delete_key(name)
        return data

    def report(self, steps: int, *, final: bool) -> None:
        """Say that this rank has at least this many batches, or exactly this many."""
        self.post(f"steps/{self._ranks.rank}", [steps, final])
        seen = ""
        while not seen or int(seen) < steps:
            seen = self._store.compare_set("most", seen, str(steps)).decode()
        if final:
            self._store.add("finished", 1)

    def any_rank_has(self, step: int) -> bool:
        def answer() -> bool | None:
            finished = self._store.add("finished", 0) == self._ranks.world  # read before "most"
            self._most = self.read("most") or 0
            return True if step < self._most else False if finished else None

        return step < self._most or self.wait(answer, "to learn when the epoch ends", step + 1)

    def every_rank_has(self, step: int) -> bool:
        if step < self._fewest:
            return True
        names = [f"steps/{rank}" for rank in range(self._ranks.world)]

        def answer() -> bool | None:
            if not self._store.check(names):
                return None
            reports = [json.loads(each) for each in self._store.multi_get(names)]
            self._fewest = min(steps for steps, _ in reports)
            if any(final and steps <= step for steps, final in reports):
                return False
            return True if step < self._fewest else None

        return self.wait(answer, "to learn when the epoch ends", step + 1)

    def wait(self, answer: Callable[[], T | None], purpose: str, steps: int) -> T:
        """Ask until there is an answer, which may need the others to take this many steps."""
        deadline, pause = time.monotonic() + self._timeout, 0.0005
        while (result := answer()) is None:
            self.check(steps)
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"rank {self._ranks.rank} waited {self._timeout:g} s for other ranks {purpose}."
                    f" One may have died, or not be reading this pipe. {self._alone}; for slow"
                    " ranks, raise rank_timeout."
                )
            time.sleep(pause)
            pause = min(pause * 1.5, 0.05)
        return result

    def fail(self, error: BaseException) -> None:
        """Pass an error on to the ranks that would otherwise wait for this one."""
        self._post_first(
            "failure", f"rank {self._ranks.rank} failed with {type(error).__name__}: {error}"
        )

    def quit(self, steps: int) -> None:
        """Say that this rank has left before the end, which is fine if the others do too."""
        self._post_first("quit", [self._ranks.rank, steps])

    def _post_first(self, name: str, value: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the store may have gone, or be what failed
            self._store.compare_set(name, "", json.dumps(value))

    def check(self, steps: int) -> None:
        """Raise if another rank has failed, or has left before taking this many steps."""
        if message := self.read("failure"):
            raise RuntimeError(message)
        rank, taken = self.read("quit") or (None, steps)
        if taken < steps:
            raise RuntimeError(
                f"rank {rank} left the loop after {taken:,} steps, but rank {self._ranks.rank} went"
                " on. Every rank must take the same steps. For a loader that one rank uses alone,"
                " even to look at a batch, pass shard_ranks=False."
            )

    def leave(self) -> None:
        """Rank 0 often hosts the store, so it lets the others learn of the end before it exits."""
        left, deadline = self._store.add("left", 1), time.monotonic() + _GRACE
        while self._ranks.rank == 0 and left < self._ranks.world and time.monotonic() < deadline:
            if self._store.check(["quit"]) or self._store.check(["failure"]):
                return
            time.sleep(0.002)
            left = self._store.add("left", 0)


def _within(store: Any, prefix: str) -> Any:
    return dist.PrefixStore(prefix, store)  # type: ignore[attr-defined]
