"""fuseserve-client and the client library against the real server."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
import torch
from client.harness import Cli, ramp
from support.paths import BUILD_DIR
from support.repository import add_model, simple_config, tensor
from support.server import Server, wait_until

from models import KINDS, MODELS, export_repository, served_name

EITHER_TRANSPORT = pytest.mark.parametrize(
    "transport", [[], ["--shared-memory"]], ids=["message", "shared-memory"]
)


class Scale(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class Pair(torch.nn.Module):
    def forward(self, values, counts):
        return values * counts, counts.repeat(1, 3)


class Shout(torch.nn.Module):
    def forward(self, x: list[str]) -> list[str]:
        return [text + "!" for text in x]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    export_repository(repository)
    versions = simple_config(extra="version_policy { all {} }")
    add_model(repository, "scale", Scale(2), versions, version=1)
    add_model(repository, "scale", Scale(3), versions, version=2)
    add_model(repository, "wide", Scale(2), simple_config(dims=[-1], max_batch_size=0))
    pair = (
        'backend: "pytorch" max_batch_size: 8\n'
        + tensor("input", "values", "FP32", [4])
        + tensor("input", "counts", "INT32", [1])
        + tensor("output", "product__0", "FP32", [4])
        + tensor("output", "copies__1", "INT32", [-1])
    )
    add_model(repository, "pair", Pair(), pair)
    text = 'backend: "pytorch" max_batch_size: 2\n' + "".join(
        tensor(kind, name, "STRING", [1], "reshape { shape: [] }")
        for kind, name in (("input", "x"), ("output", "y"))
    )
    add_model(repository, "shout", Shout(), text)
    with Server(repository, "--allow-client-shm") as running:
        yield running


@pytest.fixture
def cli(server, tmp_path):
    return Cli(server.grpc_url, tmp_path)


def registered_regions(server):
    return list(server.grpc_client().get_system_shared_memory_status().regions)


def test_ready(cli):
    assert cli.run("ready") == cli.run("ready", "scale") == ("ready\n", "")
    assert "model 'absent' is not ready" in cli.error("ready", "absent")


def test_list(cli):
    header, *rows = (line.split() for line in cli.run("list")[0].splitlines())
    assert header == ["NAME", "VERSION", "STATE"]
    assert ["scale", "2", "READY"] in rows
    assert {row[0] for row in rows} >= set(MODELS)


def test_metadata_and_config(cli):
    assert [line.split(maxsplit=1) for line in cli.run("metadata", "scale")[0].splitlines()] == [
        ["name", "scale"],
        ["versions", "1, 2"],
        ["platform", "pytorch_libtorch"],
        ["max_batch_size", "8"],
        ["input", "x  FP32  [-1, 4]"],
        ["output", "y  FP32  [-1, 4]"],
    ]
    assert json.loads(cli.run("config", "scale")[0])["max_batch_size"] == 8


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", MODELS)
def test_reference_models_on_more_rows_than_a_batch(cli, name, kind):
    x = MODELS[name].sample_input("small", rows=150)
    with torch.no_grad():
        expected = MODELS[name].build("stock", "small").double()(x.double()).numpy()
    y = cli.infer(served_name(name, kind), x.numpy())
    assert y.shape == expected.shape
    errors = np.linalg.norm(y - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < 1e-6


def test_versions(cli):
    np.testing.assert_array_equal(cli.infer("scale", ramp(2)), ramp(2) * 3)
    np.testing.assert_array_equal(cli.infer("scale", ramp(2), "--model-version=1"), ramp(2) * 2)
    assert "NOT_FOUND" in cli.error("metadata", "scale", "--model-version=7")
    assert "unknown model" in cli.error("infer", "absent")


@EITHER_TRANSPORT
def test_several_inputs_and_outputs(server, cli, transport):
    counts = np.arange(43, dtype=np.int32).reshape(43, 1)
    cli.save("v.npy", ramp(43))
    cli.save("c.npy", counts)
    inputs = ["-i", "counts=c.npy", "-i", "values=v.npy"]
    cli.run("infer", "pair", *inputs, "-o", "copies__1=b.npy", "-o", "product__0=a.npy", *transport)
    np.testing.assert_array_equal(cli.load("a.npy"), ramp(43) * counts)
    np.testing.assert_array_equal(cli.load("b.npy"), counts.repeat(3, axis=1), strict=True)
    assert "say which input of model 'pair' it is" in cli.error("infer", "pair", "-i", "v.npy")


@EITHER_TRANSPORT
def test_strings(cli, transport):
    y = cli.infer("shout", np.array([["a"], [""], ["naïve"]]), *transport)
    assert np.strings.decode(y, "utf-8").tolist() == [["a!"], ["!"], ["naïve!"]]


def test_a_message_may_exceed_grpcs_default_limit(cli):
    x = np.arange(5_000_000, dtype=np.float32)
    np.testing.assert_array_equal(cli.infer("wide", x), x * 2)


@EITHER_TRANSPORT
@pytest.mark.parametrize("mode", [[], ["--rate=200"]], ids=["closed-loop", "fixed-rate"])
def test_load_agrees_with_the_servers_statistics(cli, transport, mode):
    def rows_served():
        (statistics,) = json.loads(cli.run("stats", "softmax")[0])["model_stats"]
        return int(statistics.get("inference_count", 0))

    x = MODELS["softmax"].sample_input("small")
    cli.save("x.npy", x.numpy())
    cli.save("y.npy", x.double().softmax(1).numpy())
    before = rows_served()
    options = ["--concurrency=8", "--warmup=0", "--duration=0.3", "--json", *transport, *mode]
    report = json.loads(cli.run("load", "softmax", "-i", "x.npy", "--expect=y.npy", *options)[0])
    assert report["failed"] == 0
    assert report["succeeded"] == rows_served() - before > 0


def test_shared_memory_is_released_after_success_and_after_a_signal(server, cli):
    cli.infer("scale", ramp(20), "--shared-memory")
    assert not registered_regions(server)

    with cli.start("load", "scale", "-i", "x.npy", "--shared-memory", "--duration=100") as process:
        (region,) = wait_until(lambda: registered_regions(server), "the registration")
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not registered_regions(server)
    assert region not in os.listdir("/dev/shm")


def test_the_library_joins_replies_in_memory(server, cli):
    cli.save("x.npy", ramp(21))
    program = BUILD_DIR / "tests" / "examples" / "client_library_example"
    subprocess.run(
        [program, server.grpc_url, "scale", "x.npy", "y.npy"], cwd=cli.folder, check=True
    )
    np.testing.assert_array_equal(cli.load("y.npy"), ramp(21) * 3, strict=True)
