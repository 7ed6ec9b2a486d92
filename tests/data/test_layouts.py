"""Tables as offices, instruments and other programs lay them out, loaded and streamed."""

import gzip
import warnings
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from priorwise.data.files import delimited
from priorwise.data.files.formats import read
from priorwise.data.prepare import prepare
from priorwise.errors import PriorwiseError, PriorwiseWarning

RANDOM = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "g": np.repeat(["east", "north", "west"], 100),
        "x": RANDOM.normal(5, 2, 300).round(2),
        "y": RANDOM.normal(0, 3, 300).round(2),
    }
)
CSV = DATA.to_csv(index=False)
HEAD, BODY = CSV.split("\n", 1)
NUMBERS = DATA[["x", "y"]].to_csv(index=False)


def total(label, rows=DATA):
    return f"{label},{rows.x.sum():.2f},{rows.y.sum():.2f}\n"


def grouped(label):
    parts = (p.to_csv(index=False, header=False) + total(label.format(g), p) for g, p in GROUPS)
    return f"{HEAD}\n{''.join(parts)}"


GROUPS = list(DATA.groupby("g"))


@pytest.fixture(params=["loaded", "streamed"])
def save(request, tmp_path, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(delimited, "STREAM_BYTES", 500)
        monkeypatch.setattr(delimited, "PART_CELLS", 210)

    def write(text, encoding="utf-8"):
        (tmp_path / "data.txt").write_text(text, encoding=encoding)
        return tmp_path / "data.txt"

    return write


def assert_clean(path, formula="y ~ x + g", data=DATA):
    found, expected = (prepare(formula, source, reduce=True) for source in (path, data))
    assert (found.design.names, found.count) == (expected.design.names, expected.count)
    first, second = found.triangle.factor, expected.triangle.factor
    assert_allclose(first.T @ first, second.T @ second, rtol=1e-9, atol=1e-7)
    return found


LAYOUTS = {
    "aligned": DATA.to_string(index=False),
    "aligned, with an index": DATA.to_string(),
    "spaces and decimal commas": DATA.to_csv(sep=" ", decimal=",", index=False),
    "write.table": DATA.set_axis(DATA.index[::-1].map(str)).to_csv(
        sep=" ", quoting=2, index_label=False
    ),
    "worded row names": DATA.rename(index="gene{}".format).to_csv(sep="\t", index_label=False),
    "counted row names": DATA.to_csv(index_label=False),
    "long comments": "# one, two, three\n\n" + '# y, x, "g\n' * 500 + CSV,
    "a comment as wide as the table": "# g,x,y are: group,dose,gain\n# a,b,c\n" + CSV,
    "comments above spaces": "# y against x, by g\n" + DATA.to_string(index=False),
    "comments below a title": "Gains\n# a,b,c\n" + CSV,
    "capitals": f"{HEAD.upper()}\n{BODY}",
    "savetxt": f"# {CSV}",
    "savetxt with spaces": "# " + DATA.to_csv(sep=" ", index=False),
    "a title that names the columns": f"y against x and g\n{CSV}",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_clean_rows(save, layout):
    assert_clean(path := save(LAYOUTS[layout]))
    assert_frame_equal(read(path).iloc[:, -3:].set_axis(DATA.columns, axis=1), DATA)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("label", ["Acme™", "€€€€€€€€€€€€€€€€€€€€", "½ Ž"])
def test_letters_survive_each_encoding(save, encoding, label):
    text = "\ufeff" * ("16" in encoding) + CSV.replace("east", label)
    assert_clean(save(text, encoding), data=DATA.replace("east", label))


TOTALS = {
    "last": CSV + total("TOTAL"),
    "of all": CSV + total("All regions"),
    "first": f"{HEAD}\n{total('All')}{BODY}",
    "above a source": CSV + total("Grand total:") + "\nSource: an office, 2020\n",
    "subtotals": grouped("Subtotal"),
    "named subtotals and a total": grouped("{} Total") + total("Grand Total"),
    "rounded, beside a mean": CSV + f"Total,{DATA.x.sum():.0f},{DATA.y.mean()}\n",
    "with thousands": CSV + f'Total,"{DATA.x.sum():,.2f}",\n',
}


@pytest.mark.parametrize("layout", TOTALS)
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 1"])
def test_totals_are_left_out_with_one_warning(save, layout, formula):
    with pytest.warns(PriorwiseWarning) as caught:
        assert_clean(save(TOTALS[layout]), formula)
    assert sum("rows of totals" in str(warning.message) for warning in caught) == 1


def with_means(label, groups):
    means = (f"{label},{part.x.mean():.2f},{part.y.mean():.2f}\n" for _, part in groups)
    parts = (part.to_csv(index=False, header=False) for _, part in groups)
    return f"{HEAD}\n{''.join(map(str.__add__, parts, means))}"


SUMMARIES = {
    "Mean": CSV + total("Total") + "Mean,5,0\nSD,2,3\nN,300,300\n",
    "National average": f"{HEAD}\nNational average,4.8,0.3\n{BODY}",
    "Total": CSV + "Total,9000,700\n\nSource: an office\n",
    "Median": with_means("Median", GROUPS),
    "Average": with_means("Average", list(DATA.groupby(DATA.index // 4))),
}


@pytest.mark.parametrize("label", SUMMARIES)
@pytest.mark.filterwarnings("ignore:Left out")
def test_a_summary_that_is_no_sum_is_refused(save, label):
    with pytest.raises(PriorwiseError, match=f"'{label}'.* look like summaries"):
        prepare("y ~ x", save(SUMMARIES[label]), reduce=True)


@pytest.mark.parametrize(
    "text", [CSV + total(""), CSV + total("Σ"), NUMBERS + total("")[1:]], ids=len
)
def test_a_last_row_of_sums_is_refused_whatever_its_label(save, text):
    with pytest.raises(PriorwiseError, match="Row 301, the last, holds the sums"):
        prepare("y ~ x", save(text), reduce=True)


def test_a_row_that_was_commented_out_is_left_out(save):
    with pytest.warns(PriorwiseWarning, match="#east"):
        assert_clean(save(f"{HEAD}\n#east,1,999\n{BODY}"))


@pytest.mark.filterwarnings("ignore:Dropped")
def test_a_stray_cell_in_an_incomplete_row_makes_no_factor(save):
    text = DATA.assign(x=[1, 2, 3] * 100).to_csv(index=False) + "Printed 2024-01-05,10:00\n"
    with pytest.raises(PriorwiseError, match="Row 301 of `x` holds '10:00'"):
        prepare("y ~ x", save(text), reduce=True)


def test_another_encoding_is_refused_and_nothing_is_logged(save, caplog):
    with pytest.raises(PriorwiseError, match="Save it as UTF-8"):
        read(save(CSV.replace("east", "東京、"), "shift_jis"))
    assert not caplog.records


def test_a_total_in_a_column_of_numbers(save):
    data = DATA.assign(g=np.arange(300))
    with pytest.warns(PriorwiseWarning, match="totals"):
        assert_clean(save(data.to_csv(index=False) + total("Total")), data=data)


@pytest.mark.parametrize(
    "levels",
    [
        ["Partial", "Total"],
        ["Esso", "Shell", "Total"],
        ["Poor", "Good", "Average"],
        [*"ab" * 14, "c", "Total loss"],
    ],
)
def test_a_level_called_total_is_data(save, levels):
    data = DATA.assign(g=np.resize(levels, 300), one=1, first=np.arange(300) < len(levels))
    found = assert_clean(save(data.astype({"first": int}).to_csv(index=False)), data=data)
    assert "hold no totals" in found.notes[0]


@pytest.mark.parametrize(
    "note", ["Source: an office, 2020", "* provisional", "# end", "All figures are in tonnes"]
)
@pytest.mark.parametrize("table", [CSV, NUMBERS], ids=["labels", "numbers"])
def test_a_footnote_is_left_out_by_name(save, table, note):
    with pytest.warns(PriorwiseWarning, match=f"footnote '.?{note[1:5]}"):
        assert_clean(save(f"{table}\n{note}\n"), "y ~ x")


def test_rows_that_only_resemble_totals_or_footnotes_are_kept(save):
    text = "g,x,y\nTotal,1,(2.50)\nBank of New York,,\nShell,1,3\nEsso,0,4\n,,(1.50)\n"
    assert len(read(save(text))) == 5
    assert len(read(save("g,y\nSource: web,1\nSource: post,2\n"))) == 2


@pytest.mark.parametrize(
    "rows", [",cm,kg\n", ",,(%)\n", 'Where?,How far?,How much?\n{"id":1},{"id":2},{"id":3}\n']
)
def test_a_second_header_is_named(save, rows):
    with pytest.raises(PriorwiseError, match=r"Row 1 holds .* units or a second header"):
        prepare("y ~ g", save(f"{HEAD}\n{rows}{BODY}"), reduce=True)


@pytest.mark.parametrize("extra", [",7", ",,7"])
def test_a_stray_cell_is_refused_wherever_a_part_starts(save, extra):
    for row in (0, 100, *range(200, 272)):  # a part has about 70 rows
        lines = BODY.splitlines()
        lines[row] += extra
        with pytest.raises(
            PriorwiseError, match=f"(Row {row + 1}|Line {row + 2}) of .* more cells"
        ):
            prepare("y ~ x", save("\n".join([HEAD, *lines])), reduce=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g x y\na 1 2\nb   3\nc 4 5\n", "Row 2 .* fewer cells"),
        ("g x y\na 1 2\nb c 2 3\nc 4 5\n", "Row 2 .* more cells"),
        ("y,x\n10,2,5\n14,3,7\n9,1,2\n", "Row 1 .* more cells"),
        ("x,y\n2001,1,234\n2002,3,456.5\n", "Row 1 .* more cells"),
        ("x,y\n1,2,50\n2,3,75\n", "Row 1 .* more cells"),
        ("x y t\n1.5 2 2024-01-01 10:00\n2.5 3 2024-01-02 10:00\n", "Row 1 .* more cells"),
        (NUMBERS + '1,"2\n3,4\n', "Line 302 .* quote that is never closed"),
        (NUMBERS + "1,2\0\0\0\n", "not UTF-8"),
        ("x,y\n1,2\n2,3\n" + "a" * 200_000 + ",4\n", "Row 3 of `x` .*200,000 characters long"),
    ],
    ids=lambda value: value[:12],
)
def test_rows_that_do_not_fit_are_refused(save, text, message):
    with pytest.raises(PriorwiseError, match=message):
        prepare("y ~ x", save(text), reduce=True)


def test_long_and_broken_cells_in_other_columns_do_no_harm(save):
    notes = ["word, " * 40_000, *["two\nlines"] * 299]
    assert_clean(save(DATA.assign(note=notes).to_csv(index=False)))


@pytest.mark.parametrize("damage", [lambda b: b[:-30], lambda b: b[:30] + b"\xff" * 30 + b[60:]])
def test_a_damaged_archive_is_named(tmp_path, damage):
    (tmp_path / "data.csv.gz").write_bytes(damage(gzip.compress(CSV.encode())))
    with pytest.raises(PriorwiseError, match="damaged"):
        read(tmp_path / "data.csv.gz")


@pytest.mark.parametrize(
    "text",
    ["net pay\n1 234,5\n2 345,5\n", "full name\nA B\nC D\n", "sent at\n" + "2024-01-31 9:00\n" * 2],
)
def test_one_column_may_hold_spaces(save, text):
    assert read(save(text)).shape == (2, 1)


def test_a_header_and_labels_may_start_with_a_hash(save):
    frame = read(save("#,colour\n1,#ff0000\n2,#00ff00\n"))
    assert frame.to_dict("list") == {"#": [1, 2], "colour": ["#ff0000", "#00ff00"]}
    assert list(read(save("#id,colour\na,red\n"))) == ["#id", "colour"]


@pytest.mark.parametrize("mark", [".", "#DIV/0!", "#NAME?", "#N/A"])
@pytest.mark.parametrize("column", ["g", "x"])
def test_a_full_stop_or_an_error_is_missing(save, tmp_path, mark, column):
    data = DATA.astype(object)
    data.loc[250, column] = mark
    data.to_excel(tmp_path / "data.xlsx", index=False)
    for path in (save(data.to_csv(index=False)), tmp_path / "data.xlsx"):
        with pytest.warns(PriorwiseWarning, match=f"{column}: 1"):
            assert_clean(path, data=DATA.drop(250))


@pytest.mark.parametrize("top", ["3+", ">=3", "3-5", "3 or more"])
def test_a_top_coded_count_is_a_factor(save, top):
    data = DATA.assign(g=["0", "1", "2", top] * 75)
    assert len(assert_clean(save(data.to_csv(index=False)), data=data).design.names) == 5
    assert len(read(save("g,y\nSource: web,1\nSource: post,2\n"))) == 2
    with pytest.raises(PriorwiseError, match="in a column of numbers"):
        prepare("y ~ g", DATA.assign(g=[*map(str, range(299)), top]))


def test_letter_case_is_ignored_only_where_one_column_can_be_meant():
    data = DATA.assign(X=-DATA.x, c=DATA.x**2)
    assert prepare("Y ~ C(G) + .", data.drop(columns="X")).design.names[-1] == "c"
    assert_allclose(prepare("y ~ X", data).rows.matrix[:, 1], -DATA.x)
    with pytest.raises(PriorwiseError, match="no column `dose`"):
        prepare("y ~ dose", DATA.assign(Dose=1, DOSE=2))


SPELLINGS = "%d%b%Y|%d%b%y|%d-%b-%y|%m/%d/%y|%d/%m/%Y|%d.%m.%y|%B %d, %Y|%Y/%m/%d|%d%b%Y:%H:%M:%S"
SPELLINGS += "|%b-%d-%Y|%d/%b/%Y|%Y-%b-%d|%a, %d %b %Y|%A %B %d, %Y|%b. %d %y"


@settings(derandomize=True, deadline=None, database=None, max_examples=90)
@given(st.integers(1969, 2036), st.sampled_from(SPELLINGS.split("|")), st.booleans())
def test_dates_come_back_as_they_were(tmp_path_factory, year, spelling, lower):
    days = pd.date_range(f"{year}-01-20", periods=12, freq="71D")
    text = pd.DataFrame({"day": days, "y": 1}).to_csv(index=False, date_format=spelling)
    (path := tmp_path_factory.getbasetemp() / "days.csv").write_text(
        text.lower() if lower else text
    )
    if "%y" in spelling and days[-1].year > date.today().year:
        with pytest.raises(PriorwiseError, match="century"):
            read(path)
    else:
        assert read(path)["day"].tolist() == days.tolist()


@pytest.mark.parametrize(
    ("first", "spelling", "message"),
    [
        ("1960-01-20", "%m/%d/%y", "century"),
        ("1938-01-20", "%m/%d/%y", "century"),
        (f"{date.today().year}-12-20", "%d-%b-%y", "century"),
        ("2024-01-20", "%y-%m-%d", "could be 2020-01-24 or 2024-01-20"),
    ],
)
def test_years_of_two_digits_are_not_guessed(save, first, spelling, message):
    data = DATA.assign(x=pd.date_range(first, periods=300))
    data = data[data.x.dt.day <= 28]
    with pytest.raises(PriorwiseError, match=message):
        prepare("y ~ x", save(data.to_csv(index=False, date_format=spelling)), reduce=True)


def test_a_date_in_a_formula_takes_the_files_offset(save):
    data, formula = DATA.assign(x=pd.date_range("2024-01-01", periods=300)), "y ~ I(x >= '{}')"

    def zoned(zone):
        return save(data.assign(x=data.x.dt.tz_localize(zone)).to_csv(index=False))

    assert_clean(zoned("Asia/Tokyo"), formula.format("2024-06-01"), data)
    assert read(zoned("Asia/Tokyo"))["x"][0] == pd.Timestamp("2023-12-31 15:00")
    with pytest.raises(PriorwiseError, match="several time zones"):
        prepare(formula.format("2024-06-01"), zoned("Europe/Berlin"))
    found = prepare(formula.format("2024-06-01T00:00+02:00"), zoned("Europe/Berlin"))
    assert found.rows.matrix[:, 1].tolist() == (data.x >= "2024-06-01").tolist()


def test_long_identifiers_stay_apart_beside_a_late_gap(save):
    ids = [str(10**17 + at % 3) for at in range(299)]
    with warnings.catch_warnings(action="ignore"):
        found = prepare("y ~ C(g)", save(DATA.assign(g=[*ids, ""]).to_csv()), reduce=True)
    assert len(found.design.names) == 3
