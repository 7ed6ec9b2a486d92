"""Workbooks, Arrow, Parquet folders, and the files of SAS, SPSS, Stata and R."""

import datetime
import gzip
import zipfile
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import priorwise as pw
from priorwise.data.files import parquet
from priorwise.data.prepare import prepare
from tests.data.test_layouts import DATA, assert_clean

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")


@pytest.fixture(params=["loaded", "streamed"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(parquet, "STREAM_CELLS", 10)
        monkeypatch.setattr(parquet, "PART_CELLS", 210)
    return tmp_path / "folder"


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(tmp_path, state):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        DATA[:50].to_excel(book, sheet_name="old", index=False)
        DATA.to_excel(book, sheet_name="current", index=False)
        book.book.active, book.sheets["old"].sheet_state = 1, state
    assert "sheet 'current'" in repr(pw.fit("y ~ x", path))
    assert (len(pw.read(path)), len(pw.read(path, "old"))) == (300, 50)


def test_merged_cells_stand_in_each_of_their_rows(tmp_path):
    DATA.set_index(["g", DATA.index]).to_excel(path := tmp_path / "book.xlsx", startrow=2)
    book = openpyxl.load_workbook(path)
    book.active["A1"] = "A title"
    for cells in ("A1:D2", "H400:H402"):
        book.active.merge_cells(cells)
    book.save(path)
    assert_clean(path)


def test_merged_cells_in_an_open_document(tmp_path):
    def cell(value, more=""):
        kind = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
        text = f"<text:p>{value}</text:p>"
        return f"<table:table-cell office:value-type={kind} {more}>{text}</table:table-cell>"

    def row(*cells):
        margin = '<table:table-cell table:number-columns-repeated="2"/>'
        return f"<table:table-row>{margin}{''.join(cells)}</table:table-row>"

    rows = ['<table:table-row table:number-rows-repeated="3"><table:table-cell/></table:table-row>']
    rows.append(row(*map(cell, "gxy")))
    for at, g, x, y in DATA.itertuples():
        merged = cell(g, 'table:number-rows-spanned="100"')
        rows.append(row("<table:covered-table-cell/>" if at % 100 else merged, cell(x), cell(y)))
    spaces = (
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"'
        for n in ("office", "table", "text")
    )
    with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="gains">{"".join(rows)}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert_clean(path)


def test_a_sheet_with_rows_comes_before_an_empty_form(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        DATA[:0].to_excel(book, sheet_name="form", index=False)
        DATA.to_excel(book, sheet_name="filled", index=False)
    assert_clean(path)


def test_a_dictionary_has_an_order_only_if_it_was_given_one(tmp_path):
    labels, order = DATA.g[::-1].tolist(), ["north", "west", "east"]
    table = pa.table({"y": DATA.y, "g": pa.array(labels).dictionary_encode()})
    factor = pa.Table.from_pandas(DATA.assign(g=pd.Categorical(labels, order)))
    for data, levels in (table, sorted(order)), (factor, order):
        pq.write_table(data, path := tmp_path / "data.parquet")
        for source in (data, path):
            assert prepare("y ~ g", source).design.names[1:] == tuple(
                f"g[T.{level}]" for level in levels[1:]
            )


KEYS = {
    "codes": ["007", "07", "7"],
    "digits as text": ["1", "2", "3"],
    "categories": pd.Categorical([20, 101, 330]),
    "dates": [datetime.date(2024, 1, day) for day in (1, 5, 20)],
    "times": pd.to_datetime(["2024-01-01 10:30", "2024-01-02 00:00", "2024-02-01 00:00"]),
    "fractions": [0.5, 1.125, -2.0],
    "truth": [True, False, True],
    "words": ["a/b c", "NA", None],
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_folders_keys_keep_their_type(folder, kind):
    data = DATA.assign(g=pd.Series(KEYS[kind]).repeat(100).array)
    data.to_parquet(folder, partition_cols=["g"])
    assert_clean(folder, data=data)


@pytest.mark.parametrize("keys", [["007", "07", "7"], [1, 2, 3], KEYS["dates"]], ids=str)
def test_a_folder_that_polars_partitioned(folder, keys):
    data = DATA.assign(g=keys * 100)
    pl.from_pandas(data).write_parquet(folder, partition_by="g")
    assert_clean(folder, data=data)


def test_parts_are_known_by_their_content(folder):
    folder.mkdir()
    DATA[:100].rename(columns=str.upper).to_parquet(folder / "a.parquet")
    DATA[100:].rename(columns=str.upper).to_parquet(folder / "000000_0")
    DATA.to_parquet(folder / "_metadata")
    (folder / "README").write_text("Three regions")
    (folder / "empty").touch()
    assert_clean(folder)


@pytest.mark.parametrize("inside", ["", "g=east", ".."])
@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ("_delta_log/0.json", "Delta table.*deltalake"),
        ("metadata/v1.metadata.json", "Iceberg table.*pyiceberg"),
        (".hoodie/hoodie.properties", "Hudi table.*hudi"),
    ],
)
def test_a_table_with_versions_is_refused(tmp_path, inside, mark, message):
    DATA.to_parquet(tmp_path / "table", partition_cols=["g"])
    (tmp_path / "table" / mark).parent.mkdir()
    (tmp_path / "table" / mark).touch()
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.read(tmp_path / "table" / inside)


def test_long_identifiers_stay_apart_beside_a_null(folder):
    data = {"y": DATA.y.tolist(), "id": [None] + [10**17 + at % 4 for at in range(299)]}
    pq.write_table(pa.table(data), path := folder.with_suffix(".parquet"))
    decimals = data | {"id": [n and Decimal(n) for n in data["id"]]}
    records = [{"y": y, "id": n} for y, n in zip(*data.values(), strict=True)]
    for source in (data, records, decimals, pa.table(data), pl.DataFrame(data), path):
        names = prepare("y ~ 0 + C(id)", source, reduce=True).design.names
        assert names == tuple(f"C(id)[{10**17 + at}]" for at in range(4))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Los_Angeles"])
@pytest.mark.parametrize("test", [">=", ">", "=="])
def test_a_date_in_a_formula_takes_the_columns_zone(folder, zone, test):
    data = DATA.assign(x=pd.date_range("2024-01-01", periods=300), y=[None, *DATA.y[1:]])
    zoned = data.assign(x=data.x.dt.tz_localize(zone))
    zoned.to_parquet(path := folder.with_suffix(".parquet"))
    for source in (zoned, pl.from_pandas(zoned), pa.table(zoned), dd.from_pandas(zoned, 2), path):
        assert_clean(source, f"Y ~ I(x {test} '2024-06-01')", data)


TRIAL = pd.DataFrame(
    {
        "Y": [1.5, 2.5, 3.0, 9.0, 4.5, 6.0],
        "ARM": [2.0, 1.0, 2.0, 1.0, 9.0, 1.0],
        "AGE": [30.0, 41.0, 52.0, 90.0, 47.0, 38.0],
        "DAY": [datetime.date(2020, 1, day) for day in range(1, 7)],
        "SITE": ["a", "b", "", "a", "b", "a"],
    }
)
LABELS = {"ARM": {1: "placebo", 2: "drug", 9: "refused"}, "AGE": {90: "90 or over"}}


def test_spss_and_stata_files_keep_labels_dates_and_missing_codes(tmp_path):
    sav, dta = tmp_path / "trial.sav", tmp_path / "trial.dta"
    pyreadstat.write_sav(TRIAL, sav, variable_value_labels=LABELS, missing_ranges={"ARM": [9]})
    stata = TRIAL.assign(ARM=TRIAL.ARM.astype(object).replace(9.0, "a"))
    options = {"missing_user_values": {"ARM": ["a"]}, "variable_format": {"DAY": "%tdDD/NN/CCYY"}}
    pyreadstat.write_dta(stata, dta, variable_value_labels=LABELS, **options)
    for path in (sav, dta):
        found = prepare("y ~ arm + age + day", path)
        assert found.design.names == ("Intercept", "arm[T.drug]", "age", "day")
        assert found.rows.matrix[:2].tolist() == [[1, 1, 30, 18262], [1, 0, 41, 18263]]
        assert found.dropped == 1
        assert "'90 or over'" in found.notes[0]


@pytest.mark.parametrize(("ending", "writer"), [("xpt", "xport"), ("sas7bdat", "sas7bdat")])
def test_sas_files(tmp_path, ending, writer):
    """The catalogue, from ReadStat's writer, has ARMF: 1 placebo, 2 drug, 9 other."""
    if not hasattr(pyreadstat, f"write_{writer}"):
        pytest.skip("this pyreadstat reads the format, but cannot write the test's file")
    catalogue = Path(__file__).with_name("formats.sas7bcat.gz").read_bytes()
    (tmp_path / "formats.sas7bcat").write_bytes(gzip.decompress(catalogue))
    path = tmp_path / f"trial.{ending}"
    getattr(pyreadstat, f"write_{writer}")(TRIAL, path, variable_format={"ARM": "ARMF8."})
    assert pw.read(path)["ARM"].cat.categories.tolist() == ["placebo", "drug", "other"]
    assert pw.read(path)["DAY"].tolist() == pd.to_datetime(TRIAL.DAY).tolist()
    found = prepare("y ~ age + site", path)
    assert (found.design.names[-1], found.dropped) == ("site[T.b]", 1)


def r_object(values, **attributes):
    """A vector or list in R's text serialisation, which `saveRDS(ascii = TRUE)` writes."""
    kind = {int: 13, float: 14, str: 16, list: 19}[type(values[0])]
    words = [kind + 768 * bool(attributes), len(values)]
    for value in values:
        if kind == 16:
            value = [9, -1] if value is None else [262153, len(value), value]
        words += value if isinstance(value, list) else ["NA" if value is None else value]
    for name, value in attributes.items():
        name = name.strip("_").replace("row_", "row.")
        words += [1026, 1, 262153, len(name), name]
        words += value if isinstance(value, tuple) else r_object(value)
    return words + [254] * bool(attributes)


def save_r(path, words):
    path.write_text("\n".join(map(str, ["A", 2, 262400, 131840, *words, ""])))
    return path


def test_an_r_file_keeps_factors_dates_and_missing_values(tmp_path):
    codes = tuple(r_object([1.0, 2.0], names=["m", "f"]))
    columns = {
        "y": r_object([1.5, None, 3.0]),
        "n": r_object([4, 5, None]),
        "site": r_object(["a", None, "NA"]),
        "arm": r_object([2, None, 1], levels=["placebo", "drug"], class_=["factor"]),
        "day": r_object([18262.0, None, 18264.0], class_=["Date"]),
        "at": r_object([0.0, 60.0, None], class_=["POSIXct", "POSIXt"], tzone=["Asia/Tokyo"]),
        "id": r_object([5e-324, -0.0, 1e-323], class_=["integer64"]),
        "sex": r_object([2.0, 9.0, 1.0], labels=codes, na_values=[9.0], class_=["haven_labelled"]),
        "wait": r_object([1.0, 2.0, None], class_=["difftime"], units=["weeks"]),
    }
    tibble = {"class_": ["tbl_df", "tbl", "data.frame"], "row_names": [1, 2, 3]}
    words = r_object(list(columns.values()), names=list(columns), **tibble)
    frame = pw.read(save_r(tmp_path / "trial.rds", words))
    assert frame.isna().sum().tolist() == [1] * 9
    assert frame["arm"].cat.categories.tolist() == ["placebo", "drug"]
    first = [1.5, 4, "a", "drug", pd.Timestamp(2020, 1, 1), pd.Timestamp(0, tz="Asia/Tokyo")]
    assert frame.iloc[0].tolist() == [*first, 1, "f", pd.Timedelta(days=7)]
    assert prepare("y ~ site + arm + day", tmp_path / "trial.rds").count == 2
    with pytest.raises(pw.PriorwiseError, match="no data frame"):
        pw.read(save_r(tmp_path / "vector.rds", columns["y"]))


@pytest.mark.parametrize("ending", ["sas7bdat", "xpt", "sav", "dta", "rds", "xlsx"])
def test_a_damaged_file_is_named(tmp_path, ending):
    (tmp_path / f"data.{ending}").write_text("y,x\n1,2\n")
    with pytest.raises(pw.PriorwiseError, match=r"Cannot read .* damaged"):
        pw.read(tmp_path / f"data.{ending}")
