"""The stages that act on rows."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from typing_extensions import Self

from ..._base.names import as_names
from ..._stages.call import Call
from ..._stages.rows.chats import Form, tools_for
from ..._text.chat.tokenizer import ChatTokenizer
from ..._text.subword import engine_of, is_subword
from ..labels import names_to_look_up
from ..vocab import Vocab
from .base import BasePipe, Names, Side


class RowMethods(BasePipe):
    def map(
        self, fn: Callable[..., Any], batched: bool = False, *, random: bool = False, seed: int = 0
    ) -> Self:
        """Replace each row with `fn(row)`, or after batching, each batch with `fn(batch)`.

        With `batched`, `fn` takes many rows as a pyarrow RecordBatch and returns one, a Table or a
        dict of columns. With `random`, it also takes a NumPy generator, new in each epoch.

        >>> list(st.from_iterable(["ab"]).map(lambda row: {**row, "n": len(row["text"])}))
        [{'text': 'ab', 'n': 2}]
        """
        return self._then(self.map, locals(), on_rows=False)

    def flat_map(self, fn: Callable[..., Any], *, random: bool = False, seed: int = 0) -> Self:
        """Replace each row with the rows that `fn(row)` returns or yields. See `map` for `random`.

        >>> words = lambda row: [{"word": word} for word in row["text"].split()]
        >>> list(st.from_iterable(["a b", ""]).flat_map(words))
        [{'word': 'a'}, {'word': 'b'}]
        """
        return self._then(self.flat_map, locals())

    def filter(
        self, fn: Callable[..., Any], batched: bool = False, *, random: bool = False, seed: int = 0
    ) -> Self:
        """Keep the rows for which `fn(row)` is true. The options are those of `map`.

        >>> list(st.from_iterable(["a", ""]).filter(lambda row: row["text"]))
        [{'text': 'a'}]
        """
        return self._then(self.filter, locals())

    def filter_by_length(
        self, columns: Names, min_length: int = 0, max_length: int | None = None
    ) -> Self:
        """Keep the rows whose columns all have a length in this range, in tokens or characters.

        >>> list(st.from_iterable(["a", "abc"]).filter_by_length("text", max_length=2))
        [{'text': 'a'}]
        """
        columns = as_names(columns)
        return self._then(self.filter_by_length, locals())

    def select(self, columns: Names, *more: str) -> Self:
        """Keep these columns of each row or batch, in this order.

        >>> list(st.from_iterable([{"a": 1, "b": 2}]).select("b"))
        [{'b': 2}]
        """
        return self._then(self.select, {"columns": as_names([*as_names(columns), *more])})

    def rename(self, mapping: Mapping[str, str] | None = None, /, **names: str) -> Self:
        """Rename columns of each row or batch, from old name to new.

        >>> list(st.from_iterable([{"a": 1}]).rename({"a": "b"}))
        [{'b': 1}]
        """
        return self._with(Call("rename", {"mapping": {**(mapping or {}), **names}}, bare=1))

    def join_columns(
        self, columns: Names, into: str = "text", *, separator: str = " ", keep: bool = False
    ) -> Self:
        """Join text columns into one. They are dropped, unless `keep` is set.

        >>> list(st.from_iterable([{"a": "x", "b": "y"}]).join_columns(["a", "b"], into="text"))
        [{'text': 'x y'}]
        """
        columns = as_names(columns)
        return self._then(self.join_columns, locals())

    def tokenize(
        self,
        column: str,
        tokenizer: Any = "basic_english",
        *,
        lower: bool = False,
        ngrams: int = 1,
        pair: str | None = None,
        max_length: int | None = None,
        add_special_tokens: bool = True,
        parse_special_tokens: bool | None = None,
        engine: Literal["auto", "reference"] = "auto",
        align: Names | None = None,
        word_index: bool = False,
        stride: int | None = None,
        truncation: Literal["longest_first", "only_first", "only_second"] = "longest_first",
        offsets: bool = False,
        window_index: bool = False,
    ) -> Self:
        """Split text into tokens with "basic_english", "whitespace", "characters" or a function.

        `lower` lower-cases the text first. `ngrams=n` appends the 2-grams up to the n-grams.

        A subword tokenizer gives ids: a name on the model hub, a tokenizer.json, a library's
        object or a `SubwordTokenizer`. The other options are for these. `pair` names a second text
        to follow the first, and adds `<column>_type_ids`. `max_length` counts the special tokens.
        A stray special token in a text stays text, and a text that plainly means its special tokens
        is an error. `parse_special_tokens=True` gives them their ids, and False keeps all as text.
        `engine="reference"` gives all text to the tokenizer's own library: the same ids, slower.

        The column may hold lists of words. Each `align` column has a number for each word, which
        goes to the word's first token; other tokens get -100. `word_index` adds
        `<column>_word_index`, which holds each word's place in its row in the same way.

        `truncation` says which text of a pair to cut. With `stride`, nothing is cut: a long row
        becomes several, which overlap by that many tokens. `window_index` adds `<column>_window`,
        which numbers each row's windows from 0. `offsets` adds `<column>_starts` and
        `<column>_ends`, in characters, and for a pair `<column>_sequence_ids`: 0 in the first
        text, 1 in the second and -100 on special tokens.

        >>> list(st.from_iterable(["A b"]).tokenize("text", "whitespace", lower=True, ngrams=2))
        [{'text': ['a', 'b', 'a b']}]
        """
        if is_subword(tokenizer):
            tokenizer = engine_of(tokenizer, parse_special_tokens)
        align = as_names(align) if align else None
        return self._then(self.tokenize, locals())

    def tokenize_chat(
        self,
        column: str,
        tokenizer: Any,
        tools: str | Sequence[Any] | None = None,
        train_on: Literal["assistant", "last", "all"] = "assistant",
        max_length: int | None = None,
        *,
        overlong: Literal["cut", "drop"] = "cut",
        chat_template: str | None = None,
        template_options: Mapping[str, Any] | None = None,
        parse_special_tokens: bool = False,
    ) -> Self:
        """Turn lists of messages into the ids that `apply_chat_template` gives.

        `<column>_labels` has the id where a token is trained on, and -100 elsewhere. `train_on`
        takes every turn of the assistant, its last, or all the text. `tokenizer` is one of
        transformers, or its name or folder. `tools` names a column, or lists tools for every chat.
        `chat_template` replaces the tokenizer's, and `template_options` are passed to it.
        "system", "tools" and "chat_template_kwargs" are used if the row has them.
        A message that spells a special token keeps it as text, unless `parse_special_tokens`.

        >>> chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
        >>> template = "{% for each in messages %}{{ each.content }}<|endoftext|>{% endfor %}"
        >>> rows = st.from_iterable([{"chat": chat}])
        >>> list(rows.tokenize_chat("chat", "data/tokenizer.json", chat_template=template))
        [{'chat': [64, 511, 65, 511], 'chat_labels': [-100, -100, 65, 511]}]
        """
        tokenizer = ChatTokenizer.of(
            tokenizer, chat_template, template_options, parse_special_tokens
        )
        tokenizer.check(train_on)
        return self._tokenize_chat(Form.column(column), locals())

    def _tokenize_chat(self, form: Form, given: Mapping[str, Any]) -> Self:
        """`given` holds a `ChatTokenizer`, and the options of `tokenize_chat`."""
        columns = form.needs or form.into
        options = {
            name: given[name] for name in given.keys() - {"chat_template", "template_options"}
        }
        options["column"] = columns[0] if len(columns) == 1 else columns
        options["tools"] = tools_for(given["tools"])
        chats = given["tokenizer"]
        chats.tell_date()
        call = Call.of(self.tokenize_chat, options, form=form, date=chats.date)
        unchosen = set() if chats.chose_date else {"date"}
        return self._with(replace(call, defaults=call.defaults | unchosen))

    def mask_tokens(
        self, column: str, probability: float = 0.15, whole_words: bool = False, *, seed: int = 0
    ) -> Self:
        """Choose tokens, or `whole_words`, for a masked language model to guess, anew each epoch.

        Of those chosen, 80% become the mask token, 10% a random token, and 10% stay. Special
        tokens are spared. `<column>_labels` has the chosen tokens' ids, and -100 elsewhere.

        >>> from tokenizers import Tokenizer
        >>> subword = Tokenizer.from_file("data/tokenizer.json")
        >>> _ = subword.add_special_tokens(["<mask>"])
        >>> list(st.from_iterable(["a"]).tokenize("text", subword).mask_tokens("text", 1.0))
        [{'text': [512], 'text_labels': [64]}]
        """
        probability = float(probability)
        return self._then(self.mask_tokens, locals())

    def to_ids(self, column: str, vocab: Vocab, *, multi_hot: bool = False) -> Self:
        """Look up each token. A column of labels, strings or whole numbers, gets one id a row.

        With `multi_hot`, a row's list of labels becomes a float32 vector as long as the vocabulary,
        with 1 for each of them. It batches as one tensor, with no `pad`.

        >>> list(st.from_iterable(["b a"]).tokenize("text").to_ids("text", st.Vocab(["a", "b"])))
        [{'text': [1, 0]}]
        >>> rows = st.from_iterable([{"tags": ["c", "a"]}])
        >>> list(rows.to_ids("tags", st.Vocab(["a", "b", "c"]), multi_hot=True))
        [{'tags': [1.0, 0.0, 1.0]}]
        """
        if not isinstance(vocab, Vocab):
            raise TypeError(
                f"to_ids takes a Vocab, got a {type(vocab).__name__}. Use st.Vocab(tokens)."
            )
        names = names_to_look_up(self._recipe, column, vocab._frozen())
        more = {"names": names} if names else {}
        return self._then(self.to_ids, locals() | {"vocab": vocab._frozen()}, **more)

    def add_tokens(
        self, column: str, bos: str | int | None = None, eos: str | int | None = None
    ) -> Self:
        """Put `bos` before each row's tokens and `eos` after them. Each is a token or an id.

        A subword tokenizer's row that ends with the special token `eos` gets no second one.

        >>> list(st.from_iterable(["a"]).tokenize("text").add_tokens("text", "<s>", "</s>"))
        [{'text': ['<s>', 'a', '</s>']}]
        """
        return self._then(self.add_tokens, locals())

    def truncate(self, columns: Names, length: int, *, side: Side = "right") -> Self:
        """Cut rows down to `length` tokens, dropping those on `side`.

        The special tokens that `tokenize` or `add_tokens` put at the ends stay. Type ids, aligned
        labels and the like are cut with their ids.

        >>> list(st.from_iterable(["a b c"]).tokenize("text").truncate("text", 2))
        [{'text': ['a', 'b']}]
        """
        columns = as_names(columns)
        return self._then(self.truncate, locals())

    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        *,
        by: Names | None = None,
        by_place: bool = False,
    ) -> tuple[Self, ...]:
        """Divide the records among disjoint pipes, the same way in every epoch.

        With `by`, a row's part follows from its value in that column at this point of the chain:
        equal values stay together, and no change to other rows or files moves one. With `by_place`,
        it follows from the record's file name and position, so the files must never change.

        >>> train, valid = st.from_iterable(["row"] * 1000).split([0.9, 0.1], by_place=True)
        >>> len(list(train)) + len(list(valid))
        1000
        >>> [len(list(part)) for part in st.from_iterable(["row"] * 9).split([0.9, 0.1], by="text")]
        [9, 0]
        """
        if (by is not None) == bool(by_place):
            raise ValueError(
                'split needs either by= a column, such as by="text" or an id, or by_place=True. The'
                " first keeps a row in its part for ever. The second goes by where a row lies, so"
                " trained rows reach validation if they are repeated, or if the files change."
            )
        by = None if by is None else as_names(by)
        given = {"fractions": list(fractions), "seed": seed, "by": by}
        return tuple(self._then(self.split, given, part=n) for n in range(len(fractions) or 1))

    def cache(
        self, dir: str | os.PathLike[str], *, key: str | None = None, max_size: int = 64 << 30
    ) -> Self:
        """Keep each block as it stands here on disk, so that later epochs start from here.

        Functions upstream need a `key`, which you change when they do. Once the folder holds
        `max_size` bytes, no more is added.

        >>> words = st.read_csv("data/topics.csv").tokenize("text").cache("cache")
        >>> list(words) == list(words)
        True
        """
        dir = os.fspath(dir)
        if "://" not in dir:
            dir = os.path.abspath(os.path.expanduser(dir))
        return self._then(self.cache, locals())
