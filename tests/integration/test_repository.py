"""Loading, reloading and unloading while the server runs."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from integration.api import Api, resident_bytes
from integration.zoo import Scale, parameter, ramp
from support.repository import add_model, simple_config
from support.server import Server, wait_until

BATCHING = simple_config(extra="dynamic_batching {}")


def factor(api, model, **options):
    """What a Scale model multiplies by."""
    return api.infer(model, ramp(1, 4, start=1), **options)[0, 0]


@contextmanager
def constant_load(server, model):
    """Calls the model from several threads. Any error fails the test. Gives the factors seen."""
    stop, seen = threading.Event(), set()

    def call(transport):
        api = Api(server, transport)
        while not stop.is_set():
            seen.add(factor(api, model))

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call, transport) for transport in ("grpc", "grpc", "http")]
        try:
            wait_until(lambda: seen, "a first reply")
            yield seen
        finally:
            stop.set()
        for caller in callers:
            caller.result()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("explicit")


@pytest.fixture(scope="module")
def explicit(root):
    add_model(root, "at_start", Scale(), BATCHING)
    add_model(root, "not_at_start", Scale(), BATCHING)
    with Server(root, "--model-control-mode=explicit", "--load-model=at_start") as server:
        yield server


@pytest.fixture
def control(explicit, transport):
    return Api(explicit, transport)


@pytest.fixture
def name(request):
    """A model name of this test's own."""
    return request.node.name


def entries(api, name):
    return [entry for entry in api.index() if entry["name"] == name]


def test_only_the_named_models_load_at_start(control):
    assert entries(control, "at_start") == [{"name": "at_start", "version": "1", "state": "READY"}]
    assert entries(control, "not_at_start") == [{"name": "not_at_start"}]


def test_load_and_unload(control, root, name):
    add_model(root, name, Scale(5.0), BATCHING)
    control.client.load_model(name)
    assert factor(control, name) == 5
    control.client.unload_model(name)
    assert entries(control, name) == [
        {"name": name, "version": "1", "state": "UNAVAILABLE", "reason": "unloaded"}
    ]
    with control.fails("NOT_FOUND", "Request for unknown model"):
        factor(control, name)
    with control.fails("UNAVAILABLE", "not ready"):
        factor(control, name, model_version="1")
    assert control.client.is_server_ready()


def test_load_is_refused_outside_explicit_mode(api):
    with api.fails("UNAVAILABLE", "--model-control-mode=explicit"):
        api.client.load_model("double")
    with api.fails("UNAVAILABLE"):
        api.client.unload_model("double")


def test_only_names_in_the_repository_load(explicit, root):
    api = Api(explicit)
    with api.fails("INTERNAL", "'absent'", "not in the model repository"):
        api.client.load_model("absent")
    for name in (
        f"../{root.name}/not_at_start",
        str(root / "not_at_start"),
        "..",
        f"http://{explicit.http_url}/m",
    ):
        with api.fails("INVALID_ARGUMENT", "not a path or URL"):
            api.client.load_model(name)


def test_a_load_call_may_bring_a_config_but_no_code(control, root, name):
    add_model(root, name, Scale(), BATCHING)
    control.client.load_model(name)
    config = Api.json(control, "get_model_config", name)
    config = {**config.get("config", config), "max_batch_size": 16}
    control.client.load_model(name, config=json.dumps(config))
    assert control.infer(name, ramp(16, 4)).shape == (16, 4)

    with control.fails("UNIMPLEMENTED", "cannot be uploaded"):
        control.client.load_model(name, config=json.dumps(config), files={"file:2/model.pt": b"x"})
    config["model_operations"] = {"op_library_filename": [str(root / name / "1" / "model.pt")]}
    with control.fails("INVALID_ARGUMENT", "may not add the op library"):
        control.client.load_model(name, config=json.dumps(config))
    with control.fails("INVALID_ARGUMENT", "config is not valid"):
        control.client.load_model(name, config="{")
    with control.fails("INVALID_ARGUMENT", "at most 100 levels of nesting"):
        control.client.load_model(name, config='{"input":' + "[" * 100_000 + "]" * 100_000 + "}")
    assert control.infer(name, ramp(16, 4)).shape == (16, 4)


def test_a_failed_load_leaves_the_old_version_serving(control, root, name):
    folder = add_model(root, name, Scale(3.0), BATCHING)
    control.client.load_model(name)
    (folder / "2").mkdir()
    torch.save(torch.nn.Linear(2, 2).state_dict(), folder / "2" / "model.pt")
    with control.fails("INVALID_ARGUMENT", "version 2", "state_dict"):
        control.client.load_model(name)
    assert factor(control, name) == 3
    assert [entry["state"] for entry in entries(control, name)] == ["READY", "UNAVAILABLE"]


def test_a_hundred_reloads_under_load_lose_no_request(explicit, root, name):
    api = Api(explicit)
    add_model(root, name, Scale(1.0), BATCHING)
    api.client.load_model(name)
    with constant_load(explicit, name) as seen:
        for step in range(2, 102):
            # Alternately a new version, and the same version replaced.
            add_model(root, name, Scale(float(step)), version=step // 2 + 1)
            api.client.load_model(name)
            assert factor(api, name) == step
    assert seen <= set(range(1, 102))
    assert len(seen) > 1


def test_memory_levels_off_over_a_hundred_loads(explicit, root, name):
    api = Api(explicit)
    width = 1024  # 4 MB of weights, so that a hundred copies would show.
    add_model(
        root,
        name,
        torch.nn.Linear(width, width),
        simple_config([width], extra=parameter("FUSION", "false")),
    )

    def cycle(times):
        for _ in range(times):
            api.client.load_model(name)
            api.infer(name, ramp(1, width))
            api.client.unload_model(name)
        return resident_bytes(explicit)

    settled = cycle(25)
    assert cycle(75) - settled < 100 << 20


def test_poll_mode_follows_the_disk(tmp_path, start_server):
    repository = tmp_path / "models"
    folder = add_model(repository, "m", Scale(1.0), BATCHING)
    server = start_server(repository, "--model-control-mode=poll", "--repository-poll-secs=1")
    api = Api(server)
    whole = (add_model(tmp_path, "next", Scale(2.0)) / "1" / "model.pt").read_bytes()
    with constant_load(server, "m") as seen:
        (folder / "2").mkdir()
        (folder / "2" / "model.pt").write_bytes(whole[: len(whole) // 2])
        wait_until(lambda: "keeps serving" in server.log(), "the half-copied version to fail")
        assert api.client.is_server_ready()
        (folder / "2" / "model.pt").write_bytes(whole)
        wait_until(lambda: 2 in seen, "the new version to take over")
    wait_until(lambda: not api.client.is_model_ready("m", "1"), "the old version to go")

    add_model(repository, "added", Scale(7.0), BATCHING)
    shutil.rmtree(folder)
    wait_until(lambda: [e["name"] for e in api.index()] == ["added"], "the removed model to go")
    wait_until(lambda: api.client.is_model_ready("added"), "the added model")


def test_several_repositories(tmp_path, start_server):
    for repository, model in [("a", "first"), ("b", "second"), ("a", "both"), ("b", "both")]:
        add_model(tmp_path / repository, model, Scale(), BATCHING)
    api = Api(start_server(tmp_path / "a", f"--model-store={tmp_path / 'b'}"))
    assert (factor(api, "first"), factor(api, "second")) == (2, 2)
    assert "is in both" in entries(api, "both")[0]["reason"]
    assert not api.client.is_server_ready()
