import numpy as np
import pyarrow as pa
import pytest

from streamtext._base.json_values import encoded
from streamtext._base.python_values import python_values

TEXTS = ["a", "", "é\U0001f600", "a", "\ufeff\r\n"]


@pytest.mark.parametrize(
    "array",
    [
        *map(pa.array, [TEXTS, [*TEXTS, "a\0b"], [*TEXTS, None], [b"a", b""], [True, False]]),
        *map(pa.array, [[""], ["a" * 62], ["a" * 63], ["a" * 64], ["", "é" * 100]]),
        *map(pa.array, [[1, -(2**63)], [0.1, float("nan")], [[], [None]], [[1], None, []]]),
        *map(pa.array, [[TEXTS, [], ["\0", "a"]], [TEXTS, [None]], [[TEXTS, []], [], [["x"]]]]),
        pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.uint8(), 2)),
        pa.array([0.1, 2], pa.float32()),
        encoded([{"a": [1]}, 2.0, None]),
    ],
)
def test_values_are_those_that_arrow_gives(array):
    many = pa.concat_arrays([array] * 50)
    for part in (array, many, many[1:], array[:0]):
        assert repr(list(python_values(part))) == repr(part.to_pylist())
    for count in (0, 3, 200):
        order = np.random.default_rng(0).integers(len(many) - 1, size=count)
        expected = [many[1:].to_pylist()[row] for row in order]
        assert repr(list(python_values(many[1:], order))) == repr(expected)
