"""Serves $MODEL with Triton's own core, as "mlp". The arguments are the HTTP and gRPC ports."""

import os
import sys
from typing import Any

import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import DynamicBatcher, ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

from .model import MAX_BATCH_SIZE, Model


def main() -> None:
    model = Model(os.environ["MODEL"])

    def infer(x: Any) -> dict[str, Any]:
        return {"y": model(x)}

    config = TritonConfig(
        http_address="127.0.0.1",
        http_port=int(sys.argv[1]),
        grpc_address="127.0.0.1",
        grpc_port=int(sys.argv[2]),
        allow_metrics=False,
    )
    with Triton(config=config) as triton:
        triton.bind(
            model_name="mlp",
            infer_func=[batch(infer) for _ in range(int(os.environ["WORKERS"]))],
            inputs=[Tensor(name="x", dtype=np.float32, shape=(-1,))],
            outputs=[Tensor(name="y", dtype=np.float32, shape=(-1,))],
            config=ModelConfig(max_batch_size=MAX_BATCH_SIZE, batcher=DynamicBatcher()),
        )
        print("the worker has loaded", flush=True)
        triton.serve()


if __name__ == "__main__":
    main()
