"""Streamed and distributed rows give the in-memory triangle."""

import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

from priorwise.data.files import delimited, parquet
from priorwise.data.files.formats import read
from priorwise.data.prepare import prepare
from priorwise.data.table import Table, as_table
from priorwise.data.variables import as_frame
from priorwise.errors import PriorwiseError
from priorwise.numerics.threads import limited

pytestmark = pytest.mark.filterwarnings("ignore::priorwise.errors.PriorwiseWarning")
FORMULA = "y ~ scale(center(x)**2) * g + C(k) + poly(z, 2) + bs(x, df=5) + s(w) + offset(z)"


@pytest.fixture
def data():
    random = np.random.default_rng(5)
    frame = pd.DataFrame(random.normal(size=(900, 4)), columns=["y", "x", "z", "w"])
    frame["g"] = ["m"] * 300 + ["NA"] * 300 + ["7"] * 200 + ["Z"] * 100
    frame["k"] = random.integers(0, 3, 900)
    frame["f"] = random.integers(0, 3, 900)
    frame.loc[300:520, "x"] = np.nan
    return frame


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(delimited, "STREAM_BYTES", 5000)
    monkeypatch.setattr(parquet, "STREAM_CELLS", 1000)
    for module in (delimited, parquet):
        monkeypatch.setattr(module, "PART_CELLS", 700)


def assert_as_in_memory(source, frame):
    found, expected = (prepare(FORMULA, d, freq_weights="f", reduce=True) for d in (source, frame))
    assert found.rows is None
    for field in ("count", "dropped", "notes"):
        assert getattr(found, field) == getattr(expected, field)
    assert found.design.names == expected.design.names
    first, second = found.triangle.factor, expected.triangle.factor
    assert_allclose(first.T @ first, second.T @ second, atol=1e-8)
    assert found.triangle.constant == pytest.approx(expected.triangle.constant)
    assert_allclose(found.column_mean, expected.column_mean, atol=1e-10)
    assert_allclose(found.column_sd, expected.column_sd, atol=1e-10)
    return found


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ",", "na_rep": "NA"}])
def test_a_large_text_file_is_streamed(data, tmp_path, style):
    data.to_csv(tmp_path / "data.csv", index=False, **style)
    assert_as_in_memory(tmp_path / "data.csv", data)


def test_a_folder_of_parquet_files_is_streamed(data, tmp_path):
    data.to_parquet(tmp_path / "by", partition_cols=["k"])
    assert_as_in_memory(tmp_path / "by", data)
    (tmp_path / "parts").mkdir()
    for start in range(0, 900, 300):
        data[start : start + 300].to_parquet(tmp_path / "parts" / f"{start}.parquet")
    assert_as_in_memory(tmp_path / "parts", data)


def test_small_files_and_group_terms_keep_their_rows(data, tmp_path):
    data[:20].to_csv(tmp_path / "small.csv")
    data.to_csv(tmp_path / "large.csv")
    assert prepare("y ~ x", tmp_path / "small.csv", reduce=True).rows is not None
    assert prepare("y ~ x + (1 | g)", tmp_path / "large.csv", reduce=True).rows is not None


def test_a_late_stray_cell_is_named(data, tmp_path):
    data.astype({"z": object}).assign(z=[*data.z[:-1], "?"]).to_csv(tmp_path / "data.csv")
    with pytest.raises(PriorwiseError, match=r"Row 900 of `z` holds '\?'"):
        prepare("y ~ z", tmp_path / "data.csv", reduce=True)


@pytest.mark.parametrize("late", ["007", "V01"])
@pytest.mark.parametrize("first", ["3", "NA"])
def test_a_late_code_is_not_taken_for_a_number(data, tmp_path, first, late):
    data.assign(k=[first, *data.k[1:-1], late]).to_csv(tmp_path / "data.csv")
    with pytest.raises(PriorwiseError, match=f"Row 900 of `k` holds '{late}'.*to the top"):
        prepare("y ~ C(k)", tmp_path / "data.csv", reduce=True)


@pytest.mark.parametrize("style", ["%m/%d/%Y", "%d/%m/%Y"])
@pytest.mark.parametrize("first", ["2024-01-01", "2024-01-02"])
def test_a_later_part_tells_the_day_from_the_month(data, tmp_path, style, first):
    day = pd.Timestamp(first) + pd.to_timedelta([0] * 300 + [1] * 300 + [20] * 300, "D")
    written = data[["y"]].assign(day=day.strftime(style))
    written.to_csv(tmp_path / "data.csv", index=False)
    found = prepare("y ~ day", tmp_path / "data.csv", reduce=True)
    assert found.rows is None
    assert found.column_mean[1] == pytest.approx((day.mean() - pd.Timestamp(0)).days)
    written[:600].to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(PriorwiseError, match="ambiguous"):
        prepare("y ~ day", tmp_path / "data.csv", reduce=True)


