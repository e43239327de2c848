"""Runs the real server on free loopback ports."""

import os
import re
import signal
import subprocess
import tempfile
import time

from support.paths import SERVER


def wait_until(condition, what, timeout=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


class Server:
    """A server that has tried to load its models. Use it as a context manager.

    `grpc_url`, `http_url` and `metrics_url` are "host:port", or None for an endpoint that is off.
    """

    def __init__(self, repository, *flags, env=None):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        ports = [f"--{endpoint}-port=0" for endpoint in ("grpc", "http", "metrics")]
        self.process = subprocess.Popen(
            [SERVER, f"--model-repository={repository}", *ports, *map(str, flags)],
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
        )
        try:
            wait_until(self._has_started, "the server to start", timeout=300)
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        self.grpc_url = self._address("gRPC")
        self.http_url = self._address("HTTP")
        self.metrics_url = self._address("metrics")

    def log(self):
        with open(self._log.name, encoding="utf-8", errors="replace") as file:
            return file.read()

    def grpc_client(self, **options):
        import tritonclient.grpc

        return tritonclient.grpc.InferenceServerClient(self.grpc_url, **options)

    def http_client(self, **options):
        import tritonclient.http

        return tritonclient.http.InferenceServerClient(self.http_url, **options)

    def stop(self):
        """Sends SIGTERM and returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(timeout=60)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Fails unless the server exits cleanly, or the test has already collected its status."""
        with self._log:
            if self.process.returncode is None:
                assert self.stop() == 0, self.log()

    def _has_started(self):
        assert self.process.poll() is None, f"the server exited:\n{self.log()}"
        return "fuseserve has started" in self.log()

    def _address(self, endpoint):
        match = re.search(rf"{endpoint} is listening on (\S+)", self.log())
        return match and match.group(1)
