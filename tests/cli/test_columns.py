"""Which type each column gets, and the values that it is read as."""

from datetime import datetime, timedelta

import pandas as pd
import pytest

from gpuboost.cli.columns import read_columns, survey
from gpuboost.cli.files import TableFile
from gpuboost.cli.options import ReadOptions
from gpuboost.data.text import spellings


@pytest.fixture
def read(tmp_path):
    def call(table, trained=None):
        """The first column's description, and its values."""
        text = table if isinstance(table, str) else pd.DataFrame({"c": table}).to_csv(index=False)
        (tmp_path / "data.csv").write_text(text, "utf-8")
        file = TableFile(tmp_path / "data.csv", ["c"], ReadOptions())
        batches = list(file.batches(file.names))
        columns = survey(file, batches, dict.fromkeys(file.names), trained).columns
        return columns["c"], [x for b in batches for x in read_columns(columns, b)["c"].to_pylist()]

    return call


@pytest.mark.parametrize(
    "values",
    [
        ["<=50K", ">50K"],
        ["18-24", "25-34", "65+"],
        [*"0123456789", "10+"],
        ["2", "4", "more"],
        ["36 months", "60 months"],
        ["$0-$100", "$100-$500"],
        ["2018-19", "2019-20"],
        ["Q1 2020", "Q2 2020"],
        [*map(str, range(1000, 1090)), "A/5 21171", "C536"],
        ["K", *map(str, range(1, 13))],
        [f"{1000 + n} A{chr(65 + n % 26)}" for n in range(50)],
        [f"{100 + n} {10 + n}" for n in range(50)],
        [f"#{1000 + n}" for n in range(50)],
        [f"{1970 + n // 4} Q{1 + n % 4}" for n in range(50)],
        [*map(str, range(50)), "c168"],
        [f"UAL {n}" for n in range(50)],
        [*(f"{200 + n}.1" for n in range(50)), "V57.1"],
        [f"10.0.{n}.1" for n in range(50)],
        [f"555-{n:04}" for n in range(50)],
        [str(2**60 + n) for n in range(4)],
    ],
)
def test_bands_and_codes_are_categories(read, values):
    assert read(values * 9)[1] == values * 9


@pytest.mark.parametrize(
    "values",
    [
        [*"12345" * 9, "four"],
        ["1.5", "2.5", "3.5", "about 5"],
        [*(f"{n}.5" for n in range(50)), *["<0.5"] * 50],
        [f"{n}.5kg" for n in range(50)],
        [f"{n} miles" for n in range(50)],
        [f"{n % 3}h {n}m" for n in range(50)],
        [f"kr {n},50" for n in range(50)],
        *([*map(str, range(99)), slip, slip] for slip in ["50K", "10-15", "About 5"]),
        [*map(str, range(99)), "1O5"],
        ["13/01/2024", "01/13/2024"],
        ["1.5", "2,5"],
    ],
)
def test_measurements_with_a_slip_do_not_become_categories(read, values):
    with pytest.raises(ValueError, match="seems to hold numbers or dates"):
        read(values)


def test_numbers_below_many_rows_of_text_are_noticed(read, monkeypatch):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 300)
    with pytest.raises(ValueError, match="seems to hold numbers"):
        read(["pending"] * 100 + [n + 0.5 for n in range(100)])


@pytest.mark.parametrize("text", ["c\tx\n12.500\t1\n987\t1\n", "c;x\n12,500;1\n987;1\n"])
def test_thousands_beside_whole_numbers_are_not_taken_for_decimals(read, text):
    with pytest.raises(ValueError, match="--decimal"):
        read(text)


def test_na_is_a_code_where_empty_cells_are_the_missing_ones(read):
    assert read("c,x\nNA,1\nEU,1\n,1\n")[1] == ["NA", "EU", None]
    assert read("c,x\nNA,1\nEU,1\n")[1] == [None, "EU"]


@pytest.mark.parametrize(
    ("text", "trained", "value"),
    [
        ("c;x\n1,234;1\n", {"decimal": "point", "separator": ","}, 1.234),
        ("c;x\n1,234;1\n", {"decimal": "point"}, 1.234),
        ("c;x\n1,234;1\n", {"decimal": "point", "separator": ";"}, 1234),
        ("c,x\n1.234,1\n", {"decimal": "comma", "separator": ";"}, 1.234),
        ('c,x\n"1,234",1\n', {"decimal": "point", "separator": ","}, 1234),
        ("c;x\n1.234;1\n", {"decimal": "point", "separator": ","}, "--decimal"),
        ("c\n1,234\n", {"decimal": "point", "separator": ","}, "--decimal"),
        ("c;x\n01.02.2024;1\n", {"date_order": "mdy", "separator": ","}, "--date-order"),
    ],
)
def test_trainings_spelling_holds_only_for_a_file_of_its_sort(read, text, trained, value):
    if isinstance(value, str):
        with pytest.raises(ValueError, match=value):
            read(text, trained)
    else:
        assert read(text, trained)[1] == [value]


