"""Results print as tables, and stay dicts."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
from IPython.lib.pretty import pretty

from briskmeans import KMeans, TableKMeans, summarize, sweep

X = np.array([[0.0], [1.0], [1000.0], [1003.0]])


def test_a_sweep_prints_as_a_table():
    result = sweep(X, [1, 2], random_state=0, return_models=True)
    assert str(result).splitlines() == [
        "k      inertia  silhouette  calinski_harabasz  davies_bouldin  smallest_size",
        "1  1,002,006.0         nan                nan             nan              4",
        "2          5.0      0.9980            400,800        0.001998              2",
        "Suggested k: silhouette 2, calinski_harabasz 2, davies_bouldin 2",
        "Not shown: model",
    ]
    result["note"] = None
    assert "None" in str(result).splitlines()[1]
    assert pretty(result) == repr(result)
    assert pickle.loads(pickle.dumps(result)).suggested == result.suggested


def test_results_are_mappings_that_frames_take():
    for result in (sweep(X, [1, 2]), summarize(KMeans(2).fit(X), X)):
        assert list(pd.DataFrame(result)) == pl.DataFrame(result).columns == list(result)


def test_users_text_stays_text():
    name, level = "<script>alert(1)</script> & $x$", "<b>\x1b[31m\nred"
    frame = pd.DataFrame({name: [level, level, "plain", "plain"]})
    model = TableKMeans(2, random_state=0).fit(frame)
    for result in (summarize(model, frame), model.shares_[name]):
        page = ElementTree.fromstring(result._repr_html_())
        assert {element.tag for element in page.iter()} <= {
            "div",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
            "p",
        }
        assert r"<b>\x1b[31m\nred" in "".join(page.itertext())
        assert "mathjax_ignore" in page.get("class")
        assert "\x1b" not in repr(result)
    assert name in repr(summarize(model, frame))


def test_long_and_wide_tables_are_abridged():
    frame = pd.DataFrame({"code": range(100)})
    lines = repr(TableKMeans(100, categorical=["code"], n_init=1).fit(frame).shares_["code"]).splitlines()
    assert (len(lines), len(lines[0].split()), lines[-1].split()[0], lines[0].split()[-1]) == (
        62,
        22,
        "99",
        "99",
    )
