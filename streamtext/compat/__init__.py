"""torchtext's interface, so that old programs run once their imports name this package.

Both generations are here: `Field` and its iterators, and the later `Vocab` and transforms.
docs/migrating.md lists where they differ from torchtext's. The rest of streamtext never imports
this package.

>>> import streamtext.compat as torchtext
>>> torchtext.data.get_tokenizer("basic_english")("Hi, you")
['hi', ',', 'you']
"""

from . import data, datasets, functional, legacy, transforms, utils, vocab
from ._left_out import absent_module

__all__ = ["data", "datasets", "functional", "legacy", "transforms", "utils", "vocab"]

experimental = absent_module(f"{__name__}.experimental", "Use the stages of st.DataPipe")
models = absent_module(f"{__name__}.models", "Load pretrained models with transformers")
nn = absent_module(f"{__name__}.nn", "Use torch.nn.MultiheadAttention")
prototype = absent_module(f"{__name__}.prototype", "Use the stages of st.DataPipe")


def disable_torchtext_deprecation_warning() -> None:
    """Programs written for torchtext's last release call this. There is no warning to disable."""
