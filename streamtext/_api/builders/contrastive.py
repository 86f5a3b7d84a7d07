"""Training an embedder on pairs, where the other texts of a batch serve as negatives."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ..._base.errors import at_least, listed, quoted
from ..._base.names import as_names
from ..._runtime.passes import counting
from ..._stages.call import Call
from ..._stages.windows.shuffle import Spill
from ..._text.subword import Engine
from ..loader import DataLoader
from ..pipe import DataPipe
from ..readers.python import mix
from . import head
from .pairing import Pairing
from .tail import Device, Overlong, Tail, builder

BATCH_SIZE = 32
_SAMPLED = 1000  # rows, which show what the columns hold

Prompts = str | Mapping[str, str]


@builder
def contrastive_pipeline(
    sources: head.Rows | Sequence[head.Rows] | Mapping[str, head.Rows],
    tokenizer: Any,
    *,
    columns: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    negatives: int | Mapping[str, int] | None = None,
    prompts: Prompts | Mapping[str, Prompts] | None = None,
    weights: Sequence[float] | Mapping[str, float] | None = None,
    exhausted: Literal["stop", "drain", "repeat"] | None = None,
    drop_last: bool = False,
    max_length: int | None = None,
    overlong: Overlong = "cut",
    batch_size: int | None = None,
    max_tokens: int | None = None,
    parse_special_tokens: bool | None = None,
    keep: str | Iterable[str] = (),
    shuffle: bool = True,
    spill: Spill = True,
    seed: int = 0,
    device: Device = None,
    **read_options: Any,
) -> DataPipe:
    """`<column>_input_ids` and `<column>_attention_mask` for an anchor, a positive and negatives.

    No two rows of a batch share a text, in any column. A batch has 32 rows by default, and only a
    window's last few are short; `drop_last` leaves those out. `max_tokens` needs `max_length`.
    `tokenizer` may be a `SentenceTransformer`, whose `max_seq_length` is then the `max_length`.

    `columns` names the anchor, the positive and any negatives, unless they have usual names. A list
    of positives gives a row for each. A list of negatives gives the columns `<column>_1` and on,
    from the first `negatives` that repeat no text of their row. `prompts` go before the texts: one
    for all, or a dict by column, or by "query" and "document". They add `<column>_prompt_length`.

    `sources` is one source, or a dict of them, in which case those three options may be dicts by
    source too. Each batch is from one, which its "dataset_name" gives, and at each step that is the
    same on all ranks. For that, every rank reads all the rows. Each pair comes once, unless there
    are `weights`: a source that runs out then starts again, or does as `exhausted` says in `mix`.
    The manual's page on stages has the options that all builders share.

    >>> rows = [{"query": "a", "positive": "b", "negatives": ["c", "d"]}]
    >>> [batch] = st.contrastive_pipeline(st.from_iterable(rows), "data/tokenizer.json")
    >>> [name for name in batch if name.endswith("ids")]
    ['query_input_ids', 'positive_input_ids', 'negatives_1_input_ids', 'negatives_2_input_ids']
    """
    tokenizer, max_length = head.of_sentence_model(tokenizer, max_length)
    tail = Tail.of(locals(), BATCH_SIZE)
    engine = head.subword("contrastive_pipeline", tokenizer, parse_special_tokens)
    if max_tokens is not None and max_length is None:
        raise ValueError("max_tokens needs max_length, as all batches have one number of rows.")
    given = _by_name(sources)
    names = tuple(name for name in given if name is not None)
    if not names and (weights is not None or exhausted is not None):
        raise ValueError('weights and exhausted need several sources, as in {"a": a, "b": b}.')
    keep = as_names(keep) if keep else ()
    options = (_each(given, columns=columns), _each(given, negatives=negatives))
    read = [
        _Source.of(*own, keep, read_options) for own in zip(given.items(), *options, strict=True)
    ]
    if negatives and not any(len(each.pairing.made) > 2 for each in read):
        raise ValueError(
            f"negatives={negatives}, but no column of negatives was found. Name it in columns."
        )
    prompted = _prompts_of(read, prompts or "")

    pipes = []
    for number, (source, own) in enumerate(zip(read, prompted, strict=True)):
        spread = {"columns": source.pairing.read, "prompts": own}
        pipe = source.rows._with(Call("spread_texts", spread, bare=1))
        for name in own:
            pipe = pipe.tokenize(
                name,
                engine,
                max_length=tail.cut_at(max_length),
                parse_special_tokens=parse_special_tokens,
            )
        pipe = tail.dropping(pipe, dict.fromkeys(own, max_length))
        places = {"columns": tuple(own), "width": max(map(len, prompted)), "source": number}
        pipes.append(pipe._with(Call("line_up_texts", places, bare=1)))
    pipe = pipes[0]
    if names:
        exhausted = exhausted or ("drain" if weights is None else "repeat")
        weights = [each.size() for each in read] if weights is None else weights
        pipe = mix(dict(zip(names, pipes, strict=True)), weights, exhausted=exhausted)

    size = tail.packed_rows(max_length or 1)
    batching = {"size": size, "drop_last": drop_last, "lockstep": len(names) > 1}
    pipe = tail.shuffled(pipe)._with(Call("batch_distinct", batching, bare=1))
    lengths = tuple({name: _tokens_in(own[name], engine) for name in own} for own in prompted)
    inputs = Call("contrastive_inputs", {"columns": lengths, "sources": names})
    return tail.delivered(pipe._with(inputs))


class _Source(NamedTuple):
    name: str | None
    rows: DataPipe
    pairing: Pairing

    @classmethod
    def of(
        cls,
        named: tuple[str | None, Any],
        columns: Sequence[str] | None,
        negatives: int | None,
        keep: Sequence[str],
        options: dict[str, Any],
    ) -> "_Source":
        name, source = named
        at_least(0, negatives=negatives)
        where = "contrastive_pipeline" + ("" if name is None else f", source {quoted(name)}")
        sample = _sample(head.whole_rows_of(source, (), options))
        if not sample:
            raise ValueError(
                f"{where}: there are no rows to look at. If they are in an iterator, which can be"
                " read only once, give from_iterable a function that makes it."
            )
        try:
            pairing = Pairing.of(sample, None if columns is None else as_names(columns), negatives)
        except ValueError as error:
            raise type(error)(f"{where}: {error}") from None
        wanted = [*pairing.read, *head.kept(keep, *pairing.read, *pairing.made)]
        return cls(name, head.rows_of(source, wanted, options), pairing)

    def size(self) -> int:
        """Roughly its number of pairs, so that the sources last equally long."""
        prompts = self.pairing.prompts("")
        spread = Call("spread_texts", {"columns": self.pairing.read, "prompts": prompts}, bare=1)
        try:
            pairs = DataLoader(self.rows._with(spread), shard_ranks=False).estimate_batches()
        except TypeError:
            raise ValueError(
                f"contrastive_pipeline: the size of source {quoted(self.name)} is unknown. Pass"
                ' rough numbers of rows as weights, with exhausted="drain" to get each row once.'
            ) from None
        return max(pairs, 1)


def _sample(rows: DataPipe) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for part in counting.first_rows(rows._recipe, _SAMPLED):
        for name, own in part[:_SAMPLED].to_pydict().items():
            values.setdefault(name, []).extend(each for each in own if each is not None)
    return values


def _by_name(sources: Any) -> dict[str | None, Any]:
    """A list of paths is one source, as it is everywhere. Other lists are named by place."""
    if isinstance(sources, list | tuple) and any(map(head.is_at_hand, sources)):
        return {str(place): each for place, each in enumerate(sources)}
    if isinstance(sources, Mapping) and not (sources and all(isinstance(n, str) for n in sources)):
        raise TypeError(f"sources must have one or more strings as names, got {list(sources)}")
    return dict(sources) if isinstance(sources, Mapping) else {None: sources}


def _each(sources: Iterable[str | None], **option: Any) -> list[Any]:
    """An option's value for each source."""
    [(name, value)] = option.items()
    if not isinstance(value, Mapping):
        return [value for _ in sources]
    if unknown := [key for key in value if key not in sources]:
        raise ValueError(f"{name} is a dict by source, but no source is named {listed(unknown)}.")
    return [value.get(each) for each in sources]


