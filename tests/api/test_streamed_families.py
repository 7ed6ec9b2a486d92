"""A family with no triangle gives the same fit from a stream as from memory."""

import gc
import os
import pickle
import signal
import tempfile
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import priorwise as pw
from priorwise.data import chunks, limits, prepare
from priorwise.data.files import delimited, parquet
from priorwise.inference import coresets, thresholds
from priorwise.numerics.threads import limited

ROWS = 40_000
BELIEFS = {"x": pw.LPTN(0.8, 0.01), "z": pw.Normal(0, 0.1)}
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::priorwise.errors.PriorwiseWarning")


@pytest.fixture(scope="module", autouse=True)
def small_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "HELD_CELLS", 1000)
        patch.setattr(delimited, "STREAM_BYTES", 5000)
        patch.setattr(parquet, "STREAM_CELLS", 1000)
        for module in (delimited, parquet):
            patch.setattr(module, "PART_CELLS", 30_000)
        yield


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(2)
    x, noise = generator.normal(size=ROWS).round(5), generator.logistic(size=ROWS).round(5)
    frame = pd.DataFrame({
        "x": x,
        "z": generator.normal(50, 3, ROWS).round(3),
        "g": np.repeat(list("cba"), [ROWS - 3000, 2700, 300]),  # the last parts alone have some
        "y": np.where(x > noise + 1, "yes", "no"),
        "noisy": x + noise,
        "grade": np.digitize(x + noise, [-1, 1]),
        "count": generator.poisson(np.exp(x / 2) * generator.gamma(2, 0.5, ROWS)),
        "time": generator.weibull(1.3, ROWS).round(3),
        "ended": noise < 1,
    })  # fmt: skip
    frame.loc[100:140, "x"] = np.nan
    return frame


@pytest.fixture(scope="module")
def path(table, tmp_path_factory):
    table.to_parquet(found := tmp_path_factory.mktemp("rows") / "rows.parquet")
    return found


@pytest.fixture(scope="module")
def pair(table, path):
    given = {"family": "binomial", "priors": BELIEFS, "seed": 1}
    return [pw.fit("y ~ x + z + g", data, **given) for data in (path, table)]


def assert_alike(streamed, held):
    assert streamed.result.model.rows is None
    assert streamed.result.notes == held.result.notes
    ours, theirs = streamed.summary(), held.summary()
    error = (1 / ours.ess_bulk + 1 / theirs.ess_bulk) ** 0.5
    assert ((ours["mean"] - theirs["mean"]).abs() / theirs.sd < 4.5 * error).all()
    assert (np.abs(np.log(ours.sd / theirs.sd)) < 4.5 * error).all()


def test_a_stream_gives_the_posterior_conflicts_and_predictions_of_memory(pair, table):
    streamed, held = pair
    assert_alike(streamed, held)
    ours, theirs = streamed.conflicts(), held.conflicts()
    assert list(ours.verdict) == list(theirs.verdict)
    assert_allclose((ours.without_mean - theirs.without_mean) / theirs.without_sd, 0, atol=0.15)
    pd.testing.assert_frame_equal(*(fit.predict(table[:5]) for fit in pair), atol=2e-3)
    assert streamed.prior_sample_size("x") == pytest.approx(held.prior_sample_size("x"), rel=0.02)
    assert "coreset" in str(streamed)


@slow
def test_a_streamed_fit_gives_its_report_and_its_sensitivity(pair, tmp_path):
    pair[0].report(tmp_path / "report.html")
    assert "coreset" in (tmp_path / "report.html").read_text()
    ours, theirs = (fit.sensitivity("z")["mean"] for fit in pair)
    assert_allclose(ours, theirs, atol=0.2 * pair[1].draws["z"].std())


def test_a_streamed_fit_is_saved_with_its_answers_and_none_of_its_rows(pair, table, tmp_path):
    pair[0].save(tmp_path / "fit.pw")
    loaded = pw.load(tmp_path / "fit.pw")
    assert str(loaded) == str(pair[0])
    assert loaded.result.model.stream is loaded.result.prepared.stream is None
    pd.testing.assert_frame_equal(loaded.predict(table[:5]), pair[0].predict(table[:5]))


