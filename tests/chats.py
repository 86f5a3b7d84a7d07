"""Tokenizers, templates and chats for the tests of chats."""

import json
import random
from functools import cache
from itertools import groupby

import transformers

from tests.support import SAMPLES

START, END = "<|im_start|>", "<|im_end|>"
_TOOLS = "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
_BODY = "{{ m.content }}{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}<|im_end|>\n"
_PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def chat_ml(body):
    return (
        f"{_TOOLS}{{% for m in messages %}}{START}{{{{ m.role }}}}\n{body}{{% endfor %}}{_PROMPT}"
    )


PLAIN = chat_ml(_BODY)
MARKED = chat_ml(
    "{% if m.role == 'assistant' %}{% generation %}"
    + _BODY
    + "{% endgeneration %}{% else %}"
    + _BODY
    + "{% endif %}"
)

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Today's weather",
            "parameters": {
                "type": "object",
                "properties": {"city": {"type": "string", "description": "Where"}},
                "required": ["city"],
            },
        },
    }
]


def call(**arguments):
    function = {"name": "weather", "arguments": arguments}
    return [{"id": "abcdefghi", "type": "function", "function": function}]


WITH_TOOLS = [
    {"role": "user", "content": "Is it warm in Paris?"},
    {"role": "assistant", "content": "", "tool_calls": call(city="Paris", days=2)},
    {"role": "tool", "name": "weather", "tool_call_id": "abcdefghi", "content": "22 degrees"},
    {"role": "assistant", "content": "Yes, quite."},
]


@cache
def small():
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(SAMPLES / "tokenizer.json"), eos_token="<|endoftext|>"
    )
    tokenizer.add_tokens([START, END], special_tokens=True)
    tokenizer.chat_template = PLAIN
    return tokenizer


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def random_chats(count, seed=0):
    """Their messages may start and end with white space, so that tokens straddle the edges."""
    rng = random.Random(seed)
    words = ["the", " team", " won", " ", "\n", "\n\n", "é", "世界", "🙂", ".", " 12", "<", "|>"]

    def text():
        return "".join(rng.choices(words, k=rng.randint(0, 12)))

    system = [{"role": "system", "content": "Be brief."}]
    return [
        system[: rng.randint(0, 1)] + chat(*(text() for _ in range(rng.randint(2, 7))))
        for _ in range(count)
    ]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def trained(tokenizer, labels):
    """The text of each stretch that is trained on."""
    stretches = groupby(labels, lambda label: label != -100)
    return [tokenizer.decode(list(ids)) for counts, ids in stretches if counts]


def masked(tokenizer, messages, **options):
    """The ids and labels, by transformers from a template's marks."""
    made = tokenizer.apply_chat_template(
        messages, return_dict=True, return_assistant_tokens_mask=True, **options
    )
    ids, marks = made["input_ids"], made["assistant_masks"]
    return ids, [each if mark else -100 for each, mark in zip(ids, marks, strict=True)]
