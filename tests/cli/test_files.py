"""A file as people really save it gives the clean file's model, or a message with the cause."""

import gzip
from pathlib import Path

import pandas as pd
import pytest

import gpuboost as xgb

TRAIN = "train data.csv --target price --rounds 4"


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def spelled(frame, column, spell):
    return frame.assign(**{column: frame[column].map(spell, na_action="ignore")})


VARIANTS = {
    "semicolons and decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "tabs": lambda f: csv(f, sep="\t"),
    "byte-order mark and CRLF": lambda f: "\ufeff" + csv(f, lineterminator="\r\n"),
    "blank rows": lambda f: "\n" + csv(f).replace("\n", "\n\n  \n", 3) + ",,,,,\n\n",
    "a repeated header": lambda f: csv(f[:50]) + csv(f[50:]),
    "joined files with byte-order marks": lambda f: f"\ufeff{csv(f[:50])}\ufeff{csv(f[50:])}",
    "rows end in a separator": lambda f: csv(f).replace("\n", ",\n").replace(",\n", "\n", 1),
    "the header ends in a separator": lambda f: csv(f).replace("\n", ",\n", 1),
    "R's write.table": lambda f: f.set_axis(f.index + 1).to_csv(sep="\t", index_label=False),
    "decomposed accents": lambda f: csv(f).replace("ü", "u\u0308", 9),
    "two-digit years": lambda f: csv(f, date_format="%d.%m.%y"),
    "titles": lambda f: "Homes, price\n\nBy city;;;;;\n" + csv(f, sep=";", decimal=","),
    "row numbers": lambda f: f.to_csv(),
    "upper-case header": lambda f: csv(f.rename(columns=str.upper)),
    "words for missing": lambda f: csv(f, na_rep="N/A"),
    "day first": lambda f: csv(f, date_format="%d/%m/%Y"),
    "month first, with a time": lambda f: csv(f, date_format="%m/%d/%y %I:%M %p"),
    "month's name": lambda f: csv(f, date_format="%B %d, %Y"),
    "no separators": lambda f: csv(f, date_format="%d%b%Y"),
    "East Asian dates": lambda f: csv(f, date_format="%Y年%m月%d日"),
    "compact ISO dates": lambda f: csv(f, date_format="%Y%m%dT%H%M%S"),
    "quotes after a space": lambda f: csv(f, sep="|", quoting=1).replace("|", "| "),
    "weekday": lambda f: csv(f, date_format="%a, %d %b %Y %H:%M:%S GMT"),
    "named zone": lambda f: csv(f, date_format="%Y-%m-%d %H:%M:%S UTC"),
    "time zone": lambda f: csv(f, date_format="%Y-%m-%dT02:00:00+02:00"),
    "currency and thousands": lambda f: csv(spelled(f, "area", "${:,.2f}".format)),
    "percent": lambda f: csv(spelled(f, "change", "{:.1%}".format)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_files_model_and_predictions(command, homes, variant):
    Path("clean.csv").write_text(csv(homes), "utf-8")
    Path("data.csv").write_bytes(VARIANTS[variant](homes).encode())
    assert command("train clean.csv --target price --rounds 4 -o clean.json").status == 0
    assert command(TRAIN).status == 0
    clean = command("predict clean.json clean.csv").table()
    assert clean.equals(command("predict model.json clean.csv").table())
    assert clean.equals(command("predict clean.json data.csv").table())


def test_parquet_compressed_and_streamed_files_give_one_model(command, homes, monkeypatch):
    homes.to_parquet("data.parquet")
    Path("data.csv.gz").write_bytes(gzip.compress(csv(homes).encode()))
    Path("data.csv").write_bytes(csv(homes).encode("utf-16"))
    dumps = []
    for source in ("data.parquet", "data.csv.gz", "data.csv --encoding utf-16"):
        assert command(f"train {source} --target price --rounds 4").status == 0
        dumps.append(xgb.Booster(model_file="model.json").get_dump(with_stats=True))
        if source == "data.csv.gz":
            monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 1000)
            monkeypatch.setattr("gpuboost.cli.dataset.KEPT_BYTES", 0)
    assert dumps[0] == dumps[1] == dumps[2]
    assert "--encoding" in command(TRAIN).error()


def with_cell(frame, column, row, text):
    frame = frame.astype({column: object})
    frame.loc[row, column] = text
    return csv(frame)


FLAWS = {
    "'area' has 'about 5' in row 101": lambda f: with_cell(f, "area", 100, "about 5"),
    "'sold' has '2024-02-31' in row 4": lambda f: with_cell(f, "sold", 3, "2024-02-31"),
    "'price' has 'ask' in row 1": lambda f: with_cell(f, "price", 0, "ask"),
    "'area' has": lambda f: csv(spelled(f, "area", "{} m²".format)),
    "'sold' has '": lambda f: csv(f, date_format="%b-%y"),
    "start with a year": lambda f: csv(f, date_format="%y/%m/%d"),
    "--date-order dmy": lambda f: csv(f[f.sold.dt.day <= 12], date_format="%d/%m/%Y"),
    "--decimal point": lambda f: "a,price\n" + '"1,234",5\n"2,500",7\n' * 5,
    "--skip-unlabelled": lambda f: with_cell(f, "price", 5, None),
    "total of all others": lambda f: csv(f) + f"Total,,,,,{f.price.sum():.2f}\n",
    "Row #122: Expected 6 columns, got 2": lambda f: csv(f) + "Oslo,2024",
    "2 columns named 'area'": lambda f: csv(f.rename(columns={"change": "area"})),
    "Did you mean 'prices'": lambda f: csv(f.rename(columns={"price": "prices"})),
    "no rows": lambda f: csv(f[:0]),
    "no rows below its header": lambda f: csv(f[:0]).rstrip(),
    "is empty": lambda f: "\n",
    "a workbook": lambda f: "PK\x03\x04",
}


@pytest.mark.parametrize("message", FLAWS)
def test_a_flaw_is_named_and_the_old_model_is_kept(command, homes, message):
    Path("data.csv").write_text(FLAWS[message](homes), "utf-8")
    Path("model.json").write_text("old")
    assert message in command(TRAIN).error()
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "model.json"]
    assert Path("model.json").read_text() == "old"


