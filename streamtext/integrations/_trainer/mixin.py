"""The methods that a Trainer gains. Given anything but a pipe, each does what it did before."""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

from ..._api.loader import DataLoader
from ..._api.pipe import DataPipe
from ..._runtime.ranks.exchange import Ranks
from ..._stages.batches.batch import Batch
from ..._stages.rows.aligning import IGNORED
from .._gathering import gather_rows
from .._packing import suited_to
from .._patching import replaced
from .._versions import require
from . import trl
from .batches import arguments_of, as_arguments, collated, rows_in
from .evaluation import EvaluationBatches, labels_in, refuse_reordering
from .models import forget_evaluation, with_decoder_inputs
from .stand_ins import StandIn, hidden, pipes_in, revealed
from .training import CountEpochs, KeepPlace, TrainingBatches


class TakesPipes(transformers.Trainer):
    _batches: TrainingBatches | None = None  # of the `train` under way
    loader: DataLoader | None = None  # of the latest `train`, for its `stats`

    def __init__(
        self, *given: Any, loader_options: Mapping[str, Any] | None = None, **named: Any
    ) -> None:
        require("transformers")
        self._loader_options = dict(loader_options or {})
        self._on_change = self._loader_options.pop("on_change", "raise")
        self._weights: deque[float] = deque()  # of the batches that have been fetched for a step
        datasets = {
            name: named[name] for name in ("train_dataset", "eval_dataset") if name in named
        }
        pipes = [pipe for each in (*given, *datasets.values()) for pipe in pipes_in(each)]
        everything = (*given, *named.values())
        if pipes:
            trl.refuse_trainer(self)
            trl.refuse_preparing(everything)
        named |= {name: self._hidden(each) for name, each in datasets.items()}
        super().__init__(*map(self._hidden, given), **named)
        self.train_dataset: Any = revealed(self.train_dataset)
        self.eval_dataset: Any = revealed(self.eval_dataset)
        if len(pipes_in(self.train_dataset) + pipes_in(self.eval_dataset)) < len(pipes):
            raise TypeError(
                f"{type(self).__name__} makes other datasets of those that it is given, so it"
                " cannot take a pipe."
            )
        chosen = any(each is self.data_collator for each in everything)
        self._default_collator = None if chosen else self.data_collator

    def _hidden(self, value: Any) -> Any:
        return hidden(value, from_trl=hasattr(super(), "_prepare_dataset"))

    def _prepare_dataset(self, dataset: Any, *others: Any, **options: Any) -> Any:
        """Where TRL tokenizes."""
        if isinstance(dataset, StandIn):
            return dataset
        return super()._prepare_dataset(dataset, *others, **options)

    def _load(
        self, pipe: DataPipe, training: bool, **options: Any
    ) -> tuple[DataLoader, Callable[[Any], Batch]]:
        """A loader, and what makes the model's arguments of each batch."""
        args = self.args
        if self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1:
            raise ValueError(
                "the Trainer gives each rank its own part of a pipe, which tensor, context and"
                " sequence parallelism do not allow. Write the loop with st.DataLoader(group=)."
            )
        collator = self.data_collator
        chosen = collator is not self._default_collator
        if not (pipe._recipe.layouts or pipe._recipe.batch_steps):
            collator = self._get_collator_with_removed_columns(collator)
            left_alone = chosen and getattr(self, "_skip_prepare_dataset", False)
            if hasattr(args, "completion_only_loss") and not left_alone:
                collator = partial(trl.with_labels, args.completion_only_loss, collator)
        size = args.train_batch_size if training else args.eval_batch_size
        seed = args.seed if args.data_seed is None else args.data_seed
        pipe = collated(pipe, size, training and args.dataloader_drop_last, collator, chosen, seed)
        usual = {
            "num_workers": args.dataloader_num_workers,
            "pin_memory": args.dataloader_pin_memory,
            "prefetch_factor": args.dataloader_prefetch_factor,
            "persistent_workers": training and args.dataloader_persistent_workers,
            "multiprocessing_context": args.dataloader_multiprocessing_context,
            "rank_timeout": args.ddp_timeout,
        }
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        pipe = suited_to(model, pipe)
        return DataLoader(pipe, **usual | options), self._finisher(model, training)

    def _finisher(self, model: Any, training: bool) -> Callable[[Any], Batch]:
        args = self.args
        from_trl = trl.classes_from_trl(self)
        wanted = arguments_of(model, self.label_names) if args.remove_unused_columns else None
        if wanted and from_trl:
            wanted |= {"completion_mask", "margin"}  # for its losses
        finish: Callable[[Any], Batch] = partial(as_arguments, wanted, training)
        if from_trl:
            finish = partial(trl.checked, args, finish)
        if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
            hides_labels = bool(self.label_smoother or self.compute_loss_func)
            finish = partial(with_decoder_inputs, model, hides_labels, finish)
        return finish

    # Training

    def train(self, resume_from_checkpoint: Any = None, *others: Any, **options: Any) -> Any:
        forget_evaluation(self)
        if not isinstance(self.train_dataset, DataPipe):
            return super().train(resume_from_checkpoint, *others, **options)
        if self.args.auto_find_batch_size:
            raise ValueError("auto_find_batch_size cannot change a pipe's batches. Leave it out.")
        checkpoint = resume_from_checkpoint
        if checkpoint is True:  # if there is none, the Trainer says so
            checkpoint = get_last_checkpoint(self.args.output_dir)
        make = self.get_train_dataloader
        size = self.args.per_device_train_batch_size

        @cache
        def begin() -> TrainingBatches:
            """Not sooner: a search sets each trial's model and arguments within `train`."""
            resized = self.args.per_device_train_batch_size != size
            if resized and self.train_dataset._recipe.batching:
                raise ValueError(
                    "a trial's per_device_train_batch_size cannot change a pipe's batches. Give the"
                    " Trainer a pipe of rows, or leave it out of the search."
                )
            batches = self._batches = make()
            stack.callback(batches.close)
            if checkpoint:
                batches.resume(Path(checkpoint), self.args.ignore_data_skip, self._on_change)
            self.loader = batches.loader
            return batches

        step = partial(self._weighed_step, self.training_step)
        with ExitStack() as stack:
            stack.enter_context(
                replaced(self, _batches=None, get_train_dataloader=begin, training_step=step)
            )
            for callback in (KeepPlace, CountEpochs):
                self.callback_handler.callbacks.insert(0, callback())
                stack.callback(self.remove_callback, callback)
            return super().train(checkpoint or resume_from_checkpoint, *others, **options)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, DataPipe):
            return super().get_train_dataloader()
        return self._batches or TrainingBatches(
            *self._load(self.train_dataset, True, **self._loader_options)
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainingBatches):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """Any epoch may be as long as the whole run. `get_batch_samples` says when one ends."""
        if not isinstance(dataloader, TrainingBatches):
            return super().set_initial_training_values(args, dataloader)
        accumulation = args.gradient_accumulation_steps
        epochs, steps = sys.maxsize, args.max_steps
        if steps <= 0:
            epochs = math.ceil(args.num_train_epochs)
            steps = dataloader.count_steps(args.num_train_epochs, accumulation)
        epochs = epochs if dataloader.steps_before < steps else 0
        size, _ = dataloader.loader._driver.recipe.batch_size or (args.train_batch_size, False)
        rows = size * accumulation * args.world_size
        return epochs, max(steps, 1), rows * steps, rows * steps, rows, steps * accumulation, steps

    def get_batch_samples(self, batches: Iterator[Any], count: int, device: Any) -> Any:
        if self._batches is None:
            return super().get_batch_samples(batches, count, device)
        fetched = list(islice(batches, count))
        if not fetched:
            self.control.should_epoch_stop = True
            return [], None
        # A filler's labels are hidden only while labels are counted: a mean over none is NaN.
        fillers = [batch.is_filler for batch in fetched]
        labels = [
            (batch, name, batch[name])
            for batch in fetched
            for name in ("labels", "shift_labels")
            if batch.is_filler and isinstance(batch.get(name), torch.Tensor)
        ]
        for batch, name, value in labels:
            batch[name] = torch.full(value.shape, IGNORED, device=value.device)
        samples, items = super().get_batch_samples(iter(fetched), count, device)
        for batch, name, value in labels:
            batch[name] = value
        if labels and items is not None:
            items = torch.as_tensor(items).clamp(min=1)
        weight = self._weight_beside(fillers, items is not None, device)
        self._weights = deque(0.0 if filler else weight for filler in fillers)
        return samples, items

    def _weight_beside(self, fillers: list[bool], counted: bool, device: Any) -> float:
        """What makes a step's loss the mean of its real batches, whatever it is divided by."""
        if Ranks.of().world == 1:
            return 1.0
        real = 1 - gather_rows(torch.tensor([fillers], device=device).float(), Ranks.of())
        by_labels = self.loss_is_scaled_for_ga
        if by_labels is None:
            by_labels = (counted and self.model_accepts_loss_kwargs) or self.compute_loss_func
        if by_labels and self.args.average_tokens_across_devices:
            return 1.0
        shares = real.amax(1) if by_labels else real  # of each rank, or of each batch
        return shares.numel() / max(float(shares.sum()), 1)

    def _weighed_step(self, step: Callable[..., Any], *given: Any, **named: Any) -> Any:
        """A filler still goes forward and backward, as other ranks wait for its gradients."""
        weight, ranks = self._weights.popleft(), Ranks.of()
        if ranks.world == 1 and weight:
            return step(*given, **named)
        backward = self.accelerator.backward
        with replaced(
            self.accelerator,
            backward=lambda loss, **options: backward(loss * weight, **options),
            # TRL gathers a value for each row, to log their mean.
            gather=partial(gather_rows, ranks=ranks, is_filler=not weight),
        ):
            return step(*given, **named) * weight

    # Evaluation

    def evaluate(self, eval_dataset: Any = None, *others: Any, **options: Any) -> Any:
        return super().evaluate(self._hidden(eval_dataset), *others, **options)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else revealed(eval_dataset)
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if not isinstance(data, DataPipe):
            return super().get_eval_dataloader(eval_dataset)
        return self._in_order(data)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, DataPipe):
            return super().get_test_dataloader(test_dataset)
        refuse_reordering(test_dataset)
        return self._in_order(test_dataset)

    def _in_order(self, pipe: DataPipe) -> EvaluationBatches:
        """With one lane, ranks take the batches in turn, so gathering them restores the order."""
        recipe = pipe._recipe
        if recipe.limits.epochs is None and recipe.limits.total is None:
            raise ValueError(
                "the pipe repeats for ever, so evaluation would too. Leave repeat out."
            )
        sharded = any(branch.source.sharded for branch in recipe.branches)
        return EvaluationBatches(*self._load(pipe, False, lanes=None if sharded else 1))

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        given = (dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(*given)
        step = partial(self._tallied_step, dataloader, self.prediction_step)
        metrics = self.compute_metrics
        if metrics and self.args.batch_eval_metrics:
            metrics = partial(_by_batch, metrics, dataloader)
        with (
            # Each batch's loss is then its own mean, and the loop takes it as it is returned.
            replaced(self.args, average_tokens_across_devices=False, per_device_eval_batch_size=1),
            replaced(self.accelerator, gather=dataloader.gather),
            replaced(
                self,
                gather_function=dataloader.gather,
                prediction_step=step,
                compute_metrics=metrics,
            ),
        ):
            output = super().evaluation_loop(*given)
        rows, loss = dataloader.totals(self.args.device, self.args.logging_nan_inf_filter)
        if loss is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        return output._replace(num_samples=rows)

    def _tallied_step(
        self,
        batches: EvaluationBatches,
        step: Callable[..., Any],
        model: Any,
        batch: Batch,
        *others: Any,
        **options: Any,
    ) -> Any:
        _, counted = super().get_batch_samples(iter([batch]), 1, self.args.device)
        weight = labels_in(batch) if counted is None else float(torch.as_tensor(counted).sum())
        rows = rows_in(batch)
        loss, *outputs = step(model, batch, *others, **options)
        if loss is not None:
            batches.add_loss(loss, weight)
            loss = loss.mean().expand(rows)
        return loss, *outputs


def _by_batch(
    compute: Callable[..., Any], batches: EvaluationBatches, results: Any, compute_result: bool
) -> Any:
    """The Trainer knows the last batch only of a loader that Accelerate has prepared."""
    return compute(results, compute_result=batches.is_last)