@pytest.mark.parametrize(
    "years", [range(1940, 2000), range(1955, 2011), range(2020, 2051), range(2001, 2026)]
)
def test_two_digit_years_stay_together(read, years):
    values = read([f"25/12/{year % 100:02}" for year in years])[1]
    assert values == [datetime(year, 12, 25) for year in years]


@pytest.mark.parametrize(
    "text",
    [
        "31st January 2024 14:05",
        "Jan. 31, 2024 2:05 pm",
        "2024/1/31 15:05:00+0100",
        "31JAN24 14:05",
    ],
)
def test_dates_in_words_and_digits(text):
    assert spellings.date(text, day_first=False) == datetime(2024, 1, 31, 14, 5)


def test_a_column_of_numbers_is_not_tried_as_dates(read, monkeypatch):
    tried = []
    monkeypatch.setattr(spellings, "_as_iso", lambda text, *_: tried.append(text) or "")
    assert read([n + 0.5 for n in range(100)])[0].spelling == "point"
    assert not tried


@pytest.mark.parametrize(
    "cells", [{50: '"big'}, {99: '"big'}, {5: '"a', 9: '"b'}, {5: '"', 19: '"'}]
)
def test_a_stray_quote_is_named_with_its_line(read, cells):
    text = "x,c\n" + "".join(f"{row},{cells.get(row, 'small')}\n" for row in range(100))
    with pytest.raises(ValueError, match=f"Line {min(cells) + 2} .* opens a quote"):
        read(text)


def test_a_quoted_cell_may_span_lines(read):
    assert read('x,c\n1,"Hello,\n\nthanks, Bo"\n2,12" pipe\n')[1] == [
        "Hello,\n\nthanks, Bo",
        '12" pipe',
    ]


ROWS = "c,x,z\n" + "".join(f"{'ab'[n % 2]},{n},{n % 3 - 1.5}\n" for n in range(10))


@pytest.mark.parametrize(
    "footer",
    [
        "Total,45,-6",
        "Grand Total,22.5,-3",
        ",45,",
        "All,45,-6",
        "Grand total,,",
        "Average,4.5,-0.6",
        "Sum,45,-6\nn,10,10",
    ],
)
def test_a_row_of_totals_is_refused(read, footer):
    with pytest.raises(ValueError, match=r"Row 11 .* total"):
        read(ROWS + footer + "\n,,\n")


@pytest.mark.parametrize("last", ["Total,3,0.5", "a,45,0.5", "a,,", "Average,7,0.5"])
def test_a_last_row_with_one_sign_of_a_total_is_a_row(read, last):
    assert len(read(ROWS + last)[1]) == 11


def test_totals_are_found_on_top_and_without_a_label(read, monkeypatch):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 300)
    body = "".join(f"a,{n},1\n" for n in range(200))
    with pytest.raises(ValueError, match=r"Row 1 .* total"):
        read("c,x,z\nTotal,19900,200\n" + body)
    with pytest.raises(ValueError, match=r"Row 201 .* total"):
        read("c,x,z\n" + body + "a,19900,1\n")


@pytest.mark.parametrize("values", [[0, 1, *[0] * 200, 1], [0, 1, 1, 1, *[0] * 200, 3]])
def test_a_rare_flag_in_the_last_row_is_not_a_total(read, values):
    assert read(values)[1] == values


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        ([" $1,200.00 ", " $-   ", " $(5.00)", "US$7.50"], [1200, 0, -5, 7.5]),
        (["01/1960", "02/1960", "1960年3月"], [datetime(1960, month, 1) for month in (1, 2, 3)]),
        (["1960 Jan", "1960-02", "Mar 1960"], [datetime(1960, month, 1) for month in (1, 2, 3)]),
        (
            ["12:30 AM", "1:15 PM", "2 days 01:00:00", "0:00:04.5"],
            [timedelta(hours=hours) for hours in (0.5, 13.25, 49, 4.5 / 3600)],
        ),
    ],
)
def test_money_and_times_as_other_programs_write_them(read, texts, values):
    assert read(texts)[1] == values


@pytest.mark.parametrize("placeholder", ["1900-01-01", "9999-12-31"])
def test_a_placeholder_date_does_not_move_the_century(read, placeholder):
    assert read(["2024-05-01", placeholder])[0].first_year == 1974


@pytest.mark.parametrize("label", ["{0} Total", "Subtotal", "Total for {0}"])
def test_subtotals_without_a_grand_total_are_refused(read, monkeypatch, label):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 60)

    def groups(total):
        rows = "".join(f"{{0}},{n}\n" for n in range(10)) + f"{label},{total}\n"
        return "c,x\n" + "".join(map(rows.format, ["East", "West", "North"]))

    with pytest.raises(ValueError, match=r"Rows 11 and 22 .* subtotals"):
        read(groups(45))
    assert len(read(groups(7))[1]) == 33
