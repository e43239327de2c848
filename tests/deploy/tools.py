"""The outside programs that these tests drive."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
import yaml
from support.paths import ROOT

DEPLOY = ROOT / "deploy"


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}; run scripts/setup-deploy-tools")


def read_yaml(path):
    return yaml.safe_load((DEPLOY / path).read_text())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            yield process
        finally:
            process.terminate()
