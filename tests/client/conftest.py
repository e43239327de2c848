import pytest
from client.harness import Cli, EchoServer


@pytest.fixture
def echo():
    with EchoServer() as server:
        yield server


@pytest.fixture
def cli(echo, tmp_path):
    return Cli(echo.url, tmp_path)
