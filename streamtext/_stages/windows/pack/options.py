"""What a packed row holds, which both the stage and its tensors go by."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...._base.arrays import Array
from .boundaries import Boundaries


@dataclass(frozen=True)
class PackOptions:
    column: str
    length: int
    padding: Mapping[str, float]  # the value for the column, and for each of its companions
    mode: str
    max_documents: int | None = None
    multiple_of: int = 1
    position_ids: bool = False
    document_ids: bool = False
    labels: bool | str = False  # or the column that holds them
    cu_seqlens: bool = False
    boundaries: Boundaries | None = None  # that `model_inputs` will give
    model_labels: str = "labels"  # the column that it will give as labels
    shift: bool = False  # it will give them as the next tokens

    @property
    def label_column(self) -> str:
        return self.labels if isinstance(self.labels, str) else self.column

    @property
    def source_of_model_labels(self) -> str:
        return self.model_labels if self.model_labels in self.padding else self.label_column

    def padded(self, lengths: Array) -> Array:
        """The cells that documents of these lengths take up."""
        return lengths + -lengths % self.multiple_of if self.multiple_of > 1 else lengths

    @property
    def first_position(self) -> int | None:
        """None if it makes no positions."""
        if self.boundaries and self.boundaries.first_position is not None:
            return self.boundaries.first_position
        return 0 if self.position_ids else None
