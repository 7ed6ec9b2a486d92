import html
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.present import report
from priorwise.present.page import Image
from priorwise.present.provenance import provenance
from priorwise.present.report import images
from tests.storage.sample import table

DATA = table()
MARKUP = '"><script>alert(1)</script>'


def page(fit, tmp_path, **options):
    fit.report(tmp_path / "page.html", **options)
    return (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_page_is_whole_offline_and_keeps_text_as_text(tmp_path):
    data = DATA.rename(columns={"x": MARKUP}).replace({"sand": "<i>"})
    priors = {MARKUP: pw.Normal(0.5, 0.1, label=MARKUP), "z": pw.Normal(3, 0.1)}
    fit = pw.fit(f"y ~ `{MARKUP}` + z + soil", data, priors=priors, sigma=1, seed=7)
    text, tags, parser = page(fit, tmp_path, event="z > 1.7", title=MARKUP), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(text)
    assert not {"script", "i", "link", "a"} & {tag for tag, _ in tags}
    drawn = [attributes for tag, attributes in tags if tag == "img"]
    assert len(drawn) == 8
    assert all(each["alt"] and each["src"].startswith("data:image/png") for each in drawn)
    words = html.unescape(text)
    assert f"probability that z > 1.7 is {fit.probability('z > 1.7'):.1%}" in words
    assert "Against the data, the estimate follows the belief on z" in words
    assert f"<h1>{MARKUP}</h1>" in words
    assert "seed=7" in words


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {"priors": {("x", "z"): pw.Ridge(np.array([1.0, 2.0]))}, "sigma": 2}),
        ("ok ~ x", {"family": pw.families.Binomial(link="probit"), "event": "no"}),
        ("n ~ x", {"family": pw.families.Poisson, "priors": {"x": [pw.LPTN(0.4, 1 / 3)]}}),
    ],
)
def test_the_call_repeats_the_fit(formula, options):
    fit, names = pw.fit(formula, DATA, draws=100, **options), {"data": DATA}
    exec(f"from priorwise import *\nagain = {provenance(fit.result)['call']}", names)
    np.testing.assert_array_equal(names["again"].draws["x"], fit.draws["x"])


def test_the_digest_follows_the_numbers_that_were_fitted():
    nudged = DATA.assign(x=DATA.x + 1e-9 * (DATA.index == 3))
    tables = (DATA, DATA.assign(z=0), nudged)
    same, unused, changed = (provenance(pw.fit("y ~ x", t).result)["digest"] for t in tables)
    assert same == unused != changed


def test_many_beliefs_cost_no_more_than_a_few(tmp_path, monkeypatch):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 51))).add_prefix("x")
    fit = pw.fit("x0 ~ .", data, priors=pw.Normal(0, 0.3), sigma=1, seed=1, draws=50)
    monkeypatch.setattr(images, "image", lambda words, *_: Image(b"", words))
    monkeypatch.setattr(images, "tipping", images.image)
    text = page(fit, tmp_path, event="x50 > 0")
    assert text.count("the data alone and the posterior") == report.MOST_DRAWN
    varied = re.findall(r"as (\w+) varies", text)
    assert (len(varied), varied[0]) == (6, "x50")
    assert all(f">x{number}<" in text or f"on x{number}<" in text for number in range(1, 51))


def test_a_belief_that_nothing_can_test_is_still_reported(tmp_path):
    priors = {"none": pw.Normal(0, 1)}
    fit = pw.fit("y ~ none", DATA.assign(none=0.0), priors=priors, sigma=1, seed=1)
    assert "The data cannot test the belief on none" in page(fit, tmp_path)


def test_a_bad_event_leaves_no_file(tmp_path):
    with pytest.raises(pw.PriorwiseError, match="nothing"):
        page(pw.fit("y ~ x", DATA), tmp_path, event="nothing > 0")
    assert not list(tmp_path.iterdir())