def test_an_average_reads_the_stream_in_only_if_its_means_cannot_answer(pair):
    stream = replace(pair[0].result.prepared.stream)  # which has not been read in
    result = pair[0].result
    prepared, model = (replace(each, stream=stream) for each in (result.prepared, result.model))
    fit = pw.Fit(replace(result, prepared=prepared, model=model))
    fit.probability("at(g='a') > at(g='c')")
    assert "held" not in vars(stream)
    event = "at(x=x*x) > at()"
    assert fit.probability(event) == pytest.approx(pair[1].probability(event), abs=0.05)
    assert "held" in vars(stream)
    assert "held" not in vars(pickle.loads(pickle.dumps(stream)))


def test_answers_about_each_row_read_the_stream_in(pair, tmp_path):
    streamed, held = pair
    ours, theirs = (fit.residuals() for fit in pair)
    assert ours.index.equals(theirs.index)
    assert np.corrcoef(ours, theirs)[0, 1] > 0.999
    ours, theirs = (fit.slopes("x", by="g") for fit in pair)
    assert_allclose(ours["mean"], theirs["mean"], atol=0.2 * theirs["sd"].max())
    streamed.save(tmp_path / "fit.pw", rows=True)
    rows = pw.load(tmp_path / "fit.pw").result.model.rows
    assert_allclose(rows.matrix, held.result.model.rows.matrix)
    assert streamed.result.model.rows is None


@slow
def test_a_stream_is_compared_and_averaged_as_in_memory(pair):
    table = pw.compare(dict(zip("ab", pair, strict=True)))
    assert np.ptp(table["elpd"]) < 1
    assert pair[0].r2()["mean"] == pytest.approx(pair[1].r2()["mean"], abs=2e-3)
    event = "mean(g='a') > mean(g='c')"
    assert pair[0].probability(event) == pytest.approx(pair[1].probability(event), abs=0.05)
    assert pair[0].plot("residuals").axes


def test_text_is_parsed_once_and_its_copy_goes_with_the_fit(table, tmp_path, monkeypatch):
    table[["count", "x", "g"]].to_csv(tmp_path / "rows.csv", index=False)
    passes, source = [], type(prepare.open_source(tmp_path / "rows.csv"))
    original = source.map
    monkeypatch.setattr(source, "map", lambda *given: passes.append(1) or original(*given))
    fit = pw.fit("count ~ scale(x) + g", tmp_path / "rows.csv", family="poisson", draws=100)
    assert len(passes) == 1
    folder = Path(fit.result.model.stream.chunks.kept.paths[0]).parent
    copy = pickle.loads(pickle.dumps(fit.result.model.stream))
    del fit
    gc.collect()
    assert not folder.exists()
    with pytest.raises(pw.PriorwiseError, match="temporary copy is gone"):
        copy.read("")


def test_a_failed_parse_leaves_no_copy(table, tmp_path, monkeypatch):
    table[["count", "x"]].assign(x=[*table.x[:-1], "?"]).to_csv(tmp_path / "rows.csv")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(pw.PriorwiseError, match=f"Row {ROWS}") as held:
        pw.fit("count ~ x", tmp_path / "rows.csv", family="poisson")
    assert held.tb is not None
    assert [each.name for each in tmp_path.iterdir()] == ["rows.csv"]


def test_any_number_of_cores_gives_the_same_draws(table, path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 9000)
    for data in (path, table):
        draws = []
        for jobs in (1, 3):
            with limited(jobs):
                draws.append(pw.fit("y ~ x + g", data, family="binomial", draws=20, seed=1).draws)
        assert (draws[0]["x"] == draws[1]["x"]).all()


@slow
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("count ~ x + g + offset(log(z))", "negative_binomial", {}),
        ("count ~ x; zero ~ g", "hurdle_poisson", {"freq_weights": "time"}),
        ("count ~ x; zero ~ x", "zero_inflated_poisson", {"priors": {"zero~x": pw.LPTN(0, 1)}}),
        ("noisy ~ x + g", "student", {"priors": {"x": pw.Normal(1, 0.1).robustify()}}),
        ("noisy ~ bs(x, df=4)", "laplace", {}),
        ("noisy ~ x; sigma ~ g", "gaussian", {}),
        ("grade ~ x + g", "ordinal", {}),
        ("grade ~ x", "categorical", {}),
        ("Surv(time, ended) ~ x + g", "weibull", {}),
        ("y ~ x + z", "binomial", {"priors": pw.Lasso()}),
        ("y ~ x + z", "binomial", {"priors": {"at(z=55)": pw.Normal(-1, 0.02)}}),
    ],
)
def test_other_families_agree_and_print(table, path, formula, family, options, tmp_path):
    streamed, held = (pw.fit(formula, d, family=family, seed=1, **options) for d in (path, table))
    assert_alike(streamed, held)
    assert streamed.result.posterior.coreset is not None
    streamed.save(tmp_path / "fit.pw")
    assert str(pw.load(tmp_path / "fit.pw")) == str(streamed)
    if family == "student":
        assert streamed.sensitivity("x", vary="weight").shape[0] > 1
        ours, theirs = (set(fit.discounted().index) for fit in (streamed, held))
        assert len(ours ^ theirs) < 0.02 * len(theirs)


