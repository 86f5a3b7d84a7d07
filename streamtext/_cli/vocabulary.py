"""`streamtext vocab`."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._api.vocab import Vocab
from .._base.errors import DataError, listed, quoted
from .._base.redaction import shown
from .._runtime.passes.counting import count_tokens
from .._text.words.counting import TokenCounts
from .columns import profiles_of, tokenizer_for
from .corpus import GLANCE, Corpus, open_corpus, sampled
from .tasks import Task, task_of
from .terminal import counted, fitted, note, present, screen_width, table

_DEFAULT_OUTPUT = "vocab.json"
_MIN_FREQS = (1, 2, 5, 10, 100)


def run(arguments: Namespace) -> int:
    specials, most = list(Vocab(arguments.specials)), arguments.max_tokens
    if most is not None and most <= len(specials):
        raise ValueError(f"--max-tokens must be more than the {len(specials)} specials, got {most}")
    output = _checked_output(arguments)
    corpus = open_corpus(arguments)
    if arguments.on_error == "skip":
        corpus = corpus.with_options(on_error="skip")
    corpus, sample = sampled(corpus, GLANCE)
    task, rows = _task(corpus, sample.rows, arguments.text)
    # The saved file does not name its tokenizer, so the default must not depend on the text.
    tokenizer = None if task.tokenized else arguments.tokenizer or "basic_english"
    counts = _count(corpus, task, tokenizer)
    for name in task.texts if tokenizer and not arguments.tokenizer else ():
        better, finding = tokenizer_for(rows[name])
        if better != tokenizer:
            note(f"warning: {quoted(name)} {finding}. Try --tokenizer {better}.")
    vocab = Vocab(counts.ranked(arguments.min_freq, most, specials, True).to_pylist())
    facts = {"output": shown(output), "columns": task.texts, "tokenizer": tokenizer}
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


def _task(corpus: Corpus, rows: pa.Table, asked: Sequence[str] | None) -> tuple[Task, pa.Table]:
    if not len(rows):
        raise DataError("the corpus has no sound rows. streamtext check lists any bad ones.")
    task, flat = task_of(rows, profiles_of(rows), asked, corpus.format == "parallel")
    if not task.texts:
        raise DataError(f"no column holds text; the columns are {listed(rows.column_names)}")
    return task, flat


def _count(corpus: Corpus, task: Task, tokenizer: str | None) -> TokenCounts:
    # Other columns are left unread, unless the user has said how to read them.
    chosen = corpus.options.keys() & {"columns", "types"}
    columns = task.unnesting.reads if task.unnesting else task.texts
    pipe = (corpus if chosen else corpus.with_options(columns=columns)).pipe
    pipe = pipe.flat_map(task.unnesting.function()) if task.unnesting else pipe
    for name in task.texts if tokenizer else ():
        pipe = pipe.tokenize(name, tokenizer)
    return count_tokens(pipe._recipe, tuple(task.texts))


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
