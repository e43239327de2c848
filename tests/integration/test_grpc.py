"""Streams, and messages that tritonclient's helpers would not build."""

import asyncio
import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc.aio
from integration.api import Api
from integration.zoo import ramp
from numpy.testing import assert_array_equal
from tritonclient.grpc import service_pb2, service_pb2_grpc


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.grpc_url) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def request(model="any_width", datatype="FP32", shape=(1, 1), raw=(), contents=None, **fields):
    x = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents}
    return service_pb2.ModelInferRequest(
        model_name=model, inputs=[x], raw_input_contents=raw, **fields
    )


def test_typed_contents_are_answered_in_raw_form(stub):
    reply = stub.ModelInfer(
        request("same_INT8", "INT8", (1, 2), contents={"int_contents": [-3, 4]})
    )
    assert reply.raw_output_contents == [b"\xfd\x04"]
    reply = stub.ModelInfer(request("shout", "BYTES", contents={"bytes_contents": [b"hi"]}))
    assert reply.raw_output_contents == [b"\x03\0\0\0hi!"]


@pytest.mark.parametrize(
    ("message", "fragment"),
    [
        (request(raw=[b"1234"], contents={"fp32_contents": [1]}), "cannot be combined"),
        (request(raw=[b"1234", b""]), "expected 1 entries in raw_input_contents, got 2"),
        (request(), "expected 4 bytes"),
        (request(datatype="FLOAT", raw=[b"1234"]), "got 'FLOAT'"),
        (request("same_INT8", "INT8", contents={"int_contents": [300]}), "cannot hold 300"),
        (request("shout", "BYTES", raw=[b"\xff\xff\xff\xffab"]), "claims 4294967295 bytes"),
        (request(shape=[1] * 100, raw=[b"1234"]), "at most 64 dimensions"),
        (request(raw=[b"1234"], parameters={"triton_x": {"bool_param": True}}), "reserved"),
        (request(raw=[b"1234"], parameters={"priority": {"int64_param": -1}}), "'priority'"),
        (request(raw=[b"1234"], outputs=[{"name": "y"}] * 5000), "at most 4096 tensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_requests(stub, message, fragment):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(message)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert fragment in caught.value.details()


def test_bytes_that_are_no_message(server):
    with grpc.insecure_channel(server.grpc_url) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(b"\xff\xff\xff")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_stream_keeps_its_order_and_survives_errors(server):
    api = Api(server)
    replies = queue.Queue()
    api.client.start_stream(lambda result, error: replies.put(error or result))
    # Mixed widths are batched out of order, and the widest are sent without a copy.
    arrays = [ramp(9 if i % 50 == 7 else 1, (1, 2, 6000)[i % 3], start=i) for i in range(300)]
    for x in arrays:
        api.client.async_stream_infer(
            "any_width", api.inputs(x=x), enable_empty_final_response=True
        )
    for x in arrays:
        reply = replies.get(timeout=60)
        if len(x) == 9:
            assert "from 1 to 8, got 9" in reply.message()
        else:
            assert_array_equal(reply.as_numpy("y"), 2 * x)
            assert reply.get_response().parameters["triton_final_response"].bool_param
    api.client.stop_stream()


def test_a_stream_takes_more_requests_than_it_holds_at_once(stub):
    messages = (request(raw=[np.float32(i).tobytes()]) for i in range(5000))
    values = [
        np.frombuffer(reply.infer_response.raw_output_contents[0], np.float32).item()
        for reply in stub.ModelStreamInfer(messages)
    ]
    assert values == list(range(0, 10000, 2))


def test_the_grpc_error_header_ends_a_stream_with_a_status(stub):
    messages = [request(raw=[b"\0\0\0\0"]), request(raw=[b"short"]), request(raw=[b"\0\0\0\0"])]
    replies = stub.ModelStreamInfer(iter(messages), metadata=[("triton_grpc_error", "true")])
    assert not next(replies).error_message
    with pytest.raises(grpc.RpcError) as caught:
        next(replies)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_an_asyncio_stream(server):
    async def requests():
        for i in range(5):
            inputs = Api(server).inputs(x=ramp(1, 4, start=i))
            yield {"model_name": "double", "inputs": inputs, "request_id": str(i)}

    async def run():
        async with tritonclient.grpc.aio.InferenceServerClient(server.grpc_url) as client:
            return [
                (result.get_response().id, result.as_numpy("y")[0, 0])
                async for result, _ in client.stream_infer(requests())
            ]

    assert asyncio.run(run()) == [(str(i), 2 * i) for i in range(5)]
