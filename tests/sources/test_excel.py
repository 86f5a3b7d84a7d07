import datetime
import json
import sys
import zipfile

import openpyxl
import pytest

import streamtext as st
from streamtext._cli import main
from streamtext._sources.formats import excel
from tests.support import assert_resumes

TABLE = [["label", "text"], [1, 'a "good",\nfilm'], [0, " dull "]]
ROWS = [{"label": "1", "text": 'a "good",\nfilm'}, {"label": "0", "text": " dull "}]


@pytest.fixture
def saved(tmp_path):
    def saved(rows=None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, table in (sheets or {"Sheet1": rows}).items():
            sheet = book.create_sheet(name)
            for row in table:
                sheet.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return saved


def test_cells_are_as_a_person_sees_them(saved):
    cells = {
        "3": 3.0,
        "0.3": 0.1 + 0.2,
        "123456789012": 123456789012,
        "007": "007",
        "TRUE": True,
        "2024-01-31": datetime.date(2024, 1, 31),
        "2024-01-31 09:30:00": datetime.datetime(2024, 1, 31, 9, 30),
        "26:00:00": datetime.timedelta(hours=26),
        "": None,
    }
    path = saved([["id", "cell"], *enumerate(cells.values())])
    assert [row["cell"] for row in st.read_excel(path)] == list(cells)


@pytest.mark.parametrize("margin", [[], [None]])
@pytest.mark.parametrize("above", [[], [[]], [["Reviews,\nspring"]], [["Reviews"], []]])
def test_titles_and_margins(saved, above, margin):
    path = saved([margin + row for row in [*above, *TABLE[:2], [], TABLE[2]]])
    assert list(st.read_excel(path)) == ROWS
    assert list(st.read_excel(path, names=["label", "text"], skip_lines=len(above) + 1)) == ROWS
    assert list(st.read_excel(path, columns="LABEL", types={"LABEL": int})) == [
        {"LABEL": 1},
        {"LABEL": 0},
    ]


def test_a_missing_header_and_a_bad_cell(saved):
    with pytest.raises(st.DataError, match=r"looks like data.*names="):
        list(st.read_excel(saved(TABLE[1:])))
    with pytest.raises(st.DataError, match=r'a\.xlsx, row 4: "many" in column "label"'):
        list(st.read_excel(saved([*TABLE, ["many", "x"]]), types={"label": int}))


def test_choosing_a_sheet(saved):
    assert list(st.read_excel(saved(empty=[], train=TABLE))) == ROWS
    path = saved(notes=[["Read me"]], train=TABLE)
    with pytest.raises(st.DataError, match=r'"notes", "train".*sheet='):
        list(st.read_excel(path))
    with pytest.raises(st.DataError, match='no sheet "test"'):
        list(st.read_excel(path, sheet="test"))
    with pytest.raises(st.DataError, match="no sheet"):
        list(st.read_excel(path, sheet=2))
    assert list(st.read_excel(path, sheet="Train")) == list(st.read_excel(path, sheet=1)) == ROWS


def test_the_limits(saved, monkeypatch):
    path = saved(TABLE)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/large.xml", bytes(2 << 20))
    monkeypatch.setattr(excel, "MAX_UNPACKED_SIZE", 1 << 20)
    with pytest.raises(st.DataError, match=r"unpacks to .* limit .* 1,048,576.*read_csv"):
        list(st.read_excel(path))
    book = openpyxl.load_workbook(saved(TABLE))
    book.active["XFD1048576"] = "stray"
    book.save(path)
    with pytest.raises(st.DataError, match="spans 17,179,869,184 cells"):
        list(st.read_excel(path))
    with open(path, "wb") as file:
        file.truncate(excel.MAX_FILE_SIZE + 1)
    with pytest.raises(st.DataError, match="limit for a workbook is 67,108,864"):
        list(st.read_excel(path))


def test_what_is_no_workbook(saved):
    path = saved(TABLE)
    for data in (path.read_bytes()[:-99], b"label,text\n1,good\n"):
        path.write_bytes(data)
        with pytest.raises(st.DataError, match=r"a\.xlsx cannot be read as a workbook"):
            list(st.read_excel(path))


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ImportError, match=r"streamtext\[excel\]"):
        st.read_excel("a.xlsx")


def test_resuming(saved):
    rows = st.read_excel(saved([TABLE[0], *([n, f"text {n}"] for n in range(300))]))
    assert len(assert_resumes(lambda: st.DataLoader(rows.shuffle()), every=131)) == 300


def test_the_command_prints_a_builder_that_runs(saved, capsys):
    rows = [[n % 2, f"this is review number {n}"] for n in range(40)]
    path = saved(notes=[["Read me"]], train=[TABLE[0], *rows])
    assert main(["check", str(path), "--sheet", "train"]) == 0
    capsys.readouterr()
    assert main(["inspect", str(path), "--sheet", "train", "--json"]) == 0
    names = {}
    exec(json.loads(capsys.readouterr().out)["pipeline"], names)
    assert sum(len(batch["label"]) for batch in names["loader"]) == 40