def test_a_bad_cell_in_a_late_batch_is_found(command, homes, monkeypatch):
    monkeypatch.setattr("gpuboost.cli.files.BATCH_BYTES", 500)
    Path("data.csv").write_text(with_cell(homes, "area", 119, "unknown"), "utf-8")
    assert "'unknown' in row 120" in command(TRAIN).error()
    assert "3 numeric" in command(TRAIN + " --missing unknown").out
    assert "2 categorical" in command(TRAIN + " --categorical area").out


def test_a_column_is_read_at_prediction_as_it_was_in_training(command):
    rows = [("007", "13/01/2024", 10), ("7", "01/02/2024", 20), ("A", "01/03/2024", 30)]
    rows += [("B", "01/03/2024", 40), ("C", "01/03/2024", 50)]
    frame = pd.DataFrame(rows * 60, columns=["code", "day", "price"])
    frame.to_csv("data.csv", index=False)
    assert command("train data.csv --target price --task regression --rounds 9").status == 0
    whole = command("predict model.json data.csv").table()
    assert whole.prediction[:5].is_monotonic_increasing and whole.prediction.nunique() == 5
    Path("few.csv").write_text("day,code\n01/02/2024,7\n")
    assert command("predict model.json few.csv").table().prediction[0] == whole.prediction[1]
    Path("few.csv").write_text("day,code\n01/03/2024,b\n01/03/2024,Z\n")
    outcome = command("predict model.json few.csv")
    assert outcome.table().prediction[0] == whole.prediction[3]
    assert "1 of the 2 rows have a category of 'code'" in outcome.err
    Path("few.csv").write_text("day,code\nsoon,7\n")
    outcome = command("predict model.json few.csv")
    assert "where a date is needed" in outcome.error() and outcome.out == ""
