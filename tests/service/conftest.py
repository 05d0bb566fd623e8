import pytest
from support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as each:
        yield each


@pytest.fixture
def running(cluster):
    """With a broker and one worker."""
    cluster.serve()
    cluster.worker = cluster.start_worker()
    return cluster
