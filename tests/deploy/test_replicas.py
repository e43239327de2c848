"""Two replicas behind Traefik are restarted in turn under load, as Kubernetes would do it."""

import json
import signal

import yaml
from client.harness import Cli
from deploy.tools import free_port, running, tool
from support.server import wait_until

from models import MODELS, export_repository


def served(server):
    return server.grpc_client().get_inference_statistics("softmax").model_stats[0].inference_count


def route_to(replicas, folder):
    servers = [{"url": f"h2c://{replica.grpc_url}"} for replica in replicas]
    routes = {
        "routers": {"all": {"rule": "PathPrefix(`/`)", "service": "replicas"}},
        "services": {"replicas": {"loadBalancer": {"servers": servers}}},
    }
    (folder / "next").write_text(yaml.safe_dump({"http": routes}))
    (folder / "next").replace(folder / "routes.yaml")


def has_all_the_traffic(replica, other):
    """Whether `replica` serves a run of requests with none for `other`."""
    before, others_before = served(replica), served(other)
    wait_until(lambda: served(replica) > before + 100, "a replica to get requests")
    return served(other) == others_before


def test_a_rolling_restart_loses_no_request(tmp_path, start_server):
    program, address = tool("traefik"), f"127.0.0.1:{free_port()}"
    repository, routes = tmp_path / "models", tmp_path / "routes"
    routes.mkdir()
    export_repository(repository, names=["softmax"], kinds=["fused"])
    cli = Cli(address, tmp_path)
    x = MODELS["softmax"].sample_input("small")
    cli.save("x.npy", x.numpy())
    cli.save("y.npy", x.double().softmax(1).numpy())
    replicas = [start_server(repository), start_server(repository)]

    def is_proxy_up():
        with cli.start("ready") as probe:
            return probe.wait() == 0

    def restart(index):
        old, other = replicas[index], replicas[1 - index]
        wait_until(lambda: served(old) > 20, "a replica to get requests")
        route_to([other], routes)
        # This is what a pod's drain delay waits for.
        wait_until(lambda: has_all_the_traffic(other, old), "the proxy to drop a replica")
        assert old.stop() == 0
        replicas[index] = start_server(repository)
        route_to(replicas, routes)
        wait_until(lambda: served(replicas[index]) > 20, "the new replica to get requests")

    route_to(replicas, routes)
    with running(
        program,
        f"--entrypoints.grpc.address={address}",
        f"--providers.file.directory={routes}",
        "--providers.providersThrottleDuration=100ms",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
    ):
        wait_until(is_proxy_up, "the proxy to start")
        load = ["load", "softmax", "-i", "x.npy", "--expect=y.npy", "--rate=200", "--json"]
        with cli.start(*load, "--warmup=0", "--duration=300") as client:
            try:
                restart(0)
                restart(1)
            finally:
                client.send_signal(signal.SIGINT)
            report = json.loads(client.communicate()[0])
    assert report["failures"] == {}
    assert report["succeeded"] > 200


def test_a_maximum_connection_age_fails_no_request(tmp_path, start_server):
    export_repository(tmp_path / "models", names=["softmax"], kinds=["fused"])
    cli = Cli(start_server(tmp_path / "models", "--grpc-max-connection-age=200").grpc_url, tmp_path)
    cli.save("x.npy", MODELS["softmax"].sample_input("small").numpy())
    output, _ = cli.run(
        "load", "softmax", "-i", "x.npy", "--concurrency=8", "--duration=1", "--json"
    )
    assert json.loads(output)["failures"] == {}
