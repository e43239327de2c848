"""Keeps a request in flight for each of some slots of the shared regions "x" and "y".

Prints a line once it is connected, starts when it reads one, and then prints requests a second.
"""

import asyncio
import sys
import time

import grpc
from tritonclient.grpc import service_pb2

WARM_SECONDS = 0.3


def encode(model: str, rows: int, widths: tuple[int, int], slot: int) -> bytes:
    request = service_pb2.ModelInferRequest(model_name=model)
    x = request.inputs.add(name="x", datatype="FP32", shape=[rows, widths[0]])
    for tensor, width in zip((x, request.outputs.add(name="y")), widths, strict=True):
        tensor.parameters["shared_memory_region"].string_param = tensor.name
        tensor.parameters["shared_memory_byte_size"].int64_param = 4 * rows * width
        tensor.parameters["shared_memory_offset"].int64_param = 4 * rows * width * slot
    return bytes(request.SerializeToString())


async def send(address: str, requests: list[bytes], seconds: float) -> float:
    async with grpc.aio.insecure_channel(address) as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        await channel.channel_ready()
        print(flush=True)
        sys.stdin.readline()
        start = time.monotonic() + WARM_SECONDS

        async def replies(request: bytes) -> int:
            count = 0
            while True:
                await infer(request)
                if (now := time.monotonic()) > start + seconds:
                    return count
                count += now > start

        return sum(await asyncio.gather(*map(replies, requests))) / seconds


def main() -> None:
    address, model, rows, x_width, y_width, seconds, *slots = sys.argv[1:]
    requests = [encode(model, int(rows), (int(x_width), int(y_width)), int(slot)) for slot in slots]
    print(asyncio.run(send(address, requests, float(seconds))))


if __name__ == "__main__":
    main()
