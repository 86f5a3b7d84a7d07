"""Compile the kernels once, or every process that the tests start would do so at the same time."""

import importlib
import sys
from contextlib import suppress

from streamtext._cli import main

if __name__ == "__main__":
    # The packages are installed without byte code.
    for name in ("torch", "torch._dynamo", "transformers.trainer"):
        with suppress(ImportError):
            importlib.import_module(name)
    sys.exit(main(["compile"]))
