"""The dashboard's and the autoscaler's queries give values from a real Prometheus."""

import json
import math
import urllib.error
import urllib.parse
import urllib.request

import pytest
import torch
import yaml
from client.harness import Cli
from deploy.tools import DEPLOY, free_port, read_yaml, running, tool
from support.server import Server, wait_until

from models import MODELS, export_repository

DASHBOARD = json.loads((DEPLOY / "compose" / "grafana" / "fuseserve.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture(scope="module")
def finite_values(tmp_path_factory):
    """Gives a function that waits for a query to have finite values, while a server is in use."""
    program, folder = tool("prometheus"), tmp_path_factory.mktemp("monitoring")
    address = f"127.0.0.1:{free_port()}"
    export_repository(folder / "models", names=["softmax"], kinds=["fused"])
    with Server(folder / "models") as server:
        config = read_yaml("compose/prometheus.yaml")
        config["global"]["scrape_interval"] = "1s"
        labels = {"namespace": "demo", "pod": "one"}
        config["scrape_configs"][0]["static_configs"] = [
            {"targets": [server.metrics_url], "labels": labels}
        ]
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        cli = Cli(server.grpc_url, folder)

        def query(expression):
            cli.infer("softmax", MODELS["softmax"].sample_input("small").numpy())
            parameters = urllib.parse.urlencode({"query": expression})
            try:
                with urllib.request.urlopen(f"http://{address}/api/v1/query?{parameters}") as reply:
                    results = json.load(reply)["data"]["result"]
            except urllib.error.URLError as error:
                assert getattr(error, "code", 503) == 503, expression  # Still starting.
                return []
            return [value for item in results if math.isfinite(value := float(item["value"][1]))]

        with running(
            program,
            f"--config.file={folder}/prometheus.yaml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={address}",
        ):
            yield lambda expression: wait_until(lambda: query(expression), expression)


@pytest.mark.parametrize("query", QUERIES)
def test_dashboard_query(finite_values, query):
    if "nv_gpu_" in query and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    assert min(finite_values(query.replace("$__rate_interval", "1m"))) >= 0


def test_autoscaling_query(finite_values):
    (rule,) = read_yaml("helm/prometheus-adapter-values.yaml")["rules"]["custom"]
    assert finite_values(rule["seriesQuery"])
    query = rule["metricsQuery"].replace("<<.GroupBy>>", "pod")
    assert len(finite_values(query.replace("<<.LabelMatchers>>", 'pod="one"') + " > 0")) == 1
