"""Calls as the text that releases 0.1.0 and 0.2.0 stored. Caches' names still come from it."""

import ast
import re
from functools import cache
from typing import Any

from .._stages.call import Call, Named, bare_among, same, spelt

# The options of each call in the order of its text, which leaves out those at these defaults. An
# option that is newer than the text is here with the value that gives what those releases did.
_SIGNATURES = """
read_csv(names=None, columns=None, types=None, delimiter=None, quoting=None, skip_lines=None, \
    encoding=None, sequential=False, encoding_errors="strict", quotechar=None, escapechar=None)
read_excel(sheet=None, names=None, columns=None, types=None, skip_lines=None)
read_jsonl(columns=None, types=None, encoding=None, max_depth=128, encoding_errors="strict")
read_json(field=None, columns=None, types=None, encoding=None, max_depth=128, \
    encoding_errors="strict")
read_parquet(columns=None, partitions=False)
read_arrow(columns=None)
read_documents(columns=None, encoding=None, encoding_errors="strict")
read_text(keep_blank=False, keep_ends=False, by="line", encoding=None, encoding_errors="strict")
read_parallel(paths, columns=None, encoding=None, encoding_errors="strict")
read_conll(names=None, columns=None, encoding=None, encoding_errors="strict")
read_fasttext(label_prefix="__label__", columns=None, encoding=None, encoding_errors="strict")
read_files(decode, columns=None)
from_shards(read)
from_iterable(names=None, sharded=None)
mix(pipes, weights=None, tokens_of=None, exhausted="drain", dither=False)
map(fn, batched=False, random=False, seed=0)
flat_map(fn, random=False, seed=0)
filter(fn, batched=False, random=False, seed=0)
filter_by_length(columns, min_length=0, max_length=None)
select(columns)
rename(mapping)
join_columns(columns, into="text", separator=" ", keep=False)
tidy_labels()
tokenize(column, tokenizer="basic_english", lower=False, ngrams=1, pair=None, max_length=None, \
    add_special_tokens=True, parse_special_tokens=False, align=None, word_index=False, \
    stride=None, truncation="longest_first", offsets=False)
tokenize_chat(column, tokenizer, tools=None, train_on="assistant", max_length=None, \
    overlong="cut", parse_special_tokens=False)
mask_tokens(column, probability=0.15, whole_words=False, seed=0)
to_ids(column, vocab, multi_hot=False)
add_tokens(column, bos=None, eos=None)
truncate(columns, length, side="right")
split(fractions, seed=0, by=None)
shuffle(seed=0)
map_window(fn, random=False, seed=0)
pack(column, length, mode="concat", value=None, companions=(), max_documents=None, \
    position_ids=False, document_ids=False, labels=False, cu_seqlens=False)
batch(size, drop_last=False, fill=False)
bucket_by_length(columns, batch_size=None, max_tokens=None, lengths=None, longest_first=False, \
    drop_last=False, fill=False, balance=False)
batch_by(fn, random=False, seed=0)
pad(columns, value=None, side="right", length=None, multiple_of=1, mask=False)
flatten(column)
model_inputs(column, labels=None)
preference_inputs()
collate(fn, seed=0)
transpose(columns)
"""
_ALWAYS_WRITTEN = {"min_length", "into", "separator"}
_REQUIRED = object()

_STRING = r'"(?:\\.|[^"\\])*"'
_BEFORE_FUNCTION = (
    r"\b(?:map|flat_map|filter|map_window|batch_by|collate|read_files|from_shards)\("
    rf'|\btokenize\({_STRING}, (?!["<])'
)
_FUNCTION = r"(?:\([^()]*\)|[^(])+?(?=, \w+=|\)(?:$|[.,\]]))"  # a `__name__` need not be a word
_NOT_PYTHON = re.compile(
    rf"(?P<string>{_STRING})|(?P<object><[^>]*>)| at depth \d+"
    rf"|(?P<before>{_BEFORE_FUNCTION})(?P<function>{_FUNCTION})"
)


@cache
def _signatures() -> dict[str, dict[str, Any]]:
    lines = _SIGNATURES.strip().splitlines()
    signatures = {}
    for name, required, defaults in (_parts(ast.parse(line, mode="eval").body) for line in lines):
        signatures[name] = dict.fromkeys(map(str, required), _REQUIRED) | defaults
    return signatures


