"""Giving a trainer's packed batches the form that its model honours."""

from functools import partial
from typing import Any, TypeVar

from .._api.loader import DataLoader
from .._api.models.choosing import suited, with_form
from .._api.pipe import DataPipe

T = TypeVar("T")


def suited_to(model: Any, data: T) -> T:
    """A new pipe, or the same loader, changed and in its place. Anything else is left as it is.

    It raises `ValueError` if the transformers model in `model` lets packed documents mix.
    """
    if isinstance(data, DataPipe):
        recipe = suited(data._recipe, model)
        return data if recipe is data._recipe else DataPipe(recipe)  # type: ignore[return-value]
    if isinstance(data, DataLoader):
        recipe = suited(data._driver.recipe, model)
        for call in recipe.calls:
            if form := call.options.get("boundaries"):
                data._driver.revise(partial(with_form, form=form))
    return data
