"""The earlier interface, under the names that torchtext 0.9 to 0.11 gave it."""

import sys

from .. import data, datasets
from . import vocab

__all__ = ["data", "datasets", "vocab"]

# So that `from streamtext.compat.legacy.data.field import Field` finds the same module.
sys.modules.update(
    {
        __name__ + name.removeprefix("streamtext.compat"): module
        for name, module in sys.modules.copy().items()
        if name.startswith(data.__name__)  # `datasets` starts the same way
    }
)
