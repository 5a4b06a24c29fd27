"""`save` and `load`. tests/model_files.rs reads the same stored samples."""

import json
import os
import stat
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import briskmeans
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer, align, load
from cases import blobs
from interpreters import run_script

STORED = Path(__file__).parents[1] / "stored" / "models-1"
X = pd.DataFrame(blobs(np.random.default_rng(0), 200, 4), columns=["a", "é", 'q"', "d"])
MODELS = {
    "means": lambda: KMeans(np.int64(5), tol=np.float32(0.1), max_memory="2GB", random_state=0).fit(X),
    "medians": lambda: KMeans(3, metric="l1", center="median", random_state=0).fit(X.astype(np.float32)),
    "codebook": lambda: KMeans.from_centers(X[:5], metric="cosine"),
    "frame_start": lambda: KMeans(3, init=X[:3]).fit(X),
    "generator": lambda: KMeans(3, random_state=np.random.default_rng(0)).fit(X),
    "aligned": lambda: align(BisectingKMeans(6, random_state=0).fit(X), KMeans(6, random_state=0).fit(X)),
    "stream": lambda: MiniBatchKMeans(9, reassignment_ratio=0.9, random_state=0).partial_fit(X),
    "fitted_stream": lambda: MiniBatchKMeans(4, compute_labels=False, random_state=0).fit(X),
    "unused_stream": lambda: MiniBatchKMeans.from_centers(X[:3]),
    "tree": lambda: BisectingKMeans(9, random_state=0).fit(X),
    "leaf": lambda: BisectingKMeans(1).fit(X),
    "balanced": lambda: BalancedKMeans(3, [5, 9, 90], np.inf, random_state=0).fit(X, sample_weight=X.a**2),
    "quantizer": lambda: ProductQuantizer(2, 4, random_state=0).fit(X),
}
DIAGNOSTICS = {"history_", "algorithm_", "interval_width_"}


def labels_of(model, x=X):
    return getattr(model, "predict", model.transform)(x)


def reloaded(model, folder, **options):
    model.save(folder / "model.safetensors", **options)
    return load(folder / "model.safetensors")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_survives(tmp_path, name):
    model = MODELS[name]()
    loaded = reloaded(model, tmp_path, labels=hasattr(model, "labels_"))
    assert type(loaded) is type(model)
    state, expected = loaded.__getstate__(), model.__getstate__()
    assert state.keys() - {"_named_init"} == expected.keys() - DIAGNOSTICS - {"_named_init"}
    for key in state.keys() - {"_named_init", *["random_state"] * (name == "generator")}:
        assert_equal(state[key], np.asarray(expected[key]) if key == "init" else expected[key], key)
    assert_array_equal(labels_of(loaded), labels_of(model))
    assert_array_equal(loaded.transform(X), model.transform(X), strict=True)
    if model.random_state is not None:
        assert_array_equal(loaded.fit(X).transform(X), model.fit(X).transform(X))


@pytest.mark.parametrize("name", ["codebook", "frame_start"])
def test_a_start_keeps_its_names(tmp_path, name):
    with pytest.raises(ValueError, match="feature names"):
        reloaded(MODELS[name](), tmp_path).fit(X[X.columns[::-1]])


