"""Small files of the kinds that people have trouble with. `index.json` gives the right result.

An entry's `or_error` holds words of a refusal that is right too, and `warning_suffices` says that
a warning with those words will do.
"""

import json
import warnings

import pytest

import streamtext as st
from tests.support import ROOT

FOLDER = ROOT / "tests" / "fixtures" / "cases"
CASES = json.loads((FOLDER / "index.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_rows_are_right_or_the_cause_is_named(case):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", st.DataWarning)
        try:
            rows = list(getattr(st, case["reader"])(FOLDER / case["path"], **case["options"]))
        except st.DataError as error:
            rows, told = None, str(error)
        else:
            told = " ".join(str(each.message) for each in caught if case.get("warning_suffices"))
    if not ("or_error" in case and all(word in told for word in case["or_error"])):
        assert json.dumps(rows, sort_keys=True) == json.dumps(case["rows"], sort_keys=True), told
