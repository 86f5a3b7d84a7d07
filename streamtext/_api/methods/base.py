"""What all the methods share: a recipe, and a way to make the next pipe."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any, Literal, TypeVar, cast

from torch.utils.data import IterableDataset
from typing_extensions import Self

from ..._stages.recipe import Call, Phase, Recipe
from ..vocab import Vocab

Names = str | Iterable[str]
Side = Literal["left", "right"]
Method = TypeVar("Method", bound=Callable[..., Any])

REPEATED: set[str] = set()  # the methods that a preprocessor may call


class BasePipe(IterableDataset[Any]):
    _recipe: Recipe

    def _with(self, recipe: Recipe) -> Self:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError


def repeated(method: Method) -> Method:
    """Mark a stage that a preprocessor runs too. Each call is noted in the recipe."""
    REPEATED.add(method.__name__)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def noted(self: BasePipe, *arguments: Any, **options: Any) -> BasePipe:
        options = {name: _kept(value) for name, value in options.items()}
        given = signature.bind(self, *map(_kept, arguments), **options)
        before, after = self._recipe, method(*given.args, **given.kwargs)._recipe
        packed = any(each.phase == Phase.PACKING for each in before.chain)
        if before.calls is None or packed or not before.collated or given.arguments.get("random"):
            return self._with(after)
        if "tokenizer" in given.arguments and (engine := after.branches[0].steps[-1].tokenizer):
            given.arguments["tokenizer"] = engine  # as it stands, whatever it was loaded from
        call = Call(method.__name__, given.args[1:], given.kwargs, bool(before.batching))
        return self._with(replace(after, calls=(*before.calls, call)))

    return cast(Method, noted)


def _kept(value: Any) -> Any:
    """An argument as it stands, though the caller may change it or it can be read only once."""
    if isinstance(value, Vocab):
        return Vocab._of(value._frozen())
    if isinstance(value, list | Iterator | Set):
        return list(value)
    return dict(value) if isinstance(value, Mapping) else value
