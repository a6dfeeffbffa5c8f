import distributed
import pytest


@pytest.fixture(scope="module")
def client():
    """One worker in this process, which spares each test the start of its own."""
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "host": "127.0.0.1"}
    options |= {"protocol": "tcp://", "worker_dashboard_address": "127.0.0.1:0"}
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(memory_limit=0, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