def test_only_the_column_of_padded_codes_is_text(tmp_path):
    rows = [f'"a, 0{at}\n",{at},00{at % 3},{at % 2}' for at in range(9)]
    (tmp_path / "data.csv").write_text("\n".join(["note,n,code,k", *rows]))
    assert list(delimited._padded("\n".join(rows[1:]).replace(" 0", ""), ",", [1, 2, 3])) == [
        0,
        1,
        0,
    ]
    assert [dtype.kind for dtype in read(tmp_path / "data.csv").dtypes] == list("OiOi")


@pytest.mark.parametrize(("blank", "late"), [("", ["a", "b"]), ("NA", [1, 2])])
def test_a_column_may_start_late(data, tmp_path, blank, late):
    data[["y"]].assign(g=[blank] * 450 + late * 225).to_csv(tmp_path / "data.csv", index=False)
    found = prepare("y ~ g", tmp_path / "data.csv", reduce=True)
    assert (found.rows, found.count) == (None, 450)
    assert found.design.names == prepare("y ~ g", read(tmp_path / "data.csv")).design.names


def test_a_row_with_a_cell_too_many_is_refused_wherever_a_part_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "STREAM_BYTES", 100)
    monkeypatch.setattr(delimited, "PART_CELLS", 10)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 4)
    for wide in range(8, 16):
        rows = [f"{at},{at % 7}" + ",1" * (at == wide) for at in range(40)]
        (tmp_path / "data.csv").write_text("\n".join(["x,y", *rows]))
        with pytest.raises(PriorwiseError, match=f"Line {wide + 2} .* more cells"):
            prepare("y ~ x", tmp_path / "data.csv", reduce=True)


def test_any_number_of_cores_gives_the_same_bits(data, tmp_path):
    data[["y", "x", "g"]].round(3).to_csv(tmp_path / "data.csv", sep=";", decimal=",", na_rep="NA")
    tall = pd.DataFrame(np.random.default_rng(1).normal(size=(300_000, 2)), columns=["y", "x"])
    for formula, source in ("y ~ scale(x) * g", tmp_path / "data.csv"), ("y ~ x", tall):
        factors = []
        for jobs in (1, 3):
            with limited(jobs):
                factors.append(prepare(formula, source, reduce=True).triangle.factor)
        assert (factors[0] == factors[1]).all()


def test_the_spread_rows_give_each_part_its_share_and_know_their_places():
    frame = pd.DataFrame(
        {"y": np.arange(60_000.0), "x": np.where(np.arange(60_000) % 9, 1, np.nan)}
    )
    cut = dd.from_pandas(frame, npartitions=1).repartition([0, 500, 8000, 59_999])
    rows = prepare("y ~ 0 + x", cut, reduce=True).spread
    assert (rows.response == rows.position).all()
    assert (np.diff(rows.position) > 0).all()
    shares = np.histogram(rows.position, [0, 500, 8000, 60_000])[0] / len(rows.position)
    assert_allclose(shares, np.array([500, 7500, 52_000]) / 60_000, atol=1e-3)


def test_tables_join_whatever_the_types_of_their_parts():
    days = pd.to_datetime(["2024-01-01", "2024-01-02"]).tz_localize("Europe/Oslo")
    first = {"flag": [True, False], "g": ["b", None], "day": days, "n": [1, 2]}
    second = {"flag": [None, True], "g": ["a", "b"], "day": [np.nan] * 2, "n": [0.5, np.nan]}
    whole = Table.joined([as_table(pd.DataFrame(part), [*first]) for part in (first, second)])
    assert_allclose(whole.numbers("flag"), [1, 0, np.nan, 1])
    assert_allclose(whole.numbers("n"), [1, 2, 0.5, np.nan])
    assert (whole.columns["g"].values, list(whole.columns["g"].codes)) == (
        ["b", "a"],
        [0, -1, 1, 0],
    )
    found = as_frame(whole, ["day"])["day"]
    assert list(found[:2].dt.hour) == [0, 0]
    assert found[2:].isna().all()


def test_losing_a_worker_changes_nothing(data, tmp_path):
    marker = tmp_path / "died"

    def die_once(part):
        if len(part) and part.index[0] == 600 and not marker.exists():
            marker.touch()
            os._exit(1)
        return part

    frame = dd.from_pandas(data, npartitions=9)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster),
    ):
        whole = assert_as_in_memory(frame, data)
        after = assert_as_in_memory(frame.map_partitions(die_once, meta=frame._meta), data)
    assert marker.exists()
    assert (whole.triangle.factor == after.triangle.factor).all()
