"""What the trainers of sentence-transformers need besides the methods of `TakesPipes`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from ..._api.loader import DataLoader
from ..._api.pipe import DataPipe
from ..._base.errors import listed, quoted
from ..._stages.batches.batch import Batch
from ..._stages.batches.contrastive import DATASET_NAME
from .._patching import replaced
from .._versions import require
from . import sentence_models
from .batches import as_arguments
from .mixin import TakesPipes
from .stand_ins import StandIn, pipes_in, revealed
from .training import TrainingBatches

_LABELS = ("label", "labels", "score", "scores")  # the columns that its collators take for one


class _SourceStandIn(StandIn):
    """For one source of a pipe. The trainer looks for a dict of those, to match its losses."""


class EmbedderTakesPipes(TakesPipes):
    _reads_pairs = False  # as one sequence

    def __init__(self, *given: Any, **named: Any) -> None:
        require("sentence-transformers")
        super().__init__(*given, **named)
        if isinstance(self.train_dataset, dict) and pipes_in(self.train_dataset):
            raise TypeError(
                "train_dataset must be one pipe. Pass the dict of sources to contrastive_pipeline."
            )

    def _hidden(self, value: Any) -> Any:
        if not (isinstance(value, DataPipe) and (names := sentence_models.source_names(value))):
            return super()._hidden(value)
        stand_in = _SourceStandIn()
        stand_in.pipe = value
        return dict.fromkeys(names, stand_in)

    def preprocess_dataset(self, dataset: Any = None, dataset_name: str | None = None) -> Any:
        first = next(iter(dataset.values()), None) if isinstance(dataset, dict) else dataset
        if not isinstance(first, StandIn):
            return super().preprocess_dataset(dataset, dataset_name)
        if isinstance(first, _SourceStandIn):
            return first
        return dict(dataset) if isinstance(dataset, dict) else dataset

    def add_model_card_callback(self, *given: Any, **named: Any) -> None:
        """The card would quote a dataset's rows, which it takes by their numbers."""
        datasets = ("train_dataset", "eval_dataset")
        absent = {name: None for name in datasets if pipes_in(revealed(getattr(self, name)))}
        with replaced(self, **absent):
            super().add_model_card_callback(*given, **named)

    def _get_collator_with_removed_columns(self, collator: Any, description: Any = None) -> Any:
        return collator  # it takes columns of any name

    def _load(
        self, pipe: DataPipe, training: bool, **options: Any
    ) -> tuple[DataLoader, Callable[[Any], Batch]]:
        sentence_models.refuse_arguments(self.args, pipe._recipe)
        if isinstance(self.loss, dict) and not sentence_models.source_names(pipe):
            raise ValueError(
                "a dict of losses needs batches that name their source. Pass contrastive_pipeline"
                " a dict of sources with the same names."
            )
        if pipe._recipe.layouts:
            model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
            sentence_models.refuse_other_ids(model, pipe._recipe, self._reads_pairs)
            pipe = sentence_models.cut_for(model, pipe)
        if pipe._recipe.lockstep and not training:
            options["lanes"] = None  # one for each rank, so that they are at the same source
        loader, finish = super()._load(pipe, training, **options)
        if not training:
            sentence_models.refuse_uneven_gathering(self.loss, loader, self.args.world_size)
        return loader, finish

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """By now a checkpoint has brought its lanes."""
        if isinstance(dataloader, TrainingBatches):
            sentence_models.refuse_uneven_gathering(self.loss, dataloader.loader, args.world_size)
        return super().set_initial_training_values(args, dataloader)

    def _finisher(self, model: Any, training: bool) -> Callable[[Any], Batch]:
        return partial(_for_losses, self._reads_pairs)


def _for_losses(reads_pairs: bool, given: Any) -> Batch:
    """With any labels as "label". Those losses ignore none, so no repeat is left in."""
    batch = as_arguments(None, False, given)
    is_encoded = any(name.endswith("input_ids") for name in batch)
    if is_encoded and reads_pairs != ("input_ids" in batch):
        builder = "classification_pipeline(pair=)" if reads_pairs else "contrastive_pipeline"
        raise ValueError(f"this trainer cannot take a batch of {listed(batch)}. Use {builder}.")
    columns = given.extras | batch
    if name := next((each for each in _LABELS if each in columns), None):
        batch.pop(name, None)
        batch["label"] = _numbers(name, columns[name]) if name not in given else columns[name]
    batch.is_filler = given.is_filler
    return batch


def _numbers(name: str, kept: Any) -> torch.Tensor:
    """A kept column as labels. Those of a CSV file are still text."""
    if isinstance(kept, torch.Tensor):
        return kept
    if isinstance(kept[0], torch.Tensor):
        return torch.stack(kept)
    try:
        return torch.tensor(list(map(float, kept)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{quoted(name)} must hold numbers, for the loss: {error}") from None


class _Side(NamedTuple):
    """Stands for one text of a pair that the pipe has tokenized."""

    features: Mapping[str, torch.Tensor]
    row: int


class RerankerTakesPipes(EmbedderTakesPipes):
    """Its losses take texts, and have the model tokenize them. They are given `_Side`s instead."""

    _reads_pairs = True

    def collect_features(self, inputs: dict[str, Any]) -> Any:
        if "input_ids" not in inputs:
            return super().collect_features(inputs)
        features = {name: inputs[name] for name in inputs.keys() - {"label", DATASET_NAME}}
        sides = [_Side(features, row) for row in range(len(inputs["input_ids"]))]
        return [sides, sides], inputs.get("label")

    def compute_loss(self, *given: Any, **named: Any) -> Any:
        with replaced(self.model, preprocess=partial(_features_of, self.model.preprocess)):
            return super().compute_loss(*given, **named)


def _features_of(
    preprocess: Callable[..., Any], pairs: Sequence[Any], *others: Any, **options: Any
) -> Any:
    if not (pairs and isinstance(pairs[0][0], _Side)):
        return preprocess(pairs, *others, **options)
    if any(first.row != second.row for first, second in pairs):
        raise ValueError(
            "this loss makes new pairs of a batch's texts, but the pipe has tokenized its pairs."
            " Give the trainer a pipe of rows."
        )
    rows = [first.row for first, _ in pairs]
    return {name: each[rows] for name, each in pairs[0][0].features.items()}


def mixin_for(trainer: type) -> type:
    """Of any subclass of the transformers Trainer. Nothing is imported to find out which."""
    homes = [kind.__module__ for kind in trainer.__mro__]
    if any(home.startswith("sentence_transformers.cross_encoder") for home in homes):
        return RerankerTakesPipes
    if any(home.startswith("sentence_transformers.") for home in homes):
        return EmbedderTakesPipes
    return TakesPipes
