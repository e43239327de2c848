import subprocess

import pytest
from support.paths import BUILD_DIR


@pytest.fixture(scope="session")
def run():
    """Gives `run(*command, **options)`, which returns the output of a command that must succeed."""
    if not (BUILD_DIR / "build.ninja").exists():
        pytest.skip("needs the build folder and its tools")

    def checked(*command, **options):
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return checked
