import subprocess

import pytest
from support.paths import SERVER


@pytest.fixture(scope="session")
def fuseserve():
    """Gives `fuseserve(*arguments)`, which runs a command that ends by itself."""

    def run(*arguments):
        command = [SERVER, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run
