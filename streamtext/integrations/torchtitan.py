"""A loader for torchtitan 0.4.0. Its interface changes with each release, so no other is taken."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._api.loader import DataLoader
from .._api.pipe import DataPipe
from .._stages.batches.batch import Batch
from ._versions import require_exactly

require_exactly("torchtitan", "0.4.0")

from torchtitan.components import data  # noqa: E402
from torchtitan.components.data.loader import BaseDataLoader  # noqa: E402

__all__ = ["PipeDataLoader"]


class PipeDataLoader(BaseDataLoader):
    """Packs a pipe's documents into flat microbatches, whose labels are the next tokens.

    Give a trainer's or a validator's `dataloader` a `PipeDataLoader.Config`. Its `pipe` has a
    document in each row, as "input_ids". Or `text` names a column for the job's tokenizer, which
    puts its start and end tokens round each. `shuffle`, `seed`, `repeat` and `max_num_documents`
    mean what they do for torchtitan's own loader, and `num_workers` what it does for ours. A pipe
    that has a shuffle keeps it.

    >>> from streamtext.integrations.torchtitan import PipeDataLoader
    >>> pipe = st.from_iterable([{"input_ids": [5, 6, 7]}, {"input_ids": [8, 9]}])
    >>> loader = PipeDataLoader.Config(pipe=pipe, shuffle=False).build(
    ...     dp_rank=0, dp_world_size=1, tokenizer=None,
    ...     max_context_length=2, num_tokens_per_microbatch=6,
    ... )
    >>> batch = next(iter(loader))
    >>> batch.input.tolist(), batch.labels.tolist()
    ([5, 6, 7, 8, 9, 0], [6, 7, -100, 9, -100, -100])
    """

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        pipe: DataPipe
        text: str | None = None
        shuffle: bool = True
        seed: int = 0
        repeat: bool = True
        num_workers: int = 0

    def __init__(
        self,
        config: Config,
        *,
        dp_world_size: int,
        dp_rank: int,
        tokenizer: Any,
        max_context_length: int,
        num_tokens_per_microbatch: int,
    ) -> None:
        if dp_world_size > 1 and not config.repeat:
            raise ValueError(
                "repeat=False would let one data-parallel rank end before another, which would wait"
                " for ever. Leave it out, and set the number of steps."
            )
        self.max_num_documents = config.max_num_documents
        context = data.DatasetBuildContext(
            tokenizer=tokenizer,
            max_context_length=max_context_length,
            num_tokens_per_microbatch=num_tokens_per_microbatch,
            read_options=None,
            num_mtp_layers=config.num_mtp_layers,
        )
        self._collate = data.TextCollator.Config().build(context=context)  # it pins and counts
        pipe = _tokenized(config.pipe, config.text, tokenizer) if config.text else config.pipe
        pipe = _packed(pipe, config, max_context_length, num_tokens_per_microbatch)
        self._loader = DataLoader(pipe, config.num_workers, rank=dp_rank, world_size=dp_world_size)
        self._batches: Any = iter(self._loader)
        # A distributed checkpoint keeps one value for each key, whichever ranks give it.
        self._key = f"dp_rank_{dp_rank}"

    def __iter__(self) -> Iterator[Any]:
        return map(self._microbatch, self._batches)

    def _microbatch(self, batch: Batch) -> Any:
        flat = data.TextSequence(
            input_ids=batch["input_ids"].flatten(),
            labels=batch["labels"].flatten(),
            positions=batch["position_ids"].flatten(),
            padding_mask=batch.extras["document_ids"].flatten() == 0,
        )
        return self._collate([flat])

    def state_dict(self) -> dict[str, Any]:
        """This rank's place. It resumes on the same number of data-parallel ranks."""
        return {self._key: self._loader.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved place."""
        self.close()
        self._loader.load_state_dict(state_dict[self._key])
        self._batches = iter(self._loader)

    def close(self) -> None:
        """Stop the threads and workers."""
        self._batches.close()


def _tokenized(pipe: DataPipe, text: str, tokenizer: Any) -> DataPipe:
    if tokenizer.eos_id is None:
        raise ValueError(
            "the job's tokenizer has no end token to put after each document. Name an eos_token in"
            " its tokenizer_config.json."
        )
    pipe = pipe.select([text]).rename({text: "input_ids"})
    pipe = pipe.tokenize("input_ids", tokenizer.tokenizer, add_special_tokens=False)
    return pipe.add_tokens("input_ids", bos=tokenizer.bos_id, eos=tokenizer.eos_id)


def _packed(pipe: DataPipe, config: PipeDataLoader.Config, length: int, tokens: int) -> DataPipe:
    """A microbatch is rows of the context's length, laid end to end."""
    rows, rest = divmod(tokens, length)
    if rest:
        raise ValueError(
            f"a microbatch's tokens must be a multiple of max_context_length, {length:,}, got"
            f" {tokens:,}"
        )
    most = config.max_num_documents
    if most is not None and most < rows:
        raise ValueError(
            f"max_num_documents must be at least {rows}, the contexts in a microbatch, got {most}"
        )
    if config.shuffle and pipe._recipe.seed is None:
        pipe = pipe.shuffle(config.seed)
    in_a_row = most and most // rows
    pipe = pipe.pack("input_ids", length, value=0, max_documents=in_a_row, document_ids=True)
    pipe = pipe.batch(rows, fill=True).model_inputs("input_ids", shift=True, attention="positions")
    return pipe.repeat() if config.repeat else pipe
