"""Running tiny packed documents through a model, to find a form that it honours."""

import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch

from ..._stages.batches.batch import map_tensors
from ..._stages.windows.pack.boundaries import Boundaries
from . import configuration
from .configuration import REMEDY

Document = list[int]
# Makes a batch as the pipe would: of these documents, in rows of this length, in this form.
Packer = Callable[[Sequence[Document], int, Boundaries], Mapping[str, Any]]

_SHORT = 5  # tokens in a document
_LONGEST_WINDOW = 256  # that a document is made to outrun


class CannotRun(ValueError):
    """The model fails on one plain document, so it says nothing of packed ones."""


def form_for(
    model: torch.nn.Module, given: Boundaries, pack: Packer, length: int, rows: int
) -> Boundaries:
    """The first that gives each document its own logits, in batches of `rows` by `length`."""
    name = type(model).__name__
    config = getattr(model, "config", None)
    # Such a model may also change its weights as it enters eval mode.
    stateful = configuration.is_recurrent(model, config)
    if given.apart and stateful and not configuration.takes(model, "position_ids"):
        raise ValueError(f"{name} is recurrent, so packed documents would see each other. {REMEDY}")
    with _undisturbed(model):
        try:
            trial = _Trial(model, pack, length, rows)
        except Exception as error:
            raise CannotRun(
                f"{name} cannot be asked how to pack, as it fails on one short document"
                f" ({_brief(error)}). Pass the model once it is on its device, or leave model out."
            ) from error
        failure = None
        for form in _forms(model, given, trial.causal, length):
            try:
                if trial.passes(form):
                    return form
            except Exception as error:  # a model may refuse an argument with any error
                failure = failure or error
    cause = f" One form failed with {_brief(failure)}." if failure else ""
    raise ValueError(
        f"{name} does not give packed documents the logits that they have alone, whether by"
        f" positions, lengths or a mask.{cause} {REMEDY}"
    )


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def _forms(model: Any, given: Boundaries, causal: bool, length: int) -> list[Boundaries]:
    """The cheapest first, unless a mask was asked for."""
    config = getattr(model, "config", None)
    mask = configuration.mask_for(config, _dtype_of(model), causal, length)
    masks = [mask, None] if given.mask else [None, mask]
    if given.mask and given.mask.sliding_window:
        masks.insert(0, given.mask)
    after_padding = getattr(configuration.text_part(config), "pad_token_id", None) or 0
    firsts = [configuration.first_position_of(model), after_padding + 1, None]
    forms = []
    for first, each, cache_off in product(firsts, masks, [True, False]):
        form = Boundaries(True, causal, first, False, each, cache_off)
        with_lengths = [] if each else [replace(form, lengths=True)]
        forms += [*with_lengths, form] if given.lengths else [form, *with_lengths]
    return list(dict.fromkeys(forms))


def _dtype_of(model: torch.nn.Module) -> torch.dtype:
    floats = (each.dtype for each in model.parameters() if each.is_floating_point())
    return next(floats, torch.float32)


