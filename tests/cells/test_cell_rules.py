"""The rule for one cell, one column and one sheet."""

from pathlib import Path

import numpy as np
import pytest

from emma.cells.sheets import Sheet
from emma.cells.values import Cell, Names, Notation, check_name, class_order, parse_list, parse_number, unify
from emma.errors import CaptureError


def numbers(column, delimiter):
    texts = column.split("|")
    notation = Notation(texts, delimiter)
    return [parse_number(notation.settled(text, "x", "here"), "x", "here") for text in texts]


@pytest.mark.parametrize(
    ("column", "delimiter", "expected"),
    [
        ("1.145|530", ",", [1.145, 530]),
        ("1,145|2,024,000", ",", [1145, 2024000]),
        ("1,145|2,024.5", ";", [1145, 2024.5]),
        ("1.145|2.024.000", ",", [1145, 2024000]),
        ("-1.145|2.024,5", ";", [-1145, 2024.5]),
        ("1,145|0,125", ",", [1.145, 0.125]),
        ("1,145|530", ";", [1.145, 530]),
        ("1.145|530.0", ";", [1.145, 530]),
        ("1.145|2.024", "\t", [1.145, 2.024]),
        ("1 145|2'024.5|3\u202f000\u202f000,25|\u22124\xa0000", ";", [1145, 2024.5, 3000000.25, -4000]),
        ("1,145E+03|1234,567|.5|7.", ",", [1145, 1234.567, 0.5, 7]),
    ],
)
def test_a_column_settles_its_marks(column, delimiter, expected):
    assert numbers(column, delimiter) == expected


@pytest.mark.parametrize(
    ("column", "delimiter"),
    [
        ("1,145|530", ","),
        ("+1,145", ","),
        ("\u22121,145", "\t"),
        ("1,145|2.5", ";"),
        ("1.145|2,5", ","),
        ("1.145|530", ";"),
        ("1.145|530", "\t"),
        ("1,145|2,5|3,000,000", ";"),
    ],
)
def test_a_number_with_two_readings_is_refused(column, delimiter):
    with pytest.raises(CaptureError, match=r"here: x '.*145' is ambiguous\. Write .?1145 or .?1\.1450"):
        numbers(column, delimiter)


@pytest.mark.parametrize(
    "text", ["1 45", "1,14,500", "1.145.0", "1,145,5", "1_000", "inf", "1e999", "5 m", "5%"]
)
def test_other_text_is_no_number(text):
    with pytest.raises(CaptureError, match="must be a plain number"):
        parse_number(text, "x", "here")


def test_another_column_casts_doubt_on_what_the_separator_suggests():
    Path("a.csv").write_text("x;snr;note\n1,145;2.5;1,5\n530;3;rain\n")
    with pytest.raises(ValueError, match="ambiguous"):
        Sheet(Path("a.csv"), ["x"], 99).notation(["1,145", "530"]).settle("1,145")
    Path("a.csv").write_text("x;snr;note\n1,145;2,5;1.5\n530;3;rain\n")
    assert Sheet(Path("a.csv"), ["x"], 99).notation(["1,145", "530"]).settle("1,145") == "1.145"


@pytest.mark.parametrize(
    ("column", "expected", "warns"),
    [
        ("QPSK|qpsk|qpsk|am", "qpsk|qpsk|qpsk|am", True),
        ("big hall|big  hall|big\xa0hall\u200b", "big hall|big hall|big hall", True),
        ("tx1|tx1|tx\uff11", "tx1|tx1|tx1", True),
        ("1.0|2.000000000000000000e+00|-0.0|1 000", "1|2|0|1000", False),
        ("1.1|1.10|007|7|1e5|1,2", "1.1|1.10|007|7|1e5|1,2", False),
        ("1,145|lab|1.0", "1,145|lab|1.0", False),
        ("TRUE|False|true", "true|false|true", False),
    ],
)
def test_spellings_of_one_name(column, expected, warns, caplog):
    texts = column.split("|")
    assert unify([Cell(text, "here", Notation(texts)) for text in texts], "x") == expected.split("|")
    assert ("are taken as one" in caplog.text) == warns


@pytest.mark.parametrize("text", ["NA", "null", "NULL", "-", "?", "\\N", "<undefined>", "#N/A", "NaN"])
def test_a_mark_of_a_missing_value_is_no_name(text):
    with pytest.raises(CaptureError, match="marks a missing value"):
        check_name(text, "x", "here")


def test_a_name_is_found_only_where_one_fits():
    assert [Names(["aB3x"]).find(text) for text in ("AB3X", "Ab3X")] == ["aB3x", None]
    assert [Names(["1", "1000"]).find(text) for text in ("1.0", "1 000", "1,000")] == ["1", "1000", None]
    assert [Names(["1.1", "1.10"]).find(text) for text in ("1.10", "1.1000")] == ["1.10", None]
    assert Names(["1"]).find("1e" + "9" * 30) is None


def test_only_classes_that_are_all_integers_are_in_numeric_order():
    assert class_order(["10", "-2", "9", "-10", "09"]) == ["-10", "-2", "09", "9", "10"]
    assert class_order(["10", "9", "x"]) == ["10", "9", "x"]


@pytest.mark.parametrize(
    "spell", [repr, tuple, np.array, lambda x: repr(np.array(x)), lambda x: list(np.array(x))]
)
def test_lists_as_python_and_numpy_print_them(spell):
    for items in (["yes", "2", "it's low, or [not]", "a b"] * 9, [7, 16, 8], ["one"]):
        assert [str(item) for item in parse_list(str(spell(items)))] == [str(item) for item in items]


@pytest.mark.parametrize("text", [str(np.arange(2000)), "['a''b']", "['a", "[[1] [2]]", "[" * 9999, "yes"])
def test_a_cut_or_nested_list_is_none(text):
    assert parse_list(text) is None


def test_a_row_past_the_limit_is_refused():
    Path("a.csv").write_text("x\n1\n" + "," * (1 << 21))
    with pytest.raises(CaptureError, match=r"a\.csv:3: .* past the limit"):
        list(Sheet(Path("a.csv"), ["x"], 1 << 22).rows())
