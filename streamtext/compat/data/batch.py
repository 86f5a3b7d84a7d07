"""A batch of the earlier interface, with an attribute for each field."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._encoded import EncodedColumn
from .example import Example
from .field import Device, train_flag

__all__ = ["Batch"]


class Batch:
    """Each field's processed values, by attribute. It unpacks as (inputs, targets).

    >>> from streamtext.compat.data import Batch, Dataset, Example, LabelField
    >>> fields = [("stars", LabelField(use_vocab=False))]
    >>> reviews = Dataset([Example.fromlist(["4"], fields)], fields)
    >>> Batch(reviews.examples, reviews).stars
    tensor([4])
    """

    if TYPE_CHECKING:  # the attributes are the user's

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self,
        data: Sequence[Example] | None = None,
        dataset: Any = None,
        device: Device = None,
        train: bool = True,
        _encoded: Mapping[str, EncodedColumn] | None = None,
    ) -> None:
        if data is None:
            return
        self.batch_size, self.dataset, self.train = len(data), dataset, train
        self.fields = list(dataset.fields)
        self.input_fields: list[str] = []
        self.target_fields: list[str] = []
        for name, field in dataset.fields.items():
            if field is None:
                continue
            (self.target_fields if field.is_target else self.input_fields).append(name)
            if _encoded and name in _encoded:
                processed = _encoded[name].process(data, device)
            else:
                values = [getattr(example, name) for example in data]
                processed = field.process(values, device=device, **train_flag(field, train))
            setattr(self, name, processed)

    @classmethod
    def fromvars(cls, dataset: Any, batch_size: int, train: Any = None, **kwargs: Any) -> "Batch":
        """A batch of values that are processed already."""
        made = cls()
        made.batch_size, made.dataset, made.train = batch_size, dataset, train
        made.fields = list(kwargs)
        made.target_fields = [
            name for name in kwargs if getattr(dataset.fields.get(name), "is_target", False)
        ]
        made.input_fields = [name for name in kwargs if name not in made.target_fields]
        vars(made).update(kwargs)
        return made

    def __len__(self) -> int:
        return self.batch_size

    def __iter__(self) -> Iterator[Any]:
        for names in (self.input_fields, self.target_fields):
            values = tuple(getattr(self, name) for name in names)
            yield values[0] if len(values) == 1 else values or None

    def __repr__(self) -> str:
        names = [name for name in vars(self).get("fields", ()) if name in vars(self)]
        return f"Batch({', '.join(f'{name}={_outline(getattr(self, name))}' for name in names)})"


def _outline(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_outline, value))})"
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else type(value).__name__
