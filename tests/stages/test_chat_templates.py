"""Real chat templates: SmolLM2's with its tokenizer, and every one that TRL ships."""

import re
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import transformers

import streamtext as st
from tests.chats import TOOLS, WITH_TOOLS, chat, masked, random_chats, trained
from tests.support import SAMPLES
from tests.text.test_subword import from_hub

from .test_chats import rows_of

trl = pytest.importorskip("trl")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = sorted((Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))
TOKENS = (
    r"<\|[\w-]+\|>|<｜[^｜]+｜>|<\|[a-z_]+>|<[a-z_]+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{3,}\]"
)
TAGS = ["<s>", "</s>", "<assistant>", "</assistant>"]

PLAIN = chat("Alpha", "Bravo", "Charlie", "Delta")
CHATS = {
    "plain": PLAIN,
    "reasoning": [m | {"reasoning_content": "Hm"} if m["role"] != "user" else m for m in PLAIN],
    "tools": WITH_TOOLS,
}

# As docs/chats.md gives them, for TRL 1.20.
COUNTS = {
    "plain": {"handled": 74, "split": 18, "refused": 16},
    "reasoning": {"handled": 31, "split": 20, "refused": 11, "no reasoning": 46},
    "tools": {"handled": 54, "split": 7, "refused": 16, "no tools": 31},
}
# Why our tokens differ from those of TRL's rewritten template, as docs/chats.md explains.
DIFFERENCES = {
    "own marks": r"laguna.*|muse_spark|qwen3_[68]_v2|diffusion_gemma",
    "white space": r"llava_next|qwen3_(5_think|6|8|thinking_2507)",
    "every turn is a last turn": r"gptoss|olmo3_instruct.*|phi3.*|phi4_mini.*|deepseekv4_1.*"
    r"|gemma4_v5|glm(4_7|4moe|5|5_1|5_2)|nemotron.*",
}


@pytest.mark.thorough
def test_smollm2_has_the_labels_of_trl(tmp_path):
    import datasets

    from_hub(SMOL)
    tokenizer, chats = transformers.AutoTokenizer.from_pretrained(SMOL), random_chats(500)
    options = {"report_to": "none", "use_cpu": True, "bf16": False, "assistant_only_loss": True}
    theirs = trl.SFTTrainer(
        transformers.LlamaForCausalLM(
            transformers.LlamaConfig(hidden_size=8, num_attention_heads=1, num_hidden_layers=1)
        ),
        args=trl.SFTConfig(str(tmp_path), **options),
        train_dataset=datasets.Dataset.from_list([{"messages": each} for each in chats]),
        processing_class=tokenizer,
    ).train_dataset
    assert rows_of(chats, SMOL) == list(zip(theirs["input_ids"], theirs["labels"], strict=True))

    marked = (FILES[0].parent / "smollm2_training.jinja").read_text().replace("helpful", "kind")
    changed = tokenizer.chat_template.replace("helpful", "kind")
    expected = [masked(tokenizer, each, chat_template=marked) for each in chats]
    assert rows_of(chats, tokenizer, chat_template=changed) == expected


@cache
def knowing_all():
    """Their models' own tokenizers cannot be had, so this one knows the tokens of them all."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(SAMPLES / "tokenizer.json"), eos_token="<|endoftext|>", bos_token="<s>"
    )
    found = {token for file in FILES for token in re.findall(TOKENS, file.read_text())}
    tokenizer.add_tokens([*sorted(found), *TAGS], special_tokens=True)
    return tokenizer


def outcome(file, kind):
    """How the template fares, once the rows that it gives have been checked."""
    tokenizer, messages, tools = knowing_all(), CHATS[kind], TOOLS if kind == "tools" else None
    tokenizer.chat_template = file.read_text()
    if re.match("idefics|smolvlm|llava", file.name):
        messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*today's date")
            rows = rows_of([messages], tokenizer, tools=tools)
    except (ValueError, st.StageError) as error:
        if "chat_template= with {% generation" in str(error):
            return "refused"
        if 'leaves out "reasoning_content"' in str(error):
            return "no reasoning"
        if kind == "tools" and re.search("leaves out|rejects it", str(error)):
            return "no tools"
        raise
    ids = tokenizer.apply_chat_template(messages, tools=tools, return_dict=True)["input_ids"]
    needs_stop = file.name.startswith("glm") and "_training" not in file.name
    assert rows[-1][0] == ids + needs_stop * [tokenizer.convert_tokens_to_ids("<|user|>")]
    ours = [text for _, labels in rows for text in trained(tokenizer, labels)]
    for message in CHATS[kind]:
        said = sum(text.count(message["content"]) for text in ours)
        assert not message["content"] or said == (message["role"] == "assistant"), file.name
    assert re.search(rf"({TOKENS}|{'|'.join(TAGS)})\s*$", ours[-1]), file.name
    if (marked := file.with_stem(f"{file.stem}_training")).exists():
        theirs = masked(tokenizer, messages, tools=tools, chat_template=marked.read_text())[1]
        explained = any(re.fullmatch(each, file.stem) for each in DIFFERENCES.values())
        assert explained or ours == trained(tokenizer, theirs), file.name
    return "split" if rows[1:] else "handled"


@pytest.mark.thorough
@pytest.mark.parametrize("kind", CHATS)
def test_every_template_of_trl(kind):
    original = Counter(outcome(file, kind) for file in FILES if "_training" not in file.name)
    marked = Counter(outcome(file, kind) for file in FILES if "_training" in file.name)
    assert original == COUNTS[kind]
    assert marked.keys() <= {"handled", "no tools", "no reasoning"}
