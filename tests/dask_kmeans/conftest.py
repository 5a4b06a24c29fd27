import pytest
from distributed import Client

from briskmeans.dask import _cluster, _workers
from briskmeans.dask._placement import Capacity
from clusters import X, local_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """No test may add or remove a worker of this one: test_dask_recovery.py is for those that do."""
    with local_cluster(tmp_path_factory.mktemp("workers")) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture(params=["direct calls", "calls", "tasks"])
def routed_client(request, client, monkeypatch):
    """The client, sending its messages straight to the workers, through the scheduler, or as tasks."""
    client.direct_to_workers = None if request.param == "direct calls" else False
    if request.param == "tasks":
        monkeypatch.setattr(_workers, "_MAX_CALL_BYTES", -1)
    return client


@pytest.fixture
def small_workers(monkeypatch):
    """Workers with room for only half of X, so that they keep it in several files."""
    monkeypatch.setattr(_cluster, "_capacity", lambda _: Capacity(1, X.nbytes // 2, may_spill=True))
