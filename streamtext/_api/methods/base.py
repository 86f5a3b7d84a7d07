"""What all the methods share: a recipe, and a way to make the next pipe."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from torch.utils.data import IterableDataset
from typing_extensions import Self

from ..._stages.call import Call
from ..._stages.recipe import Recipe

Names = str | Iterable[str]
Side = Literal["left", "right"]


class BasePipe(IterableDataset[Any]):
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def _with(self, call: Call) -> Self:
        raise NotImplementedError

    def _then(self, method: Callable[..., Any], given: Mapping[str, Any], **more: Any) -> Self:
        """The pipe with one more call, of the stage that has this method's name."""
        return self._with(Call.of(method, given, **more))
