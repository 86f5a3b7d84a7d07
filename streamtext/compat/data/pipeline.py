"""Functions that a field applies to each token."""

from collections.abc import Callable
from typing import Any

__all__ = ["Pipeline"]


class Pipeline:
    """Applies `convert_token` to each item of a list, or to any other value as a whole.

    >>> from streamtext.compat.data import Pipeline
    >>> Pipeline(str.strip).add_after(str.upper)([" a", "b "])
    ['A', 'B']
    """

    def __init__(self, convert_token: Callable[..., Any] | None = None) -> None:
        if convert_token is not None and not callable(convert_token):
            raise ValueError(f"convert_token must be a function, got {convert_token!r}")
        self.convert_token = convert_token or self.identity
        self.pipes = [self]

    def __call__(self, x: Any, *args: Any) -> Any:
        for pipe in self.pipes:
            x = pipe.call(x, *args)
        return x

    def call(self, x: Any, *args: Any) -> Any:
        """Apply this pipeline's own function, and none that were added."""
        if isinstance(x, list):
            return [self.convert_token(item, *args) for item in x]
        return self.convert_token(x, *args)

    def add_before(self, pipeline: Callable[..., Any]) -> "Pipeline":
        self.pipes = _pipes_of(pipeline) + self.pipes
        return self

    def add_after(self, pipeline: Callable[..., Any]) -> "Pipeline":
        self.pipes = self.pipes + _pipes_of(pipeline)
        return self

    @staticmethod
    def identity(x: Any, *args: Any) -> Any:
        return x


def _pipes_of(step: Callable[..., Any]) -> list[Pipeline]:
    return (step if isinstance(step, Pipeline) else Pipeline(step)).pipes
