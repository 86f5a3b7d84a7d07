"""The transformers `Trainer` and its subclasses, with pipes as their datasets."""

from functools import cache
from typing import Any, TypeVar, cast

import transformers

from ._trainer.mixin import TakesPipes
from ._trainer.sentences import mixin_for

__all__ = ["Trainer", "with_pipes"]

T = TypeVar("T", bound=type)


class Trainer(TakesPipes):
    """A `transformers.Trainer` that takes a pipe wherever it takes a dataset, and resumes exactly.

    A pipe of rows is batched and collated as the arguments say. A builder's batches go to the model
    as they are. `loader_options` are for the `st.DataLoader` of `train_dataset`, such as `lanes`.

    >>> from streamtext.integrations.transformers import Trainer
    >>> from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments
    >>> sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    >>> model = LlamaForCausalLM(LlamaConfig(vocab_size=9, num_hidden_layers=1, **sizes))
    >>> pipe = st.from_iterable([{"x": [1, 2]}, {"x": [3, 4, 5]}]).batch(1).model_inputs("x", "x")
    >>> args = TrainingArguments("run", num_train_epochs=2, use_cpu=True, report_to="none")
    >>> trainer = Trainer(model, args, train_dataset=pipe)
    >>> print("steps:", trainer.train().global_step)
    {...}
    steps: 4
    """


def with_pipes(trainer: T) -> T:
    """The same for a subclass of `transformers.Trainer`, such as TRL's `SFTTrainer`.

    >>> from streamtext.integrations.transformers import with_pipes
    >>> from transformers import Seq2SeqTrainer
    >>> issubclass(with_pipes(Seq2SeqTrainer), Seq2SeqTrainer)
    True
    """
    if not (isinstance(trainer, type) and issubclass(trainer, transformers.Trainer)):
        raise TypeError(f"with_pipes takes a subclass of transformers.Trainer, got {trainer!r}")
    return cast(T, _with_pipes(trainer))


@cache
def _with_pipes(trainer: Any) -> type:
    if issubclass(trainer, TakesPipes):
        return trainer
    if trainer is transformers.Trainer:
        return Trainer
    members = {"__doc__": trainer.__doc__, "__module__": __name__}
    return type(trainer.__name__, (mixin_for(trainer), trainer), members)