class _Trial:
    """Each row has a short document, a longer one, and a cell of padding."""

    def __init__(self, model: torch.nn.Module, pack: Packer, length: int, rows: int) -> None:
        self._model = model
        self._pack = pack
        self._rows = min(rows, 2)
        self._device = next((each.device for each in model.parameters()), torch.device("cpu"))
        config = configuration.text_part(getattr(model, "config", None))
        window = configuration.mask_for(config, torch.float32, True, length).sliding_window or 0
        self._longer = _SHORT + 1 + (window if window <= _LONGEST_WINDOW else 0)
        self._ids = _plain_ids(config)
        self._random = random.Random(0)
        self._documents = [self._drawn(size) for size in (_SHORT, self._longer) * 2]
        self._alone = [self._logits_alone(each) for each in self._documents[: 2 * self._rows]]
        first = self._documents[0]
        other_end = self._logits_alone([first[0], *self._drawn(_SHORT - 1)])
        self._eps = self._precision()
        self._rounding = max(16 * torch.finfo(torch.float32).eps, self._eps / 4)
        self.causal = _distance(other_end[:1], self._alone[0][:1]) <= self._rounding

    def passes(self, form: Boundaries) -> bool:
        found = self._logits_packed(self._documents, form)
        # Other shapes take other kernels, so this much is rounding. A small leak could hide in it.
        close = 0.05 if self._eps > 1e-4 else 1e-4 if self._device.type == "cpu" else 5e-3
        if not all(_distance(*pair) <= close for pair in zip(found, self._alone, strict=True)):
            return False
        # With the same shapes, a neighbour may change no more than one in another row does.
        first, second, *others = self._documents
        redrawn = [self._drawn(len(each)) for each in self._documents]
        other_row = self._logits_packed([first, second, *redrawn[2:]], form)
        other_first = self._logits_packed([redrawn[0], second, *others], form)
        noise = max(_distance(other_row[place], found[place]) for place in (0, 1))
        return _distance(other_first[1], found[1]) <= max(4 * noise, self._rounding)

    def _drawn(self, size: int) -> Document:
        return self._random.choices(self._ids, k=size)

    def _precision(self) -> float:
        """Under autocast, only the logits show that the sums had half precision."""
        logits = self._alone[0]
        halves = [t for t in (torch.bfloat16, torch.float16) if logits.to(t).float().equal(logits)]
        return max(torch.finfo(each).eps for each in [*halves[:1], _dtype_of(self._model)])

    def _logits_alone(self, document: Document) -> torch.Tensor:
        inputs: dict[str, Any] = {"input_ids": torch.tensor([document])}
        if configuration.takes(self._model, "use_cache"):
            inputs["use_cache"] = False
        return self._logits(inputs)[0]

    def _logits_packed(self, documents: Sequence[Document], form: Boundaries) -> list[torch.Tensor]:
        batch = self._pack(documents[: 2 * self._rows], _SHORT + self._longer + 1, form)
        rows = self._logits({name: batch[name] for name in batch if name != "labels"})
        return [part for row in rows for part in (row[:_SHORT], row[_SHORT:-1])]

    def _logits(self, inputs: dict[str, Any]) -> torch.Tensor:
        output = self._model(**map_tensors(lambda each: each.to(self._device), inputs))
        if isinstance(output, Mapping):
            output = output["logits"] if "logits" in output else next(iter(output.values()))
        logits: torch.Tensor = output if isinstance(output, torch.Tensor) else output[0]
        if logits.shape[:2] != inputs["input_ids"].shape:
            raise ValueError(f"its output, {list(logits.shape)}, has no logits for each token")
        return logits.float().cpu()


def _plain_ids(config: Any) -> list[int]:
    """Without those that the configuration gives a role."""
    settings = vars(config) if config else {}
    roles = [value for name, value in settings.items() if name.endswith(("_id", "_index"))]
    size = getattr(config, "vocab_size", None) or 8
    return [each for each in range(min(size, 200)) if each not in roles]


def _distance(found: torch.Tensor, expected: torch.Tensor) -> float:
    """As a share of the logits' size. Some models rule tokens out, with the lowest value."""
    usable = expected.abs() < 1e4
    scale = expected[usable].abs().mean().clamp(min=1e-30)
    return float((found - expected)[usable].abs().mean() / scale)


@contextmanager
def _undisturbed(model: torch.nn.Module) -> Iterator[None]:
    """In eval mode. A forward pass may draw numbers, set attributes, or swap layers and buffers."""
    tables: list[dict[str, Any]] = [
        table
        for module in model.modules()
        for table in (vars(module), module._modules, module._buffers)
    ]
    saved = [(table, dict(table)) for table in tables]
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    devices = {each.device for each in model.parameters() if each.device.type != "cpu"}
    kind = next((each.type for each in devices), "cuda")
    try:
        with (
            torch.random.fork_rng(list(devices), device_type=kind),
            torch.no_grad(),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            for module in model.modules():
                module.training = False
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for table, entries in saved:
            for name in table.keys() - entries.keys():
                del table[name]
            table.update(entries)
