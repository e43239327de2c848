"""Runs fuseserve-client, and a scripted server for the behaviour that a real one cannot show."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from support.paths import CLIENT
from tritonclient.grpc import service_pb2, service_pb2_grpc


class Cli:
    """fuseserve-client, aimed at one server and working in one folder."""

    def __init__(self, url, folder):
        self.url = url
        self.folder = folder

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [CLIENT, f"--url={self.url}", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, **options)

    def run(self, *arguments, status=0):
        """Returns standard output and standard error, having checked the exit status."""
        with self.start(*arguments) as process:
            try:
                output, errors = (text.decode() for text in process.communicate(timeout=300))
            finally:
                process.kill()
        assert process.returncode == status, output + errors
        return output, errors

    def error(self, *arguments):
        return self.run(*arguments, status=1)[1]

    def save(self, name, array):
        np.save(self.folder / name, array)

    def load(self, name):
        return np.load(self.folder / name)

    def infer(self, model, x, *options):
        self.save("x.npy", x)
        self.run("infer", model, "-i", "x.npy", "-o", "y.npy", *options)
        return self.load("y.npy")

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())


class EchoServer(service_pb2_grpc.GRPCInferenceServiceServicer):
    """Serves any model name, and answers the input `x` with the same tensor as `y`.

    Tests set `datatype`, `shape` and `max_batch_size` (None: there is no config call), and
    `tamper(response, context)`, which sees each answer before it is sent.
    """

    def __init__(self, credentials=None):
        self.datatype = "FP32"
        self.shape = [-1, 4]
        self.max_batch_size = 8
        self.tamper = lambda response, context: None
        self.requests = []
        self.closing = threading.Event()  # A `tamper` that stalls waits on this.
        self._server = grpc.server(ThreadPoolExecutor(16))
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(self, self._server)
        if credentials:
            port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = self._server.add_insecure_port("127.0.0.1:0")
        self.url = f"127.0.0.1:{port}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.stop(None).wait()

    def rows_sent(self):
        return sorted(request.inputs[0].shape[0] for request in self.requests)

    def ServerLive(self, request, context):
        return service_pb2.ServerLiveResponse(live=True)

    def ModelMetadata(self, request, context):
        tensor = {"datatype": self.datatype, "shape": self.shape}
        return service_pb2.ModelMetadataResponse(
            name=request.name, inputs=[{"name": "x", **tensor}], outputs=[{"name": "y", **tensor}]
        )

    def ModelConfig(self, request, context):
        if self.max_batch_size is None:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "no such call")
        return service_pb2.ModelConfigResponse(config={"max_batch_size": self.max_batch_size})

    def ModelInfer(self, request, context):
        self.requests.append(request)
        x = request.inputs[0]
        response = service_pb2.ModelInferResponse(
            outputs=[{"name": "y", "datatype": x.datatype, "shape": x.shape}],
            raw_output_contents=request.raw_input_contents,
        )
        self.tamper(response, context)
        return response


def ramp(rows, width=4):
    """Float32 rows that all differ."""
    return np.arange(rows * width, dtype=np.float32).reshape(rows, width)


def first_row(response, width=4):
    """Which row of a ramp an answer starts with."""
    return int(np.frombuffer(response.raw_output_contents[0], np.float32)[0]) // width
