"""The lowest release of each trainer that gives right results. The extras declare the same."""

from importlib import import_module

from packaging.version import Version  # which each of them depends on

LOWEST = {
    "accelerate": "1.12",
    "lightning": "2.6",
    "sentence-transformers": "6.3",
    "transformers": "5.27.1",  # earlier ones carry an epoch's last batches into the next step
    "trl": "1.20",
}


def require(library: str) -> None:
    found = import_module(library.replace("-", "_")).__version__
    lowest = LOWEST[library]
    if Version(found) < Version(lowest):
        raise ImportError(
            f"streamtext.integrations needs {library} {lowest} or later, found {found}. Upgrade it:"
            f' pip install "{library}>={lowest}"'
        )


def require_exactly(library: str, release: str) -> None:
    needs = f"streamtext.integrations.{library} needs {library} {release}"
    remedy = f'Install it: pip install "streamtext[{library}]"'
    try:
        found = import_module(library).__version__
    except ModuleNotFoundError as error:
        raise ImportError(f"{needs}. {remedy}") from error
    if Version(found).public != release:
        raise ImportError(f"{needs}, found {found}. {remedy}")
