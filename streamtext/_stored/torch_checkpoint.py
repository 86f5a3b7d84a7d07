"""A state of version 1 or 2 in `torch.distributed.checkpoint`, which loads only today's keys."""

import inspect
from collections.abc import Mapping
from typing import Any

_LOADER = "torch.distributed.checkpoint.state_dict_loader"


def completed(state: Mapping[str, Any], opaque: str) -> dict[str, Any]:
    """Read the other keys from the checkpoint. `dcp.load` tells a loader nothing of that."""
    from torch.distributed.checkpoint.state_dict_loader import load

    given = _arguments_of_load()
    reader = given["storage_reader"]
    paths = reader.read_metadata().planner_data  # from each flat key to its path
    homes = [path[:-1] for path in paths.values() if path[0] == given["key"] and path[-1] == opaque]
    flat = {key: None for key, path in paths.items() if any(path[: len(h)] == h for h in homes)}
    known = inspect.signature(load).parameters  # torch 2.4 works out no_dist by itself
    ranks = {name: given[name] for name in ("process_group", "no_dist") if name in known}
    load(flat, storage_reader=reader, **ranks)
    found = []
    for home in homes:
        own = {path[len(home) :]: flat[k] for k, path in paths.items() if path[: len(home)] == home}
        if own[opaque,] == state[opaque] and own not in found:
            found.append(own)
    if len(found) != 1:
        raise ValueError(_ALONE)
    return _nested(found[0])


_ALONE = (
    "this state of release 0.2.0 or earlier has lost most of its keys. Give the loader itself to"
    ' torch.distributed.checkpoint, as in dcp.load({"loader": loader}, ...), or convert the'
    " checkpoint with dcp_to_torch_save and load the state from that."
)


def _arguments_of_load() -> dict[str, Any]:
    frame = inspect.currentframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (_LOADER, "load"):
        frame = frame.f_back
    if frame is None:
        raise ValueError(_ALONE)
    return dict(frame.f_locals)


def _nested(flat: Mapping[tuple[Any, ...], Any]) -> Any:
    if () in flat:
        return flat[()]
    inner: dict[Any, Any] = {}
    for (first, *rest), value in flat.items():
        inner.setdefault(first, {})[tuple(rest)] = value
    values = {key: _nested(each) for key, each in inner.items()}
    return list(values.values()) if 0 in values else values
