"""What all the methods share: a recipe, and a way to make the next pipe."""

from collections.abc import Iterable
from typing import Any, Literal

from torch.utils.data import IterableDataset
from typing_extensions import Self

from ..._stages.recipe import Recipe

Names = str | Iterable[str]
Side = Literal["left", "right"]


class BasePipe(IterableDataset[Any]):
    _recipe: Recipe

    def _with(self, recipe: Recipe) -> Self:
        raise NotImplementedError
