import pytest

from rlhf_ray.cluster.start import ray_session


@pytest.fixture(scope="session")
def ray_cluster():
    with ray_session(num_cpus=8):
        yield
