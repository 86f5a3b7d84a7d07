"""The stages that take more than a few lines to add to a recipe. `DataPipe` documents them."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from .._base.errors import at_least, one_of, quoted
from .._base.names import as_names, call
from .._base.randomness import key
from .._sources.files import FileSource
from .._text.subword import Engine, engine_of, is_subword
from .._text.subword.templates import Templates
from .._text.words.tokenizers import WordTokenizer
from .batches.batch import ROW_MASK
from .batches.pad import Pad
from .columns import Column, Columns, Kind
from .recipe import Cache, Phase, Recipe, Split, Written
from .rows import functions as rows
from .rows.outlines import outline
from .rows.subwords import Encode, TypeIds
from .rows.words import Tokenize
from .step import Step
from .windows.batch import Batching, Bucketing
from .windows.pack import Pack

_TOKENIZED = "It is tokenized already."


def shown(names: tuple[str, ...]) -> str | tuple[str, ...]:
    return names[0] if len(names) == 1 else names


def rename(recipe: Recipe, mapping: Mapping[str, str]) -> Recipe:
    label = call("rename", mapping)
    known = recipe.require(label, as_names(mapping))
    new_names = rows.renamed(list(known.known), mapping)
    known = replace(known, known=dict(zip(new_names, known.known.values(), strict=True)))
    recipe = recipe.with_row_step(Step(label, partial(rows.rename, mapping), tuple(mapping)), known)
    if (mix := recipe.mix) and mix.column:  # it is weighed after all the row stages
        return replace(recipe, mix=mix._replace(column=mapping.get(mix.column, mix.column)))
    return recipe


class WordOptions(NamedTuple):
    lower: bool = False
    ngrams: int = 1


class SubwordOptions(NamedTuple):
    pair: str | None = None
    max_length: int | None = None
    add_special_tokens: bool = True
    parse_special_tokens: bool = False


def tokenize(
    recipe: Recipe, column: str, tokenizer: Any, words: WordOptions, subwords: SubwordOptions
) -> Recipe:
    at_least(1, ngrams=words.ngrams)
    if is_subword(tokenizer):
        engine = engine_of(tokenizer, subwords.parse_special_tokens)
        if words != WordOptions():
            raise ValueError("tokenize: lower and ngrams do not apply to a subword tokenizer")
        return _encode(recipe, column, engine, subwords)
    label = call("tokenize", column, tokenizer, **_changed(words))
    for name in _changed(subwords):
        raise ValueError(f"{label}: {name} needs a subword tokenizer")
    known = recipe.require(label, [column], "text", hint=_TOKENIZED)
    foreign, run = callable(tokenizer), Tokenize(column, WordTokenizer(tokenizer, *words))
    step = Step(label, run, (column,), foreign, function=tokenizer if foreign else None)
    kind: Kind = "unknown" if foreign else "tokens"
    return recipe.with_row_step(step, known.updated({column: Column(kind)}))


def _encode(recipe: Recipe, column: str, engine: Engine, options: SubwordOptions) -> Recipe:
    # `call` leaves out what is False, so this one is written as 0.
    given = {name: 0 if value is False else value for name, value in _changed(options).items()}
    label = call("tokenize", column, engine, **given)
    names = as_names([column] if options.pair is None else [column, options.pair])
    known = recipe.require(label, names, "text", hint=_TOKENIZED)
    templates = (
        engine.templates if options.add_special_tokens else engine.templates.without_specials()
    )
    run = Encode(names, engine, templates[len(names) - 1], options.max_length)
    at_least(len(run.template), max_length=options.max_length)
    ends = {"left": run.template[0][0], "right": run.template[-1][0]}
    special_ends = tuple(side for side, part in ends.items() if part >= 0)
    known = known.without(names[1:]).updated({column: Column("ids", engine, special_ends)})
    if options.pair is not None:
        known = known.updated({run.type_column: Column("ids", TypeIds())})
    wrong = {
        "truncation side": options.max_length is not None and engine.truncation_side == "left",
        "type ids": options.pair is not None
        and (engine.mistyped_pairs if options.add_special_tokens else templates != Templates()),
    }
    corrections = tuple(name for name, applies in wrong.items() if applies)
    step = Step(label, run, names, foreign=engine.content is None, corrections=corrections)
    return recipe.with_row_step(step, known)


def _changed(options: WordOptions | SubwordOptions) -> dict[str, Any]:
    defaults = options._field_defaults
    return {name: value for name, value in options._asdict().items() if value != defaults[name]}


def split(recipe: Recipe, fractions: Sequence[float], seed: int) -> list[Recipe]:
    if min(fractions, default=0) <= 0 or not math.isclose(sum(fractions), 1):
        raise ValueError(f"fractions must be positive and add up to 1, got {list(fractions)}")
    if any(branch.source.sharded for branch in recipe.branches):
        raise ValueError(
            "split goes by each record's position, which in an iterable with sharded=True changes"
            " with the ranks and workers. Split the iterable itself, or filter by a column."
        )
    parts = []
    for number, (low, high) in enumerate(pairwise([0, *accumulate(fractions[:-1]), 1])):
        # The depth is in the key so that splitting a part again is independent.
        branches = tuple(
            replace(b, splits=(*b.splits, Split(key(seed, len(b.splits)), low, high)))
            for b in recipe.branches
        )
        label = f"{call('split', list(fractions), seed=seed)}[{number}]"
        parts.append(recipe.then(label, Phase.ROWS, branches=branches))
    return parts


def cache(recipe: Recipe, folder: str, user_key: str | None, max_size: int) -> Recipe:
    at_least(0, max_size=max_size)
    label = call("cache", key=user_key)
    recipe.allow(label, Phase.ROWS)
    if "://" in folder:
        raise ValueError("cache needs a local or mounted folder, not a URL, to memory-map it.")
    folder = os.path.abspath(os.path.expanduser(folder))
    branches = []
    for number, branch in enumerate(recipe.branches):
        if not isinstance(branch.source, FileSource):
            raise ValueError("cache needs files, as it cannot tell when an iterable has changed.")
        if branch.cache:
            raise ValueError("the pipe is cached already. Keep the later cache.")
        for step in branch.steps:
            if step.random:
                raise ValueError(f"cache would freeze {step.label}. Move that after cache.")
            if step.foreign and user_key is None:
                raise ValueError(
                    f"cache cannot tell when the function in {step.label} changes. Pass key=, such"
                    ' as key="v1", and change it whenever the function does.'
                )
        # One key covers all the pipes of a mix, which may differ in their functions alone.
        marks = tuple(key(number, outline(step.function)) for step in branch.steps if step.foreign)
        kept = Cache(folder, user_key, max_size, len(branch.steps), marks)
        branches.append(replace(branch, cache=kept))
    chain = (*recipe.chain, Written(label, Phase.ROWS, decisive=False))
    return replace(recipe, branches=tuple(branches), chain=chain, previous=recipe)


def pack(
    recipe: Recipe,
    column: str,
    length: int,
    mode: str,
    value: int | None,
    companions: str | Iterable[str] | Mapping[str, float],
    max_documents: int | None,
    extras: Mapping[str, bool],
) -> Recipe:
    at_least(1, length=length, max_documents=max_documents)
    one_of(("concat", "best_fit"), mode=mode)
    if not isinstance(companions, Mapping):
        companions = dict.fromkeys(as_names(companions) if companions else (), 0)
    label = call(
        "pack",
        column,
        length,
        mode=mode != "concat" and mode,
        value=value,
        companions=companions or None,
        max_documents=max_documents,
        **extras,
    )
    recipe.allow(label, Phase.PACKING)
    names = as_names([column, *companions])
    known = recipe.columns.require(label, names, "ids")
    added = {name: Column("matrix") for name, wanted in extras.items() if wanted}
    added[f"{column}_lengths"] = Column("vector")
    if extras["cu_seqlens"]:
        added |= dict.fromkeys(["cu_seqlens", "max_seqlen"], Column("vector"))
    for name in added.keys() & names:
        raise ValueError(f"{label}: two columns would be named {quoted(name)}. Rename yours.")
    padding = {column: known[column].pad_value(label, column, value), **companions}
    run = Pack(column, int(length), padding, mode, max_documents, **extras)
    run.warn_of_replacing(known.known)
    kept = tuple(dict.fromkeys([*names, (recipe.mix and recipe.mix.column) or column]))
    check = Step(label, partial(run.check, kept), kept)
    return recipe.then(
        label,
        Phase.PACKING,
        branches=tuple(replace(each, steps=(*each.steps, check)) for each in recipe.branches),
        packing=Step(label, run, names),
        columns=Columns(
            {name: Column("matrix", known[name].codec) for name in names} | added, True
        ),
    )


def batch(recipe: Recipe, step: Step[Batching], known: Columns) -> Recipe:
    if step.run.drop_last and step.run.fill:
        raise ValueError(f"{step.label}: choose drop_last or fill, not both")
    known = known.updated({ROW_MASK: Column("vector")} if step.run.fill else {})
    return recipe.then(step.label, Phase.BATCHING, batching=step, columns=known)


def bucket_by_length(
    recipe: Recipe, names: tuple[str, ...], size: int | None, max_tokens: int | None, **flags: bool
) -> Recipe:
    at_least(1, batch_size=size, max_tokens=max_tokens)
    label = call("bucket_by_length", shown(names), batch_size=size, max_tokens=max_tokens, **flags)
    if size is None and max_tokens is None:
        raise ValueError(f"{label}: give batch_size, max_tokens or both")
    if max_tokens is not None and (flags["drop_last"] or flags["fill"]):
        raise ValueError(f"{label}: drop_last and fill need a batch_size without max_tokens")
    recipe.allow(label, Phase.BATCHING)
    known = recipe.columns.require(label, names, "text", "tokens", "ids")
    run = Bucketing(size, columns=dict.fromkeys(names), max_tokens=max_tokens, **flags)
    return batch(recipe, Step(label, run, names), known)


def pad(
    recipe: Recipe,
    names: tuple[str, ...],
    value: float | None,
    side: str,
    length: int | None,
    multiple_of: int,
    mask: bool,
) -> Recipe:
    at_least(1, length=length, multiple_of=multiple_of)
    one_of(("left", "right"), side=side)
    shape = {"length": length, "multiple_of": multiple_of > 1 and multiple_of}
    label = call(
        "pad", shown(names), value=value, side=side != "right" and side, **shape, mask=mask
    )
    recipe.allow(label, Phase.LAYOUT)
    known = recipe.columns.require(label, names, "ids")
    steps, batching = dict(recipe.layouts), recipe.batching
    for name in names:
        layout = Pad(known[name].pad_value(label, name, value), side, length, multiple_of, mask)
        steps[name] = Step(label, layout, (name,))
        added = {name: Column("matrix", known[name].codec), f"{name}_lengths": Column("vector")}
        known = known.updated(added | ({f"{name}_mask": Column("matrix")} if mask else {}))
        if batching and isinstance(batching.run, Bucketing) and name in batching.run.columns:
            run = replace(batching.run, columns={**batching.run.columns, name: layout})
            batching = replace(batching, run=run)
    return recipe.then(label, Phase.LAYOUT, layouts=steps, batching=batching, columns=known)
