import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from scipy.optimize import linear_sum_assignment

from briskmeans.metrics import accuracy, f1_score, sse


@pytest.mark.parametrize("form", [np.asarray, np.float32, pd.DataFrame, scipy.sparse.csr_array])
def test_sse(form):
    x = np.array([[0, 0], [2, 0], [5, 5], [5, 9], [7, 7]]) + 1e6
    assert sse(form(x), ["b", "b", "a", "a", "c"]) == 10


@pytest.mark.parametrize(
    ("truth", "labels", "share", "precision", "recall"),
    [
        ("aabbcc", [2, 2, 0, 0, 1, 1], 1, 1, 1),
        # Giving each cluster its commonest class would count 5 rows.
        ("aaabbaa", [0, 0, 0, 0, 0, 1, 1], 4 / 7, (1 + 2 / 5) / 2, (2 / 5 + 1) / 2),
        ("aaaabb", [0, 0, 0, 1, 2, 2], 5 / 6, 1, (3 / 4 + 1) / 2),
        ("aabbbc", [0, 0, 1, 1, 1, 1], 5 / 6, (1 + 3 / 4) / 3, 2 / 3),
    ],
)
def test_accuracy_and_f1(truth, labels, share, precision, recall):
    assert accuracy(pd.Series(list(truth)), labels) == pytest.approx(share)
    assert f1_score(list(truth), labels) == pytest.approx(2 * precision * recall / (precision + recall))


@pytest.mark.parametrize(
    ("truth", "message"),
    [([1, 2], "2 values"), ([], "not empty"), ([1, np.nan, 2], "missing"), (["a", None, "b"], "missing")],
)
def test_bad_classes(truth, message):
    with pytest.raises(ValueError, match=message):
        accuracy(truth, [0, 1, 1])


def test_tied_matchings_do_not_depend_on_the_order_of_rows_or_names():
    truth, labels = np.array([1, 0, 0, 0, 0, 1]), np.array([2, 1, 0, 0, 0, 1])
    for pair in [(truth, labels), (truth[::-1], labels[::-1]), (-truth, -labels)]:
        assert f1_score(*pair) == pytest.approx(10 / 13)


def test_a_nan_among_strings_is_missing():
    with pytest.raises(ValueError, match="missing values"):
        accuracy(["a", np.nan, "b"], [0, 1, 2])


@pytest.mark.parametrize("dtype", [pl.Int128, pl.Decimal(38, 0)])
def test_labels_that_round_to_one_float_stay_apart(dtype):
    truth = pl.Series([2**100, 2**100 + 1] * 2, dtype=pl.Int128).cast(dtype)
    assert accuracy(truth, [0, 1, 0, 1]) == 1


@pytest.mark.parametrize("seed", range(30))
def test_the_matching_is_scipys(seed):
    rng = np.random.default_rng(seed)
    n, counts = rng.choice([30, 300, 3000]), rng.choice([2, 9, 60], 2)
    truth, labels = (np.unique(rng.zipf(1.2, n) % count, return_inverse=True)[1] for count in counts)
    table = scipy.sparse.coo_array((np.ones(n), (truth, labels))).toarray()
    precisions, recalls = table / table.sum(axis=0), table / table.sum(axis=1, keepdims=True)
    best = linear_sum_assignment(table + (precisions + recalls) / 1000, maximize=True)
    assert accuracy(truth, labels) == table[best].sum() / n
    precision, recall = precisions[best].sum() / len(table), recalls[best].sum() / len(table)
    assert f1_score(truth, labels) == pytest.approx(2 * precision * recall / (precision + recall))


def test_a_class_for_each_row_needs_no_table_of_all_pairs():
    rows = np.arange(300_000)
    assert accuracy(rows, rows // 2) == 0.5


def test_the_sse_of_very_wide_rows_needs_no_dense_means():
    rows = np.arange(20_000)
    x = scipy.sparse.csr_array((1.0 + rows % 2, (rows, rows // 4 * 3000)), (20_000, 2**24))
    assert sse(x, rows // 2) == 5000
