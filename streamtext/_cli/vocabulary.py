"""`streamtext vocab`."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._api.builders.profiles import profiles_of, text_in
from .._api.builders.recognising import Fit
from .._api.vocab import Vocab
from .._base.errors import DataError, listed
from .._base.redaction import shown
from .._runtime.passes.counting import count_tokens
from .._text.words.counting import TokenCounts
from .corpus import Corpus, fit_of, open_corpus, sampled
from .terminal import counted, fitted, present, screen_width, table

_DEFAULT_OUTPUT = "vocab.json"
_GLANCE = 1 << 20  # bytes: enough to tell which column is which
_MIN_FREQS = (1, 2, 5, 10, 100)


def run(arguments: Namespace) -> int:
    specials = list(Vocab(arguments.specials))
    most = arguments.max_tokens
    if most is not None and most <= len(specials):
        raise ValueError(f"--max-tokens must be more than the {len(specials)} specials, got {most}")
    output = _checked_output(arguments)
    corpus = open_corpus(arguments)
    if arguments.on_error == "skip":
        corpus = corpus.with_options(on_error="skip")
    corpus, sample = sampled(corpus, _GLANCE)
    if not len(rows := sample.rows):
        raise DataError("the corpus has no sound rows. streamtext check lists any bad ones.")
    columns = profiles_of(rows)
    fit = fit_of(corpus, columns, arguments.text)
    if not fit.texts or fit.kind == "ids":
        raise DataError(f"no column holds text; the columns are {listed(rows.column_names)}")
    flat = [name for name in fit.texts if columns[name].type == "string"]
    tokenizer = None if fit.is_tokenized else arguments.tokenizer
    counts = _count(corpus, fit, tokenizer, nested=flat != [*fit.texts])
    vocab = Vocab(counts.ranked(arguments.min_freq, most, specials, True).to_pylist())
    facts = {"output": shown(output), "columns": fit.texts, "tokenizer": tokenizer}
    facts |= _coverage(counts, vocab, specials)
    vocab.save(output, **(arguments.storage_options or {}) if "://" in output else {})
    present(facts, _report, arguments.json)
    return 0


def _checked_output(arguments: Namespace) -> str:
    """Fail before the corpus is read."""
    output = arguments.output or _DEFAULT_OUTPUT
    if "://" in output:
        return output
    if os.path.exists(output):
        if not arguments.output:
            raise ValueError(f"{output} exists. Pass --output {output} to replace it.")
        inputs = filter(os.path.exists, arguments.paths)
        if os.path.isdir(output) or any(os.path.samefile(output, path) for path in inputs):
            raise ValueError(f"--output {output} is a folder or an input. Name a new file.")
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise ValueError(f"--output {output}: there is no such folder")
    return output


def _count(corpus: Corpus, fit: Fit, tokenizer: str | None, nested: bool) -> TokenCounts:
    # Other columns are left unread, unless the user has said how to read them.
    chosen = corpus.options.keys() & {"columns", "types"}
    pipe = (corpus if chosen else corpus.with_options(columns=fit.texts)).pipe
    if nested and tokenizer:
        pipe = pipe.map(lambda row: {name: text_in(row[name]) for name in fit.texts})
    for name in fit.texts if tokenizer else ():
        pipe = pipe.tokenize(name, tokenizer)
    return count_tokens(pipe._recipe, tuple(fit.texts))


def _coverage(counts: TokenCounts, vocab: Vocab, specials: Sequence[str]) -> dict[str, Any]:
    tokens, numbers = counts.to_arrow().columns
    times = numbers.to_numpy()
    known = pc.is_in(tokens, pa.array(vocab.get_itos(), pa.string())).to_numpy(False)
    special = pc.is_in(tokens, pa.array(specials, pa.string())).to_numpy(False)

    def share(kept: Any) -> float:
        return int(times[kept].sum()) / int(times.sum()) if len(times) else 1.0

    return {
        "tokens": int(times.sum()),
        "distinct": len(times),
        "size": len(vocab),
        "coverage": share(known),
        "commonest": vocab.get_itos()[len(specials) :][:10],
        "by_min_freq": [
            {
                "min_freq": least,
                "size": int(np.count_nonzero((times >= least) & ~special)) + len(specials),
                "coverage": share((times >= least) | special),
            }
            for least in _MIN_FREQS
        ],
    }


def _percent(share: float) -> str:
    """Rounded down, so that 100% means every token."""
    return f"{share * 10000 // 1 / 100:.2f}%"


def _report(facts: dict[str, Any]) -> Iterator[str]:
    yield f"Saved {counted(facts['size'], 'token')} to {facts['output']}"
    unit = f"{facts['tokenizer']} tokens" if facts["tokenizer"] else "tokens"
    size = f"{facts['tokens']:,} {unit}, {facts['distinct']:,} distinct"
    overview = [
        ["Columns", ", ".join(facts["columns"])],
        ["Corpus", size],
        ["Coverage", f"{_percent(facts['coverage'])} of the corpus's tokens"],
        ["Commonest", fitted("  ".join(facts["commonest"]), screen_width() - 14)],
    ]
    yield from table(overview)
    rows = [
        [str(each["min_freq"]), f"{each['size']:,}", _percent(each["coverage"])]
        for each in facts["by_min_freq"]
    ]
    yield from ("", "Other choices", *table([["--min-freq", "size", "coverage"], *rows], range(3)))
