"""Upgrading states of version 1, from release 0.1.0 or 0.2.0, and of version 2, from 0.2.0."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._recipe.matching import agree, builder_of, choices_of
from .._stages.call import Call, Named, Phase, chains_of
from .._stages.rows.chats import MARGIN
from .corrections import corrections
from .spelling import bound, parsed
from .tables import has_better_rows, with_remedies

_COUNTS = ("epoch", "step", "dealt", "taken", "repeats")
_DIGEST = 3  # the place of a window's digest among a lane's numbers
_DIGEST_BITS = 40  # version 2 marked a window that had held JSON above these

# What cannot give JSON, of which 0.1.0 digested another form.
_READS_NO_JSON = {"read_csv", "read_text", "read_parallel"}

_OWN_FUNCTIONS = ("only_label", "float_labels")  # builders gave them to `map`
_MODEL_INPUTS = (Named("model_inputs"), Named("masked_inputs"), Named("flash_inputs"))


def fields_of(state: Mapping[str, Any]) -> dict[str, Any]:
    number, of, *noted = state["part"]
    notes = {**state, "sources": {}, **(json.loads(noted[0]) if noted else {})}
    lanes = [_with_digest(lane, 2**_DIGEST_BITS) for lane in state["lanes"]]
    begun = any(lane != _with_digest(lane, 1) for lane in lanes)
    first_release = begun and "ends" not in notes
    sources = []
    sizes = []
    for place, source in enumerate(state["sources"]):
        source = {**source, **notes["sources"].get(str(place), {})}
        sizes.append(
            {
                "block": source.pop("block_size"),
                "window": source.pop("window_size"),
                "bundle": source.pop("bundle_size", 1),
                "small": bool(source.pop("small", False)),
                "number": source.pop("number", None),
                "limits_rows": not first_release,
            }
        )
        sources.append(source)
    return {
        "calls": tuple(map(parsed, state["recipe"])),
        "tokenizers": state.get("tokenizers", {}),
        "sources": sources,
        "names": notes.get("names", []),
        "part": [number, of],
        **{name: state[name] for name in _COUNTS},
        "sizes": sizes,
        "lanes": lanes,
        "ends": notes.get("ends") or [""] * len(lanes),
        "corrections": notes.get("corrections", []),
        "first_release": first_release,
    }


def upgraded(fields: dict[str, Any], calls: Sequence[Call]) -> dict[str, Any]:
    """What `fields_of` gave, made to fit today's calls for the same program."""
    every = [call for own in chains_of(calls) for call in own]
    corrected = {name for call in every for name in corrections(call)} - {
        *fields.pop("corrections")
    }
    saved, *stages = fields["calls"]
    reader = with_remedies(saved, calls[0])
    fields["calls"] = (reader, *stages)
    if reader is not saved or any(map(has_better_rows, every)):
        corrected.add("table")
    fields["calls"] = tuple(_with_right_tokenizer(call, every) for call in fields["calls"])
    numbered = fields["calls"]
    fields["calls"] = _renumbered(numbered, [call for call in calls if call.decisive])
    corrected |= {"labels"} if fields["calls"] != numbered else set()
    if (fields.pop("first_release") and any(map(_may_give_json, every))) or corrected:
        # The windows keep their place, but hold better rows than those that were digested.
        fields["lanes"] = [_with_digest(lane, 1) for lane in fields["lanes"]]
    if builder := builder_of(calls):
        if builder.name in ("chat_pipeline", "preference_pipeline"):
            fields["calls"] = tuple(_of_chats(fields["calls"], calls))
        fields["calls"] = _as_built(fields["calls"], [c for c in calls if c.decisive], builder)
    return fields


def _of_chats(saved: Sequence[Call], calls: Sequence[Call]) -> Iterator[Call]:
    """Those builders put the fields that they declare in the reader's call, and had no margin."""
    own = calls[0].stored.get("types") or {}
    for call in saved:
        if call.name in ("read_json", "read_jsonl") and calls[0].builder:
            types = (call.options["types"] or {}).items()
            given = {name: kind for name, kind in types if name in own or str(kind) != "object"}
            yield call.changed(types=given or None)
        elif call.name == "select" and "chosen_labels" in call.options["columns"]:
            yield call.changed(columns=(*call.options["columns"], MARGIN))
        else:
            yield call


def _with_right_tokenizer(saved: Call, calls: Sequence[Call]) -> Call:
    """Those releases passed over a tokenizer's target side, and the languages in its folder."""
    for call in calls:
        if call.name == saved.name == "tokenize":
            earlier = getattr(call.options["tokenizer"], "mistaken_for", None)
            same_column = call.options["column"] == saved.options["column"]
            if same_column and saved.options["tokenizer"] == Named(f"<{earlier}>"):
                return saved.changed(tokenizer=call.stored["tokenizer"])
    return saved


