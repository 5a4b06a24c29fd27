"""`TableKMeans` with callbacks, files, summaries, alignment and silhouettes."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.metrics import nan_euclidean_distances, silhouette_samples
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from briskmeans import KMeans, TableKMeans, align, load, metrics, summarize
from table_cases import LIBRARIES, customers, standardised

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

STORED = Path(__file__).parents[1] / "stored"
#: The last row is empty.
FRAME = customers().reindex(range(301))
MODEL = TableKMeans(3, random_state=0).fit(FRAME)


def test_a_callback_gets_centres_as_a_table_and_can_stop(capsys):
    seen = []

    def callback(record):
        seen.append((record["run"], record.centers))
        return record["run"] == 2

    model = TableKMeans(5, callback=callback, verbose=1, random_state=0).fit(FRAME)
    assert (model.stop_reason_, seen[0][0], seen[-1][0]) == ("callback", 1, 2)
    assert (list(seen[0][1]), len(seen[0][1])) == (list(FRAME), 5)
    assert "run 2 of 10" in capsys.readouterr().err


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_saved_model_is_whole(library, tmp_path):
    table = LIBRARIES[library](FRAME.assign(joined=FRAME.joined.dt.tz_localize("Asia/Tokyo"), nothing=np.nan))
    params = {"categorical": ["age"], "column_weights": {"plan": 2.0}, "random_state": 0}
    model = TableKMeans(3, **params).fit(table)
    model.save(tmp_path / "model", labels=True)
    for other in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (other.get_params(), other.inertia_) == (model.get_params(), model.inertia_)
        assert other.centers_.equals(model.centers_)
        assert repr(other.shares_) == repr(model.shares_)
        assert_array_equal(other.labels_, model.labels_)
        assert_array_equal(other.transform(table), model.transform(table))


@pytest.mark.parametrize(
    "damage",
    [
        lambda description, _: description["columns"].pop(),
        lambda description, _: description["columns"][-1]["levels"].pop(),
        lambda description, _: description["columns"].reverse(),
        lambda description, _: description["columns"][0].update(kind="colour"),
        lambda description, _: description.update(library="os"),
        lambda _, tensors: tensors.pop("overall"),
        lambda _, tensors: tensors.update(factors=-tensors["factors"]),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    MODEL.save(path := tmp_path / "model")
    with safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["briskmeans"])
    damage(description, tensors := load_file(path))
    save_file(tensors, tmp_path / "damaged", {"briskmeans": json.dumps(description)})
    with pytest.raises(ValueError, match="Cannot load"):
        load(tmp_path / "damaged")


def test_the_stored_samples_open():
    sample = pickle.loads((STORED / "format-8.pickle").read_bytes())["table"]
    rows = pd.DataFrame(sample["rows"])
    for model in (pickle.loads(sample["model"]), load(STORED / "models-1" / "python-table.safetensors")):
        assert_array_equal(model.transform(rows), sample["distances"])
        assert model.centers_.astype(object).to_dict("list") == sample["centers"]


def test_a_summary_is_in_the_tables_terms_and_leaves_out_empty_rows():
    summary = summarize(MODEL, FRAME, n_top_features=9)
    labels, distances = MODEL.nearest(FRAME)
    assert_array_equal(summary["size"], np.bincount(labels[:-1]), strict=True)
    assert_allclose(summary["spread"], pd.Series(distances).groupby(labels).mean()[1:])
    assert FRAME.iloc[np.concatenate(summary["central_rows"])].notna().all(axis=None)
    old = labels[2]
    assert "plan=team" in summary["features"][old]
    assert dict(zip(summary["features"][old], summary["means"][old], strict=True))["age"] == pytest.approx(
        MODEL.centers_.age[old]
    )
    assert f"joined {MODEL.centers_.joined[old].date()}" in summary["description"][old]
    assert repr(summarize(MODEL, FRAME.iloc[:, ::-1], labels=MODEL.labels_, n_top_features=9)) == repr(
        summary
    )


def test_a_summary_of_a_complete_table_has_the_distances_of_its_matrix():
    frame = customers(gaps=0)
    found = summarize(TableKMeans(3, random_state=0).fit(frame), frame)
    expected = summarize(KMeans(3, n_init=10, random_state=0).fit(standardised(frame)), standardised(frame))
    for name in ("size", "spread", "nearest", "nearest_distance"):
        assert_allclose(found[name], expected[name])


def test_a_pipeline_is_described_by_the_columns_that_the_model_gets():
    step = FunctionTransformer(lambda frame: frame[["plan"]].assign(decade=frame.age // 10))
    pipeline = make_pipeline(step, TableKMeans(3, random_state=0)).fit(FRAME)
    names = {name.partition("=")[0] for names in summarize(pipeline, FRAME)["features"] for name in names}
    assert names == {"plan", "decade"}
    sorting = make_pipeline(FunctionTransformer(lambda frame: frame.sort_values("spend")), MODEL)
    with pytest.raises(ValueError, match="reorders the rows"):
        summarize(sorting, FRAME)


@pytest.mark.parametrize("with_rows", [False, True])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_align_matches_columns_and_levels_by_name(seed, with_rows):
    later = customers(seed=seed).iloc[:, ::-1].reindex(range(301))
    later.loc[:5, "plan"] = "basic"
    new = TableKMeans(3, random_state=seed).fit(later)
    aligned = align(new, to=MODEL, X=FRAME if with_rows else None)
    assert (aligned.predict(FRAME) == MODEL.labels_).mean() > 0.97
    assert_array_equal(aligned.labels_, aligned.predict(later))
    assert (aligned.labels_[-1], aligned.centers_.plan.tolist()) == (-1, MODEL.centers_.plan.tolist())


def test_align_by_levels_alone():
    old, new = (
        TableKMeans(3, random_state=0).fit(pd.DataFrame({"c": list(cells)})) for cells in ("bcd", "acb")
    )
    kept = align(new, to=old).centers_.c.tolist()
    assert kept == ["a" if level == "d" else level for level in old.centers_.c]


def test_align_refuses_other_columns_and_other_models():
    with pytest.raises(ValueError, match="missing:\n- age"):
        align(TableKMeans(3).fit(FRAME.drop(columns="age")), to=MODEL)
    with pytest.raises(ValueError, match="'age' is a category in model, but a number"):
        align(TableKMeans(3, categorical=["age"]).fit(FRAME), to=MODEL)
    with pytest.raises(ValueError, match="'mobile' has no level in both"):
        align(TableKMeans(3).fit(FRAME.assign(mobile=FRAME.mobile.astype("string"))), to=MODEL)
    with pytest.raises(TypeError, match="only with another"):
        align(KMeans.from_centers(np.eye(3)), to=MODEL)


def test_the_silhouette_of_a_complete_table_is_that_of_its_matrix():
    frame, labels = customers(gaps=0), np.arange(300) % 4
    expected = silhouette_samples(standardised(frame), labels)
    model = TableKMeans(2).fit(frame)
    assert_allclose(metrics.silhouette_samples(frame, labels, metric=model), expected, atol=1e-8)
    sampled = {"sample_size": 50, "random_state": 0}
    assert metrics.silhouette_score(frame, labels, metric=model, **sampled) == pytest.approx(
        metrics.silhouette_score(standardised(frame), labels, **sampled)
    )


def test_the_silhouette_compares_rows_in_the_columns_that_both_have():
    frame = FRAME[["age", "spend"]]
    model = TableKMeans(3, random_state=0).fit(frame)
    labels, distances = model.labels_, nan_euclidean_distances((frame - frame.mean()) / frame.std(ddof=0))
    np.fill_diagonal(distances, np.nan)
    means = pd.DataFrame(distances).groupby(labels).mean().loc[0:].to_numpy().T
    is_own = labels[:, None] == np.arange(3)
    own, nearest = np.where(is_own, means, 0).sum(axis=1), np.where(is_own, np.inf, means).min(axis=1)
    expected = (nearest - own) / np.maximum(nearest, own)
    assert_allclose(metrics.silhouette_samples(frame, labels, metric=model), expected, atol=1e-7)
    assert metrics.silhouette_score(frame, labels, metric=model) == pytest.approx(np.nanmean(expected))
