"""A TorchServe handler that serves $MODEL."""

import functools
import os
from typing import Any

from bench.serving.peer_servers.model import Model


@functools.cache
def _model() -> Model:
    return Model(os.environ["MODEL"])


def handle(requests: list[dict[str, bytes]] | None, _context: Any) -> list[bytes] | None:
    model = _model()
    return None if requests is None else model.on_bytes([request["body"] for request in requests])
