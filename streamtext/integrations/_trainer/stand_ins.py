"""Trainers inspect their datasets as they are built, and TRL's prepare them. Pipes sit that out."""

from functools import cache
from typing import Any

from ..._api.pipe import DataPipe

_ROW = {"input_ids": [0], "labels": [0]}


class StandIn:
    """It has a length, so that a Trainer accepts `num_train_epochs`."""

    pipe: DataPipe

    def __len__(self) -> int:
        return 1


@cache
def _for_trl() -> Any:
    from datasets import Dataset  # the only kind that TRL takes, and which it has imported

    return type("StandIn", (Dataset, StandIn), {})


def hidden(value: Any, from_trl: bool) -> Any:
    """With a stand-in for a pipe, or for each pipe in a dict."""
    if type(value) is dict and any(isinstance(each, DataPipe) for each in value.values()):
        return {name: hidden(each, from_trl) for name, each in value.items()}
    if not isinstance(value, DataPipe):
        return value
    result = _for_trl().from_list([_ROW]) if from_trl else StandIn()
    result.pipe = value
    return result


def revealed(value: Any) -> Any:
    if type(value) is dict and any(isinstance(each, StandIn) for each in value.values()):
        return {name: revealed(each) for name, each in value.items()}
    return value.pipe if isinstance(value, StandIn) else value


def pipes_in(value: Any) -> list[DataPipe]:
    values = value.values() if type(value) is dict else [value]
    return [each for each in values if isinstance(each, DataPipe)]
