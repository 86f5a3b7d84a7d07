"""Results that an earlier release got wrong, and that its states and caches may hold."""

from .._stages.call import Call
from .._text.subword import Engine
from .._text.subword.templates import Templates

# What a stage now does, and the fault that it had in its place.
_BY_TRAIT = {
    "keeps ends": "special token cut off",
    "one end token": "second end token",
    "own mask token": "mask token",
}


def corrections(call: Call) -> list[str]:
    """The names of those that this call gave."""
    options = call.options
    engine = options.get("tokenizer")
    if call.name == "tokenize_chat":
        return ["forms of chats"]
    if call.name != "tokenize" or not isinstance(engine, Engine):
        return [fault for trait, fault in _BY_TRAIT.items() if trait in call.traits]
    if options["add_special_tokens"]:
        mistyped = engine.mistyped_pairs
    else:
        mistyped = engine.templates.without_specials() != Templates()
    wrong = {
        "truncation side": options["max_length"] is not None and engine.truncation_side == "left",
        "type ids": options["pair"] is not None and mistyped,
        "pre-tokenizer": engine.misread,
        "side or language": engine.mistaken_for is not None,
    }
    return [name for name, applies in wrong.items() if applies]
