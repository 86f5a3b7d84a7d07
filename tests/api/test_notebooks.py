import io
from contextlib import redirect_stderr
from xml.etree import ElementTree

import streamtext as st
from tests.runtime.test_progress import eager_bars


def test_a_bar_is_drawn_on_a_notebook_s_stream():
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    with redirect_stderr(stream), eager_bars():
        st.read_csv("data/topics.csv").count("label")
    assert "counting: 100%" in stream.getvalue()


def test_a_preview_is_a_table_in_which_data_stays_text():
    name = "<b>"
    pipe = st.from_iterable([{name: "<script>&</pre>"}]).tokenize(name, "whitespace").shuffle()
    table = ElementTree.fromstring(pipe.preview()._repr_html_())
    assert {each.tag for each in table.iter()} == {"table", "tr", "td", "pre"}
    assert [[cell.text for cell in row.iter("pre")] for row in table] == [
        ["from_iterable()", '<b>  "<script>&</pre>"'],
        ['.tokenize("<b>", "whitespace")', '<b>  ["<script>&</pre>"]'],
        [".shuffle(seed=0)", None],
    ]
