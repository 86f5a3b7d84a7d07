"""The ways of telling a model where the documents of a packed row begin."""

from dataclasses import dataclass

import torch

from .masks import block_diagonal_mask


@dataclass(frozen=True)
class Mask:
    """An "attention_mask" with a value for each pair of tokens. A model uses it as it is."""

    dtype: torch.dtype = torch.float32  # eager attention adds it, so a boolean one hides nothing
    sliding_window: int | None = None
    by_layer_type: bool = False  # only some layers slide, so it is a dict with a mask for each kind

    def of(self, documents: torch.Tensor, causal: bool) -> torch.Tensor | dict[str, torch.Tensor]:
        window = self.sliding_window
        own = block_diagonal_mask(documents, causal=causal, dtype=self.dtype, sliding_window=window)
        if not self.by_layer_type:
            return own
        full = block_diagonal_mask(documents, causal=causal, dtype=self.dtype)
        return {"full_attention": full, "sliding_attention": own}


@dataclass(frozen=True)
class Boundaries:
    """The form of a packed batch. It changes no row, so it is no part of a state."""

    apart: bool = True  # False lets documents see each other, and the batch has no boundaries
    causal: bool = True  # False for an encoder, which sees both ways and shifts no labels
    first_position: int | None = 0  # None gives no "position_ids"
    lengths: bool = True  # "cu_seq_lens_*", "max_length_*" and "seq_idx"
    mask: Mask | None = None
    cache_off: bool = True  # a model that keeps a cache ignores the boundaries in the positions

    @classmethod
    def none(cls, causal: bool) -> "Boundaries":
        return cls(apart=False, causal=causal, first_position=None, lengths=False, cache_off=causal)

    @property
    def numbers_documents(self) -> bool:
        return self.lengths or self.mask is not None
