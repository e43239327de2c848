"""TLS, mutual TLS and bearer tokens."""

import re
import shutil
import subprocess

import grpc
import numpy as np
import pytest
from client.harness import Cli, EchoServer, ramp


def self_signed(folder, name):
    """Writes NAME.key and NAME.pem, valid for 127.0.0.1, and returns their content."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl program")
    command = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 1 "
        f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return (folder / f"{name}.key").read_bytes(), (folder / f"{name}.pem").read_bytes()


def test_mutual_tls_needs_both_sides_to_trust_the_other(tmp_path):
    server_identity = self_signed(tmp_path, "server")
    _, client_certificate = self_signed(tmp_path, "client")
    credentials = grpc.ssl_server_credentials([server_identity], client_certificate, True)
    trust, identity = (
        "--tls-root-cert=server.pem",
        ["--tls-cert=client.pem", "--tls-key=client.key"],
    )
    with EchoServer(credentials) as server:
        cli = Cli(server.url, tmp_path)
        np.testing.assert_array_equal(cli.infer("m", ramp(20), trust, *identity), ramp(20))
        assert "plain gRPC port" in cli.error("metadata", "m")
        assert "cannot connect" in cli.error("metadata", "m", *identity)
        # Under TLS 1.3 the refusal may arrive only after the client has seen a connection.
        assert re.search("cannot connect|UNAVAILABLE", cli.error("metadata", "m", trust))
        assert "both a certificate and its key" in cli.error("metadata", "m", trust, identity[0])


def test_a_token_file_may_end_as_editors_leave_it(echo, cli):
    headers = []
    echo.tamper = lambda _, context: headers.append(dict(context.invocation_metadata()))
    (cli.folder / "token").write_bytes(b"\xef\xbb\xbfexample\r\n")
    cli.infer("m", ramp(1), "--token-file=token")
    assert headers[0]["authorization"] == "Bearer example"

    (cli.folder / "token").write_text("two\nlines")
    assert "one line of printable ASCII" in cli.error("list", "--token-file=token")
