"""The five reference models, each as a stock module and as a drop-in fused one."""

from .catalog import KINDS, MODELS, SIZES, Kind, ModelSize, ReferenceModel, Size
from .ops import load_ops, ops_library_path
from .repository import export_model, export_repository, served_name

__all__ = [
    "KINDS",
    "MODELS",
    "SIZES",
    "Kind",
    "ModelSize",
    "ReferenceModel",
    "Size",
    "export_model",
    "export_repository",
    "load_ops",
    "ops_library_path",
    "served_name",
]
