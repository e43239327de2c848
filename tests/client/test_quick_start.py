"""scripts/run, and the request that the README shows, work as a new user meets them."""

import os
import re
import shlex
import signal
import subprocess

import pytest
from support.paths import BUILD_DIR, ROOT
from support.server import wait_until

pytestmark = pytest.mark.skipif(
    not ((ROOT / ".venv").exists() and (BUILD_DIR / "build.ninja").exists()),
    reason="scripts/run would install dependencies and build",
)


def parse_answer(line):
    heading, values = line.split(": ")
    return heading, [float(value) for value in values.split() if value != "..."]


def test_run_serves_prints_a_working_command_and_stops_on_ctrl_c(tmp_path):
    output, log = tmp_path / "output", tmp_path / "log"
    ports = ["--grpc-port=0", "--http-port=0", "--metrics-port=0"]
    with output.open("w") as stdout, log.open("w") as stderr:
        process = subprocess.Popen(
            [ROOT / "scripts" / "run", *ports],
            cwd=tmp_path,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )

    def suggestion():
        assert process.poll() is None, log.read_text()
        return re.search(r"^  (\S*fuseserve-client --url (\S+) .*)\n", output.read_text(), re.M)

    try:
        command, url = wait_until(suggestion, "a command to try", timeout=1800).groups()
        answer = subprocess.check_output(command, shell=True, cwd=tmp_path, text=True)

        readme = (ROOT / "README.md").read_text()
        shown_command, shown_answer = re.search(r"```console\n\$ (.*)\n(.*)\n", readme).groups()
        arguments = [
            re.sub("^build/", f"{BUILD_DIR}/", word) for word in shlex.split(shown_command)
        ]
        assert subprocess.check_output([*arguments, f"--url={url}"], text=True) == answer
        heading, values = parse_answer(shown_answer)
        assert parse_answer(answer) == (heading, pytest.approx(values, rel=1e-4))

        os.killpg(process.pid, signal.SIGINT)  # A terminal signals the whole group.
        assert process.wait(60) == 0, log.read_text()
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    assert "fuseserve has started" in log.read_text()
