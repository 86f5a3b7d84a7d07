"""Which columns of a source hold the anchor, the positive and the negatives, and their prompts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._base.errors import DataError, listed, quoted
from ..._base.names import Spellings
from ..._text.words.classes import list_as_text, spells_list

Sample = Mapping[str, Sequence[Any]]  # each column's values in the first rows, without nulls

# A name that matches an earlier pattern is preferred to one that matches a later.
_ANCHORS = ("anchor", "query|question", "(sentence|text|question)_?[1a]|sent0", "title")
_TEXT = "(text|passage|doc|document|ctx|context|paragraph|sentence|answer|response)s?"
POSITIVE = f"pos(itive)?s?(_{_TEXT})?"
_POSITIVES = (
    POSITIVE,
    "passage|document|doc|context|paragraph|answer|response",
    "(sentence|text|question)_?[2b]|sent1",
    "text|body|abstract",
)
_NEGATIVE = rf"(hard_)?neg(ative)?s?(_{_TEXT})?(_?\d+)?"

# A column that is not used may still say that pairs do not match, or hold negatives.
_GRADE = r"labels?|scores?|grades?|relevan(ce|t)|rel|similarity|duplicate|selected|match|judge?ment"
_NO_MATCH = {"0", "0.0", "false", "no", "contradiction", "not_entailment"}
_VERDICTS = _NO_MATCH | {"1", "1.0", "true", "yes", "entailment", "neutral"}
_WRONG = "neg(ative)?s?|wrong|incorrect|irrelevant|distractors?|rejected"
_REFERENCE = "[pqd]?ids?|docids?|idx|index|indices|urls?"


class Pairing(NamedTuple):
    read: tuple[str, ...]  # the anchor's column, the positives', and then any of negatives
    made: Mapping[str, str]  # each column of a batch, and the one that it is named after

    @classmethod
    def of(cls, sample: Sample, columns: Sequence[str] | None, negatives: int | None) -> "Pairing":
        read = recognised(sample) if columns is None else tuple(columns)
        if len(read) < 2:
            raise ValueError(f"columns must name an anchor and a positive, got {list(read)}")
        values = {new: sample[old] for new, old in Spellings(sample).matched(read).items()}
        for name in read[1:]:
            if values[name] and all(isinstance(v, str) and spells_list(v) for v in values[name]):
                raise DataError(f"in {quoted(name)}, {list_as_text(values[name][0])}")
        others = {name: values[name] for name in read[2:]}
        made = {name: name for name in read[:2]} | _negative_columns(others, negatives)
        return cls(read if len(made) > 2 else read[:2], made)

    def prompts(self, given: str | Mapping[str, str]) -> dict[str, str]:
        """For each column of a batch. A negative must not differ from a positive by its prompt."""
        if isinstance(given, str):
            return dict.fromkeys(self.made, given)
        anchor, positive = self.read[:2]
        usual = given.get(positive, given.get("document", ""))
        found = {new: given.get(new, given.get(old, usual)) for new, old in self.made.items()}
        return found | {anchor: given.get(anchor, given.get("query", ""))}

    @property
    def prompted(self) -> list[str]:
        """The keys by which a prompt can be given."""
        return [*self.read, *self.made, "query", "document"]


def recognised(sample: Sample) -> tuple[str, ...]:
    """The anchor, the positive and any negatives. It raises `ValueError` where in doubt."""
    texts = [name for name, values in sample.items() if _holds_text(values)]
    anchors = _best(_ANCHORS, texts)
    positives = _best(_POSITIVES, texts)
    negatives = _matching(_NEGATIVE, list(sample))
    if len(anchors) != 1 or len(positives) != 1:
        raise ValueError(
            f"found {listed(anchors) or 'no column'} for the anchor and"
            f" {listed(positives) or 'no column'} for the positive, among {listed(sample)}. Pass"
            " columns=[anchor, positive], followed by any columns of negatives."
        )
    negatives.sort(key=lambda name: "hard" not in name.casefold())
    read = (*anchors, *positives, *negatives)
    others = [name for name in sample if name not in read and not _has_word(_REFERENCE, name)]
    if wrong := [name for name in others if name in texts and _has_word(_WRONG, name)]:
        raise ValueError(
            f"{listed(wrong)} may hold negatives. Pass columns=[{listed([*read, *wrong])}] to use"
            f" them, or columns=[{listed(read)}] not to."
        )
    if not negatives and (grades := [name for name in others if _is_grade(name, sample[name])]):
        raise ValueError(
            f"the rows have {listed(grades)}, so some pairs may be no match. Filter those out, and"
            f" pass columns=[{listed(anchors + positives)}]. For a loss that takes the labels, also"
            f" pass keep={quoted(grades[0])}. For a reranker, use classification_pipeline."
        )
    return read


def _is_grade(name: str, values: Sequence[Any]) -> bool:
    if _has_word(_GRADE, name):
        return True
    spelt = {str(each).strip().casefold() for each in values}
    return spelt <= _VERDICTS and bool(spelt & _NO_MATCH)


def _has_word(pattern: str, name: str) -> bool:
    """Of a name such as gold_label, "Is relevant" or wrongAnswer2."""
    return bool(_matching(pattern, re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)))


def _holds_text(values: Sequence[Any]) -> bool:
    """Whether they are texts, or objects with a "text", or lists of either."""
    items = (item for each in values for item in (each if isinstance(each, list) else [each]))
    first = next(items, None)
    return isinstance(first.get("text") if isinstance(first, dict) else first, str)


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name.strip().casefold())]


def _best(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    return next(filter(None, (_matching(pattern, names) for pattern in patterns)), [])


def _negative_columns(sample: Sample, wanted: int | None) -> dict[str, str]:
    lists = [name for name in sample if any(isinstance(each, list) for each in sample[name])]
    if not lists:
        return {name: name for name in list(sample)[:wanted]}
    if wanted is None:
        wanted = len(sample) - len(lists) + sum(_one_length(name, sample[name]) for name in lists)
    stem = lists[0] if len(sample) == 1 else "negative"
    return {f"{stem}_{number + 1}": lists[0] for number in range(wanted)}


def _one_length(name: str, values: Sequence[Any]) -> int:
    lengths = [len(each) for each in values if isinstance(each, list)]
    if min(lengths) < max(lengths):
        raise ValueError(
            f"the first rows have from {min(lengths)} to {max(lengths)} negatives in"
            f" {quoted(name)}. Pass negatives= to say how many of each row's to use."
        )
    return lengths[0]
