"""Which classes a column's labels stand for, and their ids. It works on distinct labels only."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ..._base.errors import DataError, Fault, listed, quoted

IGNORED = -100  # the label that torch's losses pass over

_DIGITS = re.compile("[0-9]{1,30}")
_WHOLE = re.compile(r"([+-]?[0-9]{1,30})(?:\.0*)?")
NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_JUNK = re.compile(
    r"|-?nan|NaN|<NA>|#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!)"
)
_LIST = re.compile(r"""\[\s*(['"].*|-?[0-9].*|.*,.*)?\]|[({]\s*['"].*['"],?\s*[)}]""", re.DOTALL)
_MARKERS = ("-100", "-1", "_")  # for no label
_ABSENT = {"na", "n/a", "none", "null", "nan", "inf", "-inf", "?", "-"}  # classes beside words
_TRUTHS = ("false", "true")

# Numbers that start so high, or that reach so far with most left out, are codes and not ids.
_LEAST_CODE = 100
_MOST_SPARSE_IDS = 1000

_AS_CLASSES = "name the classes yourself, as in labels=st.Vocab([...])"


def key_of(label: str) -> str:
    """The same for " 3", "3.0" and "3", for "True" and "true", and for either form of an accent."""
    label = unicodedata.normalize("NFC", label.strip())
    if whole := _WHOLE.fullmatch(label):
        return str(int(whole[1]))
    return label.lower() if label.lower() in _TRUTHS else label


def is_whole(label: str) -> bool:
    return bool(_WHOLE.fullmatch(label))


def is_number(label: str) -> bool:
    return bool(re.fullmatch(NUMBER, label))


def _is_value(key: str) -> bool:
    return is_number(key) or key in _TRUTHS


def _are_digits(labels: Collection[str]) -> bool:
    """The quick case. A column of ids may have millions, all spelt in this way."""
    return bool(labels) and all(map(_DIGITS.fullmatch, labels))


def are_numbered(labels: Collection[str]) -> bool:
    """Whether they are whole numbers or truth values, but for any that are no class at all."""
    if _are_digits(labels):
        return True
    keys = [key for key in map(key_of, labels) if not _JUNK.fullmatch(key)]
    return bool(keys) and all(is_whole(key) or key in _TRUTHS for key in keys)


def spells_list(cell: str) -> bool:
    return bool(_LIST.fullmatch(cell.strip()))


def list_as_text(cell: str) -> str:
    return (
        f"the cell {quoted(cell)} is text that spells a list, not a list. Save the rows as JSON"
        " Lines or Parquet, or pass a pipe that makes lists of such cells with map."
    )


def classes_of(counts: Mapping[str, int], tags: bool = False) -> list[str]:
    """The classes in the order of their ids. Markers for no label and junk are left out."""
    if _are_digits(counts):
        spelt = dict(zip(map(int, counts), counts, strict=True))
        if len(spelt) == len(counts):  # no number has two spellings
            return [spelt.get(n) or str(n) for n in _in_order_of_ids(sorted(spelt), tags)]
    totals = Counter[str]()
    spellings: dict[str, str] = {}  # the commonest of each
    for label in sorted(counts, key=lambda each: (-counts[each], each)):
        if spells_list(label):
            raise DataError(f"{list_as_text(label)} If it is one class, {_AS_CLASSES}.")
        key = key_of(label)
        if key not in ("-100", "_") and not _JUNK.fullmatch(key):
            totals[key] += counts[label]
            spellings.setdefault(key, key if "." in label and is_whole(key) else label.strip())
    values = [key for key in totals if _is_value(key)]
    words = {key.lower() for key in totals if not _is_value(key)}
    mostly_values = 2 * sum(totals[key] for key in values) > totals.total()
    if not values or not (words <= _ABSENT or (mostly_values and len(values) > 1)):
        totals.pop("-1", None)
        _refuse_twins(totals)
        return sorted(spellings[key] for key in totals)
    if all(key in _TRUTHS for key in values):
        return [spellings.get(key, key) for key in _TRUTHS]
    if all(map(is_whole, values)):
        numbers = _in_order_of_ids(sorted(map(int, values)), tags)
        return [spellings.get(str(number), str(number)) for number in numbers]
    return sorted(spellings[key] for key in values)


def _in_order_of_ids(numbers: list[int], tags: bool) -> Sequence[int]:
    if numbers[0] == -1 and (tags or numbers[-1] > 1):
        numbers = numbers[1:]
    elif numbers[0] == -1 and numbers != [-1, 1]:
        raise DataError(
            f'the labels are {listed(numbers)}, so -1 may be a class or may mean "no label". Name'
            ' the classes: labels=st.Vocab(["-1", "0", "1"]) keeps it as one, and with'
            ' labels=st.Vocab(["0", "1"]) its rows get -100. For rows to predict, pass label=None.'
        )
    if not numbers:
        return numbers
    from_one = len(numbers) > 1 and numbers[0] == 1 and numbers[-1] == len(numbers)
    sparse = numbers[-1] >= max(_MOST_SPARSE_IDS, 2 * len(numbers))
    if from_one or sparse or numbers[0] not in range(_LEAST_CODE):
        return numbers
    return range(numbers[-1] + 1)


def _refuse_twins(keys: Collection[str]) -> None:
    seen: dict[str, str] = {}
    for key in keys:
        first = seen.setdefault(unicodedata.normalize("NFKC", key).casefold(), key)
        if first != key:
            raise DataError(
                f"the labels {quoted(first)} and {quoted(key)} differ only in case or form. Give"
                f" them one spelling with map, or if they are two classes, {_AS_CLASSES}."
            )


class Classes:
    """A vocabulary's ids for labels as files hold them. `names` are those of a `ClassLabel`."""

    def __init__(self, tokens: Sequence[str], names: Sequence[str] = ()) -> None:
        self._ids = {key_of(token): index for index, token in enumerate(tokens)}
        self._exact = {token: index for index, token in enumerate(tokens)}
        self._of_values = bool(tokens) and all(map(_is_value, self._ids))
        self._named = {str(n): self._exact[name] for n, name in enumerate(names)}
        self._numbers = {str(n): n for n in range(len(tokens))}
        if any(map(_is_value, self._ids)):
            self._numbers = {}

    def id_of(self, label: str, among_numbers: bool) -> int | Fault | None:
        """None for a class that it lacks. Numbers are ids if no word is with them."""
        key = key_of(label)
        if self._named and is_whole(key):
            return self._named.get(key, IGNORED if key in _MARKERS else None)
        if (found := self._exact.get(label, self._ids.get(key))) is not None:
            return found
        if key == "-1" and among_numbers and self._numbers:
            return None  # it may stand for the first of the names, as in a corpus of -1 and 1
        if key in _MARKERS:
            return IGNORED
        if not key:
            return Fault("the row has no label.")
        if _JUNK.fullmatch(key):
            return Fault(f"the row has no label, but {quoted(label)}.")
        if self._of_values and not _is_value(key) and not spells_list(key):
            cause = f"the label {quoted(label)} is not a number, as the others are."
            return Fault(cause, f"If it is a class, {_AS_CLASSES}.", or_skip=True)
        return self._numbers.get(key) if among_numbers else None