def bound(name: str, arguments: list[Any], options: dict[str, Any]) -> Call:
    """A call as those releases took it."""
    signature = _signatures()[name]
    given = dict(zip(signature, arguments, strict=False)) | options
    every = {option: given.get(option, default) for option, default in signature.items()}
    every |= given
    for option in ("columns", "align", "by" if name == "split" else ""):
        if isinstance(every.get(option), str):
            every[option] = (every[option],)
    defaults = frozenset(each for each in signature if same(every[each], signature[each]))
    required = [option for option in signature if signature[option] is _REQUIRED]
    return Call(name, every, defaults, bare_among(every, required))


def parsed(text: str) -> Call:
    [call] = _chain(ast.parse(_NOT_PYTHON.sub(_as_python, text), mode="eval").body)
    return call


def _as_python(found: re.Match[str]) -> str:
    """The name of an object becomes a literal of bytes."""
    if name := found["object"] or found["function"]:
        return f"{found['before'] or ''}{name.encode()!r}"
    return found["string"] or ""


def _chain(node: Any) -> list[Call]:
    """Of `a(...).b(...)[0]`."""
    if isinstance(node, ast.Subscript):
        *earlier, split = _chain(node.value)
        return [*earlier, split.changed(part=_value(node.slice))]
    earlier = _chain(node.func.value) if isinstance(node.func, ast.Attribute) else []
    name, arguments, options = _parts(node)
    if name == "tokenize_chat":
        *columns, tokenizer = arguments
        arguments = [columns[0] if len(columns) == 1 else tuple(columns), tokenizer]
        if re.fullmatch(r"<[0-9a-f]{16}>", options.get("tools", "")):
            options["tools"] = Named(options["tools"])
    for flag in options.keys() & {"quoting", "add_special_tokens"}:
        options[flag] = bool(options[flag])
    return [*earlier, bound(name, arguments, options)]


def _parts(node: Any) -> tuple[str, list[Any], dict[str, Any]]:
    name = node.func.attr if isinstance(node.func, ast.Attribute) else node.func.id
    if name == "mix" and isinstance(node.args[0], ast.List):
        arguments: list[Any] = [tuple(tuple(_chain(each)) for each in node.args[0].elts)]
    else:
        arguments = list(map(_value, node.args))
    return name, arguments, {each.arg: _value(each.value) for each in node.keywords}


def _value(node: Any) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return tuple(map(_value, node.elts))
    if isinstance(node, ast.Dict):
        return dict(zip(map(_value, node.keys), map(_value, node.values), strict=True))
    text = ast.unparse(node)
    if text in ("nan", "inf", "-inf"):
        return float(text)
    value = Named(text) if isinstance(node, ast.Name) else ast.literal_eval(node)
    return Named(value.decode()) if isinstance(value, bytes) else value


def text_of(call: Call) -> str:
    """Of a reader or a row stage. An option that the text never had is left out while it is off."""
    signature = _signatures().get(call.name, {})
    options = {name: call.stored[name] for name in signature if name in call.stored} | call.stored
    words = []
    for place, (name, value) in enumerate(options.items()):
        always = name in _ALWAYS_WRITTEN or (call.name, name) == ("split", "seed")
        unset = same(value, signature[name]) if name in signature else not value
        if place < call.bare:
            words.append(_spelt(call, name))
        elif name != "part" and (always or not (unset or value is None)):
            words += (
                [f"{name}={_spelt(call, name)}"] if value is not False or _is_flag(name) else []
            )
    part = f"[{call.stored['part']}]" if call.name == "split" else ""
    return f"{call.name}({', '.join(words)}){part}"


def _is_flag(option: str) -> bool:
    """These were written as 0 or 1."""
    return option in ("quoting", "add_special_tokens")


def _spelt(call: Call, option: str) -> str:
    value = call.stored[option]
    if _is_flag(option):
        return str(int(value))
    if option == "tools":
        return spelt(str(value))
    if option == "column" and isinstance(value, tuple):
        return ", ".join(map(spelt, value))
    names_columns = option in ("columns", "by") and not call.source and call.name != "join_columns"
    return spelt(value[0] if names_columns and len(value) == 1 else value)
