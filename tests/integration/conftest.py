import pytest
from integration.api import Api
from integration.zoo import Gate, write_zoo
from support.server import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for every test that leaves the repository alone."""
    repository = tmp_path_factory.mktemp("zoo")
    write_zoo(repository)
    with Server(repository, "--allow-client-shm", "--exit-on-error=true") as running:
        yield running


@pytest.fixture(params=["grpc", "http"])
def transport(request):
    return request.param


@pytest.fixture
def api(server, transport):
    return Api(server, transport)


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
