"""Mixed requests, with cancellations and reloads. FUSESERVE_SOAK_REQUESTS sets how many."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from integration.api import Api, metric, resident_bytes
from integration.zoo import Scale
from support.repository import add_model, simple_config
from support.server import wait_until
from tritonclient.grpc import service_pb2, service_pb2_grpc

REQUESTS = int(os.environ.get("FUSESERVE_SOAK_REQUESTS", "10000"))
BURST = 50
CONFIG = simple_config([-1], extra="dynamic_batching {} instance_group { count: 2 }")


def make_burst(random):
    """Requests with their right answers. One in fifty has too many rows, and so has none."""
    widths = random.choice([1, 3, 64, 5000], BURST, p=[0.3, 0.3, 0.3, 0.1])
    rows = random.permutation([9, *random.integers(1, 5, BURST - 1)])
    arrays = [random.random(shape, np.float32) for shape in zip(rows, widths, strict=True)]
    return [(x, None if len(x) == 9 else (2 * x).tobytes()) for x in arrays]


def message(x):
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    return service_pb2.ModelInferRequest(
        model_name="m", inputs=[tensor], raw_input_contents=[x.tobytes()]
    )


def unary(stub, burst):
    calls = [stub.ModelInfer.future(message(x), timeout=300) for x, _ in burst]
    for call in calls[::10]:
        call.cancel()
    for call, (_, expected) in zip(calls, burst, strict=True):
        if call.cancelled():
            continue
        if expected is None:
            assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
        else:
            assert call.result().raw_output_contents == [expected]


def stream(stub, burst):
    replies = stub.ModelStreamInfer((message(x) for x, _ in burst), timeout=300)
    for reply, (_, expected) in zip(replies, burst, strict=True):
        assert list(reply.infer_response.raw_output_contents) == ([expected] if expected else [])
        assert bool(reply.error_message) == (expected is None)


def over_http(api, burst):
    for x, expected in burst:
        if expected is None:
            with api.fails("INVALID_ARGUMENT"):
                api.infer("m", x)
        else:
            assert api.infer("m", x).tobytes() == expected


def test_no_reply_is_wrong_or_lost_and_memory_stays_level(tmp_path, start_server):
    model_file = add_model(tmp_path, "m", Scale(), CONFIG) / "1" / "model.pt"
    server = start_server(tmp_path, "--model-control-mode=explicit", "--load-model=m")
    stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(server.grpc_url))
    control, reloading, clients = Api(server), threading.Lock(), threading.local()

    def send_burst(index):
        burst = make_burst(np.random.default_rng(index))
        if index % 20 == 0:
            with reloading:
                model_file.touch()
                control.client.load_model("m")
        if index % 10 == 1:
            clients.http = getattr(clients, "http", None) or Api(server, "http")
            over_http(clients.http, burst)
        else:
            (unary if index % 3 == 0 else stream)(stub, burst)

    bursts = range(REQUESTS // BURST)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send_burst, bursts[: len(bursts) // 4]))
        settled = resident_bytes(server)
        list(pool.map(send_burst, bursts[len(bursts) // 4 :]))
    growth = resident_bytes(server) - settled
    print(f"{server.log().count('is ready') - 1} reloads; memory grew by {growth >> 20} MiB")
    assert growth < 64 << 20
    wait_until(lambda: metric(server, "nv_inference_pending_request_count") == 0, "an empty queue")