def on_dask(frame):
    return dd.from_pandas(frame, npartitions=5)


@pytest.mark.parametrize("family", ["binomial", pytest.param("ordinal", marks=slow)])
def test_separation_is_that_of_all_the_rows(table, family):
    """The one row that overlaps has no more leverage than its neighbours."""
    frame = table[["z"]].assign(z=np.arange(ROWS) / ROWS, y=(np.arange(ROWS) > ROWS / 2) * 1)
    given = {"family": family, "priors": {"z": pw.Flat()}, "draws": 50, "seed": 1}
    with pytest.raises(pw.NoPosteriorError, match="separation"):
        pw.fit("y ~ z", on_dask(frame), **given)
    frame.loc[ROWS // 2 + 3, "y"] = 0
    assert pw.fit("y ~ z", on_dask(frame), **given).draws["z"].min() > 0


@slow
def test_a_separated_level_has_the_default_prior_and_caveat_of_memory(table):
    frame = table.assign(y=(table.y == "yes") & (table.g != "a"))
    fits = [pw.fit("y ~ x + g", d, family="binomial", seed=1) for d in (on_dask(frame), frame)]
    assert_alike(*fits)
    assert all("separation" in str(fit) for fit in fits)


def test_a_late_bad_response_is_named_by_its_row(table):
    frame = table.astype({"count": float})
    frame.loc[ROWS - 777, "count"] = 1.5
    with pytest.raises(pw.PriorwiseError, match=rf"1\.5 in row {ROWS - 776}"):
        pw.fit("count ~ x", on_dask(frame), family="poisson")


@slow
def test_without_a_coreset_the_rows_are_read_in_or_refused(table, path, monkeypatch):
    monkeypatch.setattr(thresholds, "CORESET_SHARE", 0.01)
    given = {"family": "poisson", "priors": {"x": pw.LPTN(0.5, 0.1)}, "draws": 200, "seed": 1}
    streamed, held = (pw.fit("count ~ x", data, **given) for data in (path, table))
    assert streamed.result.posterior.coreset is None
    assert_alike(streamed, held)
    assert list(streamed.conflicts().verdict) == list(held.conflicts().verdict)
    monkeypatch.setattr(limits, "MATRIX_CELLS", 50_000)
    with pytest.raises(pw.PriorwiseError, match="No small coreset"):
        pw.fit("count ~ x", path, **given)


def test_a_stream_that_is_small_keeps_its_rows(table):
    fit = pw.fit("y ~ x", on_dask(table[:300]), family="binomial", draws=50)
    assert len(fit.result.model.rows.size) == 259


@slow
def test_losing_a_worker_in_a_pass_or_the_whole_cluster_changes_nothing(table, tmp_path):
    def lose_a_worker(*given):
        if not lost:
            held = client.has_what()
            lost.append(max(held, key=lambda worker: len(held[worker])))
            os.kill(client.run(os.getpid, workers=lost)[lost[0]], signal.SIGKILL)
        return select(*given)

    lost, select, given = [], coresets.select, {"family": "binomial", "priors": BELIEFS, "seed": 1}
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
        pytest.MonkeyPatch.context() as patch,
    ):
        whole = pw.fit("y ~ x + z + g", on_dask(table), **given)
        expected = whole.conflicts()
        patch.setattr(coresets, "select", lose_a_worker)
        after = pw.fit("y ~ x + z + g", on_dask(table), **given)
    assert lost
    assert type(after.result.model.stream.chunks.kept).__name__ == "OnWorkers"
    assert (after.result.posterior.coefficients == whole.result.posterior.coefficients).all()
    pd.testing.assert_frame_equal(after.conflicts(), expected)
    assert_alike(after, pw.fit("y ~ x + z + g", table, **given))
