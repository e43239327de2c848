"""fuseserve's fused ops and modules, and an exporter of models for its server."""

from . import _library, ops  # noqa: F401  (the library is loaded first)
from .export import export_model
from .models.fused import GemmBiasRelu, MatmulDropoutSoftmax, MatmulLseMish, Softmax, Softplus

__all__ = [
    "GemmBiasRelu",
    "MatmulDropoutSoftmax",
    "MatmulLseMish",
    "Softmax",
    "Softplus",
    "export_model",
    "ops",
]
