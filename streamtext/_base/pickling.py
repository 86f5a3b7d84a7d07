"""Sending lambdas and local functions to processes that are not forked."""

import pickle
from typing import Any

import cloudpickle


class ByValue:
    """Pickles through cloudpickle, and unpickles as the value itself."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self.value),)
