"""The model as each Python server runs it: frozen, in inference mode, on one thread."""

import numpy as np
import torch
from numpy.typing import NDArray

INPUT_WIDTH = 256
MAX_BATCH_SIZE = 64


class Model:
    def __init__(self, path: str) -> None:
        torch.set_num_threads(1)
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._module = torch.jit.freeze(torch.jit.load(path, self._device).eval())
        for rows in range(1, MAX_BATCH_SIZE + 1):  # Warms the JIT and the GPU's libraries.
            self(np.zeros((rows, INPUT_WIDTH), np.float32))

    @torch.inference_mode()
    def __call__(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        y: NDArray[np.float32] = self._module(torch.from_numpy(x).to(self._device)).cpu().numpy()
        return y

    def on_bytes(self, rows: list[bytes]) -> list[bytes]:
        x = np.frombuffer(bytearray().join(rows), np.float32).reshape(len(rows), -1)
        return [row.tobytes() for row in self(x)]
