"""Serves $MODEL with $WORKERS mosec workers. The arguments are mosec's own."""

import os

from mosec import Server, Worker

from .model import MAX_BATCH_SIZE, Model


class RawRows(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._model = Model(os.environ["MODEL"])
        print("the worker has loaded", flush=True)

    def deserialize(self, data: bytes) -> bytes:
        return data

    def serialize(self, data: bytes) -> bytes:
        return data

    def forward(self, rows: list[bytes]) -> list[bytes]:
        return self._model.on_bytes(rows)


if __name__ == "__main__":
    server = Server()
    workers = int(os.environ["WORKERS"])
    server.append_worker(RawRows, num=workers, max_batch_size=MAX_BATCH_SIZE, max_wait_time=1)
    server.run()
