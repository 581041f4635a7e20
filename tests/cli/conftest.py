import io
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from gpuboost.cli.app import run


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def table(self, **options):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), **options)

    def error(self):
        """The single line of a failed command."""
        assert self.status != 0
        assert self.err.startswith("error: ") and self.err.count("\n") == 1, self.err
        return self.err


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    warnings.filterwarnings("ignore", ".*NBitBase")  # from CuPy's import; only pytest shows it

    def call(line, *more):
        status = run([*line.split(), *more])
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def homes():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": random.choice(["Zürich", "New York, NY", "Oslo"], 120),
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, 120), "D"),
            "area": random.uniform(20, 3000, 120).round(2),
            "change": random.normal(size=120).round(3),
            "garden": random.random(120) < 0.5,
        }
    )
    days = (frame.sold - frame.sold.min()).dt.days
    worth = frame.area + 200 * frame.city.str.len() + 9 * days + 700 * (frame.change + frame.garden)
    frame["price"] = worth.round(2)
    frame.loc[::9, "area"] = np.nan
    frame.loc[::13, "city"] = None
    return frame
