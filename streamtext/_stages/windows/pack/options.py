"""What a packed row holds, which both the stage and its tensors go by."""

from collections.abc import Mapping
from dataclasses import dataclass

from .boundaries import Boundaries


@dataclass(frozen=True)
class PackOptions:
    column: str
    length: int
    padding: Mapping[str, float]  # the value for the column, and for each of its companions
    mode: str
    max_documents: int | None = None
    position_ids: bool = False
    document_ids: bool = False
    labels: bool | str = False  # or the column that holds them
    cu_seqlens: bool = False
    boundaries: Boundaries | None = None  # that `model_inputs` will give
    model_labels: str = "labels"  # the column that it will give as labels

    @property
    def label_column(self) -> str:
        return self.labels if isinstance(self.labels, str) else self.column

    @property
    def first_position(self) -> int | None:
        """None if it makes no positions."""
        if self.boundaries and self.boundaries.first_position is not None:
            return self.boundaries.first_position
        return 0 if self.position_ids else None