@pytest.mark.parametrize("kind", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_stream_goes_on_with_the_same_bits(tmp_path, kind):
    random = np.random.Generator(getattr(np.random, kind)(0))
    model = MiniBatchKMeans(9, reassignment_ratio=0.9, random_state=random).partial_fit(X[:50])
    loaded = model
    for first in range(0, 200, 40):
        loaded = reloaded(loaded, tmp_path).partial_fit(X[first : first + 40])
        assert_array_equal(loaded.cluster_centers_, model.partial_fit(X[first : first + 40]).cluster_centers_)
    assert loaded.n_steps_ == 6


@pytest.mark.parametrize("name", MODELS)
def test_equal_fits_give_equal_bytes(tmp_path, name):
    MODELS[name]().save(tmp_path / "first")
    MODELS[name]().set_params(n_threads=1, callback=print).save(tmp_path / "second")
    load(tmp_path / "first").save(tmp_path / "third")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_functions_threads_and_labels_are_left_out(tmp_path):
    model = KMeans(3, init=lambda x, k, random_state: x[:k], n_threads=1, callback=lambda _: None).fit(X)
    loaded = reloaded(model, tmp_path)
    assert (loaded.init, loaded.n_threads, loaded.callback, hasattr(loaded, "labels_")) == (
        "k-means++",
        None,
        None,
        False,
    )
    with pytest.raises(ValueError, match="no labels_"):
        loaded.save(tmp_path / "other", labels=True)
    with pytest.raises(NotFittedError):
        KMeans().save(tmp_path / "other")


def test_a_dask_model_and_a_subclass_load_as_the_ordinary_estimator(tmp_path):
    class Three(KMeans):
        def __init__(self, colour="red"):
            super().__init__(3)
            self.colour = colour

    for model in (briskmeans.dask.KMeans(3).fit(X), Three().fit(X)):
        loaded = reloaded(model, tmp_path, labels=True)
        assert type(loaded) is KMeans
        assert_array_equal(loaded.labels_, np.asarray(model.labels_))
        assert_array_equal(loaded.predict(X), loaded.labels_)


def parts_of(path):
    with safe_open(path, "numpy") as file:
        return load_file(path), json.loads(file.metadata()["briskmeans"])


def test_the_safetensors_library_reads_it(tmp_path):
    model = MODELS["means"]()
    model.save(tmp_path / "model")
    tensors, description = parts_of(tmp_path / "model")
    assert_equal(tensors, {"centers": model.cluster_centers_})
    assert (description["format"], description["estimator"], description["metric"]) == (
        1,
        "KMeans",
        "euclidean",
    )
    assert (description["parameters"]["max_memory"], description["feature_names"]) == ("2GB", list(X))


MT = {"bit_generator": "MT19937", "state": {"key": [1] * 624, "pos": 10**6}, "has_gauss": 0, "gauss": 0.0}
DAMAGE = [
    ("means", {"format": 2, "estimator": 7}, {}, "format 2, from a later briskmeans"),
    ("means", {"estimator": "os.system"}, {}, "unknown variant"),
    ("means", {"metric": "hamming"}, {}, "metric .* is unknown"),
    ("means", {"metric": "cosine"}, {}, "two metrics"),
    ("means", {"n_features": 3}, {}, "4 feature names"),
    ("means", {"parameters": {"tol": -1}}, {}, "'tol' parameter"),
    ("means", {"parameters": {"max_memory": "zz"}}, {}, "is no size"),
    ("means", {"inertia": [1]}, {}, "invalid"),
    ("means", {}, {"centers": np.zeros((4, 4))}, r"should have .* the shape \[5, 4\]"),
    ("means", {}, {"centers": np.zeros(20)}, "shape"),
    ("means", {}, {"centers": np.zeros((5, 4), np.int64)}, "type I64"),
    ("means", {}, {"centers": np.full((5, 4), np.nan)}, "NaN"),
    ("means", {}, {"centers": None}, "missing"),
    ("means", {}, {"labels": np.int32([0, 5])}, "label"),
    ("means", {}, {"prices": np.zeros(5)}, "Prices need"),
    ("balanced", {}, {"prices": np.zeros(4)}, "4 prices"),
    ("tree", {}, {"children": np.zeros(16, np.int32)}, "malformed"),
    ("tree", {}, {"sides": np.zeros((16, 3))}, "sides"),
    ("quantizer", {}, {"centers": np.zeros((3, 4, 2))}, "do not divide"),
    ("stream", {}, {"counts": -np.ones(9)}, "not negative"),
    ("stream", {"numpy_random": MT}, {}, "random generator"),
    ("stream", {"numpy_random": {"bit_generator": "seed", "state": {}}}, {}, "random generator"),
]


@pytest.mark.parametrize(("name", "fields", "arrays", "cause"), DAMAGE, ids=[case[-1] for case in DAMAGE])
def test_a_damaged_model_is_refused(tmp_path, name, fields, arrays, cause):
    MODELS[name]().save(tmp_path / "whole")
    tensors, description = parts_of(tmp_path / "whole")
    tensors = {key: array for key, array in (tensors | arrays).items() if array is not None}
    save_file(tensors, tmp_path / "damaged", {"briskmeans": json.dumps(description | fields)})
    with pytest.raises(ValueError, match=f"Cannot load .*damaged.*{cause}"):
        load(tmp_path / "damaged")


def test_unknown_fields_are_skipped(tmp_path):
    MODELS["means"]().save(tmp_path / "whole")
    tensors, description = parts_of(tmp_path / "whole")
    description |= {"colour": 1, "parameters": {"colour": 1, "tol": 0.5}}
    save_file(tensors, tmp_path / "later", {"briskmeans": json.dumps(description)})
    assert load(tmp_path / "later").tol == 0.5


def test_a_checkpoint_has_its_centres_once(tmp_path):
    loaded = reloaded(KMeans.from_centers(X[:5]), tmp_path)
    assert list(parts_of(tmp_path / "model.safetensors")[0]) == ["centers"]
    assert_array_equal(loaded.init, X[:5])


def test_a_truncated_or_foreign_file_is_refused(tmp_path):
    MODELS["tree"]().save(path := tmp_path / "model")
    whole = path.read_bytes()
    foreign = (STORED.parent / "format-1.pickle").read_bytes()
    for contents in [*(whole[:end] for end in range(0, len(whole), 7)), whole + b"\0", foreign]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="Cannot load"):
            load(path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        load(tmp_path / "nowhere")


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_the_weights_of_a_network_are_refused_without_being_read(tmp_path):
    header = json.dumps({"layer": {"dtype": "U8", "shape": [10**12], "data_offsets": [0, 10**12]}}).encode()
    (path := tmp_path / "network").write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + 10**12)
    with pytest.raises(ValueError, match="no briskmeans model"):
        load(path)
    path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_a_failed_write_leaves_the_old_file(tmp_path):
    MODELS["means"]().save(path := tmp_path / "model")
    before = path.read_bytes()
    script = """
import resource, numpy, pytest, briskmeans
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
with pytest.raises(OSError, match="model"):
    briskmeans.KMeans.from_centers(numpy.eye(200)).save("model")
"""
    run_script(script, folder=tmp_path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_saving_keeps_links_and_permissions_and_replaces_only_files(tmp_path):
    model, path, link = MODELS["means"](), tmp_path / "model", tmp_path / "latest"
    path.touch(0o600)
    link.symlink_to(path)
    model.save(link)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode), load(path).n_clusters) == (True, 0o600, 5)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        model.save(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        load(tmp_path / "pipe")


KINDS = {
    "means": KMeans,
    "balanced": BalancedKMeans,
    "stream": MiniBatchKMeans,
    "tree": BisectingKMeans,
    "quantizer": ProductQuantizer,
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("writer", ["python", "rust"])
@pytest.mark.parametrize("name", KINDS)
def test_a_stored_sample_gives_the_labels_that_its_writer_got(writer, name):
    expected = json.loads((STORED / f"{writer}.json").read_text())
    model, x = load(STORED / f"{writer}-{name}.safetensors"), np.reshape(expected["x"], (-1, 2))
    assert type(model) is KINDS[name]
    assert labels_of(model, x).ravel().tolist() == expected[name]
    if name == "stream":
        assert model.partial_fit(x + 1).cluster_centers_.ravel().tolist() == expected["next_centers"]


@pytest.mark.parametrize("name", KINDS)
def test_this_release_writes_what_the_crate_is_tested_on(tmp_path, name):
    load(path := STORED / f"python-{name}.safetensors").save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, np.ndarray.tolist])
def test_fixed_centres_and_limits_on_weight_are_saved(form, tmp_path):
    rng = np.random.default_rng(0)
    x, weights = rng.lognormal(size=(300, 2)), rng.lognormal(size=300)
    params = {"balance": "weight", "fixed_centers": form(x[:2]), "random_state": 0}
    model = BalancedKMeans(4, 90.5, [150.25, 160, 170, np.inf], **params).fit(x, sample_weight=weights)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.balance, loaded.mean_weight_, loaded.prices_.any()) == ("weight", None, True)
    assert_array_equal(loaded.predict(x, sample_weight=weights), model.predict(x))
    assert_array_equal(loaded.fit(x, sample_weight=weights).cluster_centers_, model.cluster_centers_)


def test_fixed_centres_keep_their_column_names(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["east", "north"])
    model = KMeans(3, fixed_centers=x[:2]).fit(x)
    model.save(tmp_path / "model")
    for other in load(tmp_path / "model"), clone(align(model, to=model)):
        with pytest.raises(ValueError, match="those of the fixed_centers"):
            other.fit(x[["north", "east"]])
