import pytest


@pytest.fixture(scope="module")
def variables():
    return {"gpuslice_reserve_after_seconds": 2}


@pytest.fixture(scope="module", autouse=True)
def scheduler(services):
    for name, value in (("low", 1), ("middle", 50), ("high", 100)):
        services.cluster.kubectl("create", "priorityclass", name, f"--value={value}")
    return services.start_scheduler()
