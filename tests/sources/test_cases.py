"""Small files of the kinds that people have trouble with. `index.json` gives the right result.

An entry's `or_error` holds words of a refusal that is right too.
"""

import json

import pytest

import streamtext as st
from tests.support import ROOT

FOLDER = ROOT / "tests" / "fixtures" / "cases"
CASES = json.loads((FOLDER / "index.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_rows_are_right_or_the_cause_is_named(case):
    rows = None
    told = ""
    try:
        rows = list(getattr(st, case["reader"])(FOLDER / case["path"], **case["options"]))
    except st.DataError as error:
        told = str(error)
    if not ("or_error" in case and all(word in told for word in case["or_error"])):
        assert json.dumps(rows, sort_keys=True) == json.dumps(case["rows"], sort_keys=True), told
