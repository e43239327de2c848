"""How `infer` splits, joins and fails, against a server that the test controls."""

import os
import pty
import signal
import socket
import threading

import grpc
import numpy as np
import pytest
from client.harness import Cli, first_row, ramp
from support.server import wait_until


@pytest.mark.parametrize(
    ("max_batch_size", "options", "rows_sent"),
    [
        (8, [], [3, 8, 8]),
        (8, ["--max-message-bytes=100"], [1, 6, 6, 6]),
        (8, ["--rows-per-request=7"], [5, 7, 7]),
        (0, ["--max-message-bytes=100"], [19]),
        (None, [], [19]),
    ],
)
def test_splits_by_rows(echo, cli, max_batch_size, options, rows_sent):
    echo.max_batch_size = max_batch_size
    np.testing.assert_array_equal(cli.infer("m", ramp(19), *options), ramp(19))
    assert echo.rows_sent() == rows_sent


def test_requests_overlap_and_late_replies_keep_their_place(echo, cli):
    answered = [threading.Event() for _ in range(4)]
    answered[3].set()

    def answer_in_reverse(response, context):
        row = first_row(response)
        assert answered[row + 1].wait(60)
        context.add_callback(answered[row].set)

    echo.tamper = answer_in_reverse
    y = cli.infer("m", ramp(3), "--rows-per-request=1", "--concurrency=3")
    np.testing.assert_array_equal(y, ramp(3))


def test_without_an_output_file_the_first_values_are_printed(echo, cli):
    cli.save("x.npy", ramp(20) / 4)
    output, errors = cli.run("infer", "m", "-i", "x.npy", "--model-version=3")
    assert (output, errors) == ("y FP32 [20, 4]: 0 0.25 0.5 0.75 1 1.25 ...\n", "")
    assert {request.model_version for request in echo.requests} == {"3"}


def test_a_terminal_gets_a_progress_bar(cli):
    cli.save("x.npy", ramp(20))
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:
        with cli.start("infer", "m", "-i", "x.npy", stderr=stderr) as process:
            assert process.wait(60) == 0
        shown = b""
        while not shown.endswith(b"\n"):
            shown += terminal.read(4096)
    assert b" 33% 1/3 requests" in shown
    assert b"[########################] 100% 3/3 requests" in shown


def test_one_failure_cancels_the_rest_and_keeps_the_old_output(echo, cli):
    def fail_the_second(response, context):
        if first_row(response) == 8:
            context.abort(grpc.StatusCode.INTERNAL, "it broke\x1b[2J")
        echo.closing.wait()

    echo.tamper = fail_the_second
    cli.save("x.npy", ramp(800))
    (cli.folder / "y.npy").write_text("old")
    error = cli.error("infer", "m", "-i", "x.npy", "-o", "y.npy")
    assert error == "fuseserve-client: INTERNAL: it broke\\x1b[2J\n"
    assert len(echo.requests) <= 4
    assert (cli.folder / "y.npy").read_text() == "old"
    assert cli.files() == ["x.npy", "y.npy"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "z"}, "it lacks the output 'y'"),
        ({"datatype": "FP8"}, "'y' has the unknown type 'FP8'"),
        ({"shape": [2, 5]}, "'y' is FP32 [2, 5], which takes 40 bytes, but it has 32"),
        ({"shape": [-2, -4]}, "negative dimension"),
        ({"shape": [1, 8]}, "2 rows were sent, but 'y' has the shape [1, 8]"),
        ({"datatype": "BYTES"}, "string 0 of 'y' is cut short"),
        ({"contents": {"fp32_contents": [1]}}, "'y' has typed contents"),
        ({"shape": [2, 2, 2]}, "part of 'y' FP32 [10, 4], and another of 'y' FP32 [10, 2, 2]"),
    ],
)
def test_a_bad_reply_is_never_written(echo, cli, change, message):
    def spoil_the_last(response, _):
        if first_row(response) == 8:
            response.ClearField("outputs")
            response.outputs.add(**{"name": "y", "datatype": "FP32", "shape": [2, 4], **change})

    echo.tamper = spoil_the_last
    cli.save("x.npy", ramp(10))
    error = cli.error("infer", "m", "-i", "x.npy", "-o", "y.npy")
    assert message in error
    assert "model 'm'" in error
    assert cli.files() == ["x.npy"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_partial_file(echo, cli, number):
    echo.tamper = lambda *_: echo.closing.wait()
    cli.save("x.npy", ramp(20))
    with cli.start("infer", "m", "-i", "x.npy", "-o", "y.npy") as process:
        wait_until(lambda: echo.requests, "the first request")
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert cli.files() == ["x.npy"]


def test_a_silent_server_times_out(echo, cli):
    echo.tamper = lambda *_: echo.closing.wait()
    cli.save("x.npy", ramp(1))
    error = cli.error("infer", "m", "-i", "x.npy", "--timeout=0.3")
    assert f"{echo.url} did not answer within the timeout of 0.3 s" in error


def test_an_absent_server_is_named(tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{not_listening.getsockname()[1]}"
        assert f"cannot connect to {url}. Is the server running" in Cli(url, tmp_path).error("list")
        assert "as HOST:PORT" in Cli(f"http://{url}", tmp_path).error("list")


def test_a_refused_registration_leaves_no_shared_memory(cli):
    cli.save("x.npy", ramp(1))
    with cli.start("infer", "m", "-i", "x.npy", "--shared-memory") as process:
        assert b"needs --allow-client-shm" in process.communicate()[1]
    assert process.returncode == 1
    assert not [name for name in os.listdir("/dev/shm") if f"client-{process.pid}-" in name]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["lsit"],
        ["infer"],
        ["infer", "m", "--concurrency=0"],
        ["infer", "m", "--rows-per-request=-1"],
        ["load", "m", "--duration=nan"],
        ["load", "m", "--rate=1,5"],
    ],
)
def test_bad_usage_exits_with_2(cli, arguments):
    assert "--help" in cli.run(*arguments, status=2)[1]