def _renumbered(saved: Sequence[Call], calls: Sequence[Call]) -> tuple[Call, ...]:
    """With today's ids for labels, wherever those come from the data and not from the user."""
    todays = {}
    for call in calls:
        if call.name == "label_vectors":  # they were taken for lists of the classes 0 and 1
            todays["label"] = call
        elif call.name == "to_ids" and call.options["vocab"].of_classes:
            todays[call.options["column"]] = call
    result = []
    for call in saved:
        own = todays.get(call.options["column"]) if call.name == "to_ids" else None
        if own is None or agree([call], [replace(own, builder=None)]):
            result.append(call)
        elif own.name == "to_ids":
            names = {"names": own.stored["names"]} if "names" in own.stored else {}
            result.append(call.changed(vocab=own.stored["vocab"], **names))
        else:
            result.append(replace(own, options=own.stored, builder=None))
    return tuple(result)


def _with_digest(lane: str, modulus: int) -> str:
    head, slash, cursors = lane.partition("/")
    numbers = head.split()
    numbers[_DIGEST] = str(int(numbers[_DIGEST]) % modulus)
    return " ".join(numbers) + slash + cursors


def _may_give_json(call: Call) -> bool:
    return call.name not in _READS_NO_JSON if call.source else "fn" in call.options


def _as_built(saved: Sequence[Call], calls: Sequence[Call], builder: Call) -> tuple[Call, ...]:
    """Those states do not say what a builder made. This does, if it made them of these options."""
    built = [place for place, call in enumerate(calls) if call.builder]
    start = built[0]
    end = max(start, len(saved) - len(calls[built[-1] + 1 :]))  # the user's calls lie outside
    renamed = (new for call in saved[start:end] for new in _renamed(call, calls))
    saved = [*saved[:start], *renamed, *saved[end:]]
    then = list(_as_released(calls, builder))
    if not agree(saved, then):
        return tuple(saved)
    chosen = Call(builder.name, choices_of(builder))
    pairs = zip(saved, then, strict=True)
    return tuple(replace(call, builder=own.builder and chosen) for call, own in pairs)


def _renamed(call: Call, calls: Sequence[Call]) -> list[Call]:
    function = call.options["fn"] if call.name == "map" else None
    if str(function) in _OWN_FUNCTIONS:
        return [Call(str(function))]
    if call.name == "pack":  # these two served `attention=`, which a state no longer holds
        return [call.changed(document_ids=False, cu_seqlens=False)]
    if function in _MODEL_INPUTS:
        own = (each for each in calls if each.builder and each.phase == Phase.BATCHES)
        return [replace(each, options=each.stored, builder=None) for each in own]
    return [call]


def _as_released(calls: Sequence[Call], builder: Call) -> Iterator[Call]:
    """Today's calls, with the choices that 0.2.0 made for the same options."""
    options = builder.options
    padded = next((c.options["columns"] for c in calls if c.builder and c.name == "pad"), None)
    labelled = options.get("label") or options.get("trg")
    sorts = padded and labelled and options["keep_order"] is None
    drops = builder.name == "translation_pipeline" and "overlong" in builder.defaults
    limit = options["max_length"] if drops else None
    for call in calls:
        if not call.builder:
            yield call
            continue
        if limit and (call.name == "shuffle" or call.phase == Phase.BATCHING):
            yield replace(bound("filter_by_length", [padded, 0, limit], {}), builder=builder)
            limit = None
        if call.phase == Phase.BATCHING and (sorts or (padded and "balance" in call.options)):
            size = call.options.get("size", call.options.get("batch_size"))
            sizes = [padded, size, call.options.get("max_tokens")]
            yield replace(bound("bucket_by_length", sizes, {}), builder=builder)
        elif call.name == "pack" and call.options["mode"] == "next_fit":
            yield call.changed(mode="best_fit")
        elif call.name == "tokenize" and _is_uncut_target(call, builder):
            yield call.changed(max_length=None)
        elif not (drops and call.name == "truncate") and not _ends_again(call, calls, builder):
            yield call


def _ends_again(call: Call, calls: Sequence[Call], builder: Call) -> bool:
    """Whether it adds the end token that the tokenizer adds, which that builder left out."""
    if (builder.name, call.name) != ("language_model_pipeline", "add_tokens"):
        return False
    engine = next(c.options["tokenizer"] for c in calls if c.builder and c.name == "tokenize")
    return engine.templates.single[-1][0] == call.options["eos"]


def _is_uncut_target(call: Call, builder: Call) -> bool:
    unset = builder.name == "seq2seq_pipeline" and "max_target_length" in builder.defaults
    return unset and call.options["column"] == builder.options["trg"]
