"""A pipe as a source for `torchdata.nodes`."""

from collections.abc import Iterator
from typing import Any

from torchdata.nodes import BaseNode

from .loader import DataLoader


class PipeNode(BaseNode[Any]):
    """Each reset after a batch was taken starts the next epoch."""

    def __init__(self, loader: DataLoader) -> None:
        super().__init__()
        self._loader = loader
        self._items: Iterator[Any] = iter(())

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        driver = self._loader._driver
        if initial_state is None:
            driver.start_at(driver.upcoming())
        else:
            driver.load_state_dict(initial_state)
        self._items = iter(self._loader)

    def next(self) -> Any:
        return next(self._items)

    def get_state(self) -> dict[str, Any]:
        # torchdata's Loader sees for itself that a state is at the end, and then resets.
        return self._loader._driver.state_dict(roll_over=False)
