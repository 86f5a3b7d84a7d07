"""The command line."""

import argparse
import codecs
import json
import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import __version__
from .._base.redaction import shown_unreached
from .terminal import note

_TYPES = {kind.__name__: kind for kind in (int, float, bool, str, list, dict)}

# Each is read by read_<name>, and has this title in a report.
FORMATS = {
    "csv": "CSV",
    "excel": "Excel",
    "jsonl": "JSON Lines",
    "json": "JSON",
    "parquet": "Parquet",
    "arrow": "Arrow",
    "text": "plain text",
    "documents": "documents",
    "conll": "CoNLL",
    "fasttext": "fastText",
    "tokens": "token ids",
    "mds": "Mosaic's MDS",
}

# The readers' options that have a flag of the same name.
READ_OPTIONS = (
    "names",
    "columns",
    "types",
    "delimiter",
    "quoting",
    "quotechar",
    "escapechar",
    "skip_lines",
    "encoding",
    "encoding_errors",
    "field",
    "sheet",
    "by",
    "dtype",
    "eos",
    "length",
    "partitions",
    "sequential",
    "max_record_size",
    "storage_options",
)
_KEYWORD = re.compile(
    r'"(?:[^"\\]|\\.)*"'  # quoted data, which is matched so as to be left alone
    rf'|\b({"|".join(READ_OPTIONS)}|on_error|format)=("(?:[^"\\]|\\.)*"|\'"\'|\w*)'
)


def in_flags(message: object) -> str:
    """Respell the keyword arguments that a message recommends as this command's flags."""

    def flag(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        name, value = match[1].replace("_", "-"), match[2]
        if value.startswith(('"', "'")):
            value = re.sub(r'\\([\\"])', r"\1", value[1:-1])
            value = '"\'"' if value == "'" else shlex.quote(value)
        if value in ("True", "False"):
            return f"--{name}" if value == "True" else f"--no-{name}"
        return f"--{name} {value}" if value else f"--{name}"

    return _KEYWORD.sub(flag, " ".join(str(message).splitlines()))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # It may repeat any argument, such as a URL or the JSON after a misspelt flag.
        message = re.sub(r'(?s)\{\s*".*', "{...}", message)
        message = re.sub(r"\w+://\S+", lambda url: shown_unreached(url[0]), message)
        note(f"error: {message}. See {self.prog} --help.")
        self.exit(2)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="streamtext", description="Look at a text corpus before training on it.")
    parser.add_argument("--version", action="version", version=f"streamtext {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_own in [
        ("inspect", "sample a corpus, describe it and print a pipeline for it", _add_inspect),
        ("vocab", "build and save a vocabulary, and report its coverage", _add_vocab),
        ("check", "read everything and list the bad records by file and line", _add_check),
    ]:
        command = commands.add_parser(
            name,
            prog=f"streamtext {name}",
            usage="%(prog)s PATH [PATH ...] [options]",
            help=summary,
            description=f"{summary.capitalize()}.",
        )
        command.add_argument("paths", nargs="+", metavar="PATH", help="a file, folder, glob or URL")
        add_own(command.add_argument)
        command.add_argument("--json", action="store_true", help="print JSON, for scripts")
        command.add_argument("--traceback", action="store_true", help="show an error's traceback")
        _add_reading(command.add_argument_group("reading").add_argument)
    summary = "compile every kernel, so that no job has to"
    command = commands.add_parser("compile", help=summary, description=f"{summary.capitalize()}.")
    command.add_argument("--traceback", action="store_true", help="show an error's traceback")
    return parser.parse_args(argv)


Add = Callable[..., Any]


def _add_text(add: Add) -> None:
    add("--text", type=_names, metavar="A,B", help="the text columns (default: guessed)")
    add(
        "--tokenizer",
        choices=["basic_english", "whitespace", "characters"],
        default="basic_english",
        metavar="NAME",
        help="basic_english (the default), whitespace or characters",
    )


def _add_inspect(add: Add) -> None:
    _add_text(add)
    add("--batch-size", type=_number(1), metavar="N", help="rows in a batch (64)")
    add("--rows", type=_number(0), default=3, metavar="N", help="first rows to show (3)")
    add("--plot", metavar="FILE", help="draw lengths and padding in a .png, .svg or .pdf file")


def _add_vocab(add: Add) -> None:
    _add_text(add)
    add("-o", "--output", metavar="FILE", help="a path or URL to save to (vocab.json)")
    add("--min-freq", type=_number(1), default=1, metavar="N", help="leave out rarer tokens")
    add("--max-tokens", type=_number(1), metavar="N", help="the largest size, with the specials")
    add(
        "--specials",
        type=_names,
        default=["<unk>", "<pad>"],
        metavar="A,B",
        help="the first tokens (<unk>,<pad>)",
    )
    add("--on-error", choices=["raise", "skip"], default="raise", help="for bad records (raise)")


def _add_check(add: Add) -> None:
    add("--limit", type=_number(0), default=100, metavar="N", help="bad records to list (100)")


def _add_reading(add: Add) -> None:
    add("--format", choices=FORMATS, metavar="NAME", help=f"{', '.join(FORMATS)} (default: found)")
    add("--parallel", action="store_true", help="the paths are aligned texts, each [NAME=]PATH")
    add(
        "--names", type=_names, metavar="A,B", help="the columns of CoNLL, or of CSV with no header"
    )
    add("--columns", type=_names, metavar="A,B", help="read only these columns")
    add("--types", type=_types, metavar="A=int,B=float", help="types for CSV or JSONL columns")
    add("--delimiter", type=_delimiter, metavar="C", help="between CSV fields; \\t is a tab")
    add("--quoting", action=argparse.BooleanOptionalAction, help="whether quotes enclose fields")
    add("--quotechar", metavar="C", help="what encloses a CSV field (default: a double quote)")
    add("--escapechar", metavar="C", help="makes the next character of a CSV field plain text")
    add("--skip-lines", type=_number(0), metavar="N", help="lines above a CSV table")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252 (default: UTF-8)")
    add("--encoding-errors", metavar="NAME", help="such as replace, for bytes that do not decode")
    add("--field", metavar="KEY", help="the key of a JSON file's array")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--by", choices=["line", "paragraph"], help="what makes a row of plain text (line)")
    add("--dtype", metavar="NAME", help="such as uint16, for token files that state no type")
    add("--eos", type=_number(0), metavar="ID", help="what ends a document in token files")
    add("--length", type=_number(1), metavar="N", help="ids in a row of token files")
    add("--partitions", action="store_true", default=None, help="make lang=de folders columns")
    add("--sequential", action="store_true", default=None, help="read CSV only from its start")
    add("--max-record-size", type=_number(1), metavar="N", help="the longest record, in bytes")
    add("--storage-options", type=_object, metavar="JSON", help="options for remote storage")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _number(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, got {text!r}")
        return int(text)

    return number


def _types(text: str) -> dict[str, type]:
    pairs = [each.rpartition("=") for each in _names(text)]
    if not all(name and kind in _TYPES for name, _, kind in pairs):
        raise argparse.ArgumentTypeError(f"expected NAME=TYPE, with one of {', '.join(_TYPES)}")
    return {name: _TYPES[kind] for name, _, kind in pairs}


def _delimiter(text: str) -> str:
    return "\t" if text in ("\\t", "tab") else text


def _encoding(text: str) -> str:
    try:
        codecs.lookup(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no encoding named {text!r}") from None
    return text


def _object(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError('expected a JSON object, as in {"anon": true}') from None
