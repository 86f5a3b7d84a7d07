"""Giving a trainer's batches the form that its model honours."""

from functools import partial
from typing import Any, TypeVar

from .._api.loader import DataLoader
from .._api.models.choosing import suited, transformers_models_in, with_form
from .._api.models.configuration import takes
from .._api.pipe import DataPipe
from .._stages.recipe import Recipe

T = TypeVar("T")


def suited_to(model: Any, data: T) -> T:
    """A new pipe, or the same loader, changed and in its place. Anything else is left as it is.

    It raises `ValueError` if the transformers model in `model` lets packed documents mix, or
    would shift labels that are shifted already.
    """
    if isinstance(data, DataPipe):
        _refuse_second_shift(data._recipe, model)
        recipe = suited(data._recipe, model)
        return data if recipe is data._recipe else DataPipe(recipe)  # type: ignore[return-value]
    if isinstance(data, DataLoader):
        _refuse_second_shift(data._driver.recipe, model)
        recipe = suited(data._driver.recipe, model)
        for call in recipe.calls:
            if form := call.options.get("boundaries"):
                data._driver.revise(partial(with_form, form=form))
    return data


def _refuse_second_shift(recipe: Recipe, module: Any) -> None:
    if not any(call.name == "model_inputs" and call.options.get("shift") for call in recipe.calls):
        return
    for model in transformers_models_in(module)[:1]:
        if takes(model, "labels"):
            raise ValueError(
                f"the pipe has shift=True, and {type(model).__name__} shifts its labels too, so it"
                " would learn the token after next. Leave shift out. For a loss of your own, make"
                " the loader with st.DataLoader, and loop over it yourself."
            )
