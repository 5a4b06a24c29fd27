"""What the tests of a Pipeline's summary share."""

from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from briskmeans import KMeans, summarize


def fitted(X, *steps, k=2):
    """A fitted Pipeline of these steps and k-means. A plain function becomes a FunctionTransformer."""
    steps = [step if hasattr(step, "fit") else FunctionTransformer(step) for step in steps]
    return make_pipeline(*steps, KMeans(k, n_init=3, random_state=0)).fit(X)


def listed_features(model, X, **params):
    """All features that set some cluster apart."""
    return {name for names in summarize(model, X, n_top_features=99, **params)["features"] for name in names}


def feature_means(summary, name):
    """Each cluster's mean of one feature, or `None` where it is not listed."""
    pairs = zip(summary["features"], summary["means"], strict=True)
    return [dict(zip(*pair, strict=True)).get(name) for pair in pairs]