def _prompts_of(sources: Sequence[_Source], given: Any) -> list[dict[str, str]]:
    """For each source and column. A source's own entry takes the place of those by column."""
    if isinstance(given, str):
        return [each.pairing.prompts(given) for each in sources]
    names = {each.name for each in sources}
    shared = {key: prompt for key, prompt in given.items() if key not in names}
    _check_prompts(shared, [key for each in sources for key in each.pairing.prompted])
    for each in sources:
        if not isinstance(own := given.get(each.name, ""), str):
            _check_prompts(own, each.pairing.prompted)
    return [each.pairing.prompts(given.get(each.name, shared)) for each in sources]


def _check_prompts(prompts: Mapping[str, Any], known: Sequence[str]) -> None:
    for key, prompt in prompts.items():
        if key not in known:
            choices = listed(dict.fromkeys(known))
            raise ValueError(f"prompts: {quoted(key)} is neither a source nor one of {choices}.")
        if not isinstance(prompt, str):
            raise TypeError(f"the prompt for {quoted(key)} must be a string, got {prompt!r}")


def _tokens_in(prompt: str, engine: Engine) -> int:
    """As sentence-transformers counts them, for pooling that leaves the prompt out."""
    if not prompt:
        return 0
    parts = [part for part, _ in engine.templates[0]]
    ends_with_special = parts[-1] >= 0
    return len(engine.encode_text(prompt)) + len(parts) - 1 - ends_with_special
