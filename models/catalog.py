"""The table of reference models and their small and full sizes."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

Kind = Literal["stock", "fused"]
Size = Literal["small", "full"]
KINDS: tuple[Kind, ...] = ("stock", "fused")
SIZES: tuple[Size, ...] = ("small", "full")


@dataclass(frozen=True)
class ModelSize:
    """A model maps `rows` x `input_width` to `rows` x `output_width`."""

    rows: int
    input_width: int
    output_width: int
    arguments: Mapping[str, Any] = field(default_factory=dict)  # For the constructor.

    @property
    def input_shape(self) -> tuple[int, int]:
        return (self.rows, self.input_width)


@dataclass(frozen=True)
class ReferenceModel:
    name: str
    class_name: str  # In both stock.py and fused.py.
    sizes: Mapping[Size, ModelSize]

    def module_class(self, kind: Kind) -> type[nn.Module]:
        # Imported late, so that the stock models work without the ops library.
        module = importlib.import_module(f".{kind}", __package__)
        found: type[nn.Module] = getattr(module, self.class_name)
        return found

    def build(self, kind: Kind, size: Size, seed: int = 0) -> nn.Module:
        """The module on the CPU, in eval mode. One seed gives both kinds the same weights."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.module_class(kind)(**self.sizes[size].arguments).eval()

    def sample_input(
        self,
        size: Size,
        rows: int | None = None,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> Tensor:
        """Float32, uniform on [0, 1), with the size's own number of rows unless one is given."""
        shape = self.sizes[size]
        # Offset from the weights' seed: the same stream would make inputs a copy of the weights.
        generator = torch.Generator(device).manual_seed(seed + 1_000_003)
        rows = shape.rows if rows is None else rows
        return torch.rand(rows, shape.input_width, generator=generator, device=device)


_ROW_WISE: Mapping[Size, ModelSize] = {
    "small": ModelSize(64, 1024, 1024),
    "full": ModelSize(4096, 393216, 393216),
}

MODELS: Mapping[str, ReferenceModel] = {
    model.name: model
    for model in (
        ReferenceModel("softplus", "Softplus", _ROW_WISE),
        ReferenceModel("softmax", "Softmax", _ROW_WISE),
        ReferenceModel(
            "gemm_bias_relu",
            "GemmBiasRelu",
            {
                "small": ModelSize(
                    64, 256, 128, {"in_features": 256, "out_features": 128, "bias_shape": (128,)}
                ),
                "full": ModelSize(1024, 8192, 8192),
            },
        ),
        ReferenceModel(
            "matmul_dropout_softmax",
            "MatmulDropoutSoftmax",
            {
                "small": ModelSize(64, 256, 128, {"in_features": 256, "out_features": 128}),
                "full": ModelSize(128, 16384, 16384),
            },
        ),
        ReferenceModel(
            "matmul_lse_mish",
            "MatmulLseMish",
            {
                "small": ModelSize(64, 256, 1, {"input_size": 256, "hidden_size": 128}),
                "full": ModelSize(1024, 8192, 1),
            },
        ),
    )
}
