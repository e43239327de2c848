"""The exporter writes a repository that Triton's schema and TorchScript both accept."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from models import KINDS, MODELS, export, served_name

FUSED_OPS = {
    "softplus": "fuseserve::softplus",
    "softmax": "fuseserve::softmax",
    "gemm_bias_relu": "fuseserve::linear_bias_relu",
    "matmul_dropout_softmax": "fuseserve::linear_dropout_softmax",
    "matmul_lse_mish": "fuseserve::linear_logsumexp_mish",
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("exported")
    export.main([str(root / "models"), f"--inputs={root / 'inputs'}", "--max-queue-delay-us=50"])
    return root


def read_config(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", MODELS)
def test_file_config_and_sample_agree(exported, name, kind):
    folder = exported / "models" / served_name(name, kind)
    config = read_config(folder)
    x = torch.from_numpy(np.load(exported / "inputs" / f"{name}.npy"))
    y = torch.jit.load(folder / "1" / "model.pt")(x)

    assert config.name == folder.name
    assert config.dynamic_batching.max_queue_delay_microseconds == 50
    assert x.shape == (config.max_batch_size, *config.input[0].dims)
    assert y.shape == (config.max_batch_size, *config.output[0].dims)
    torch.testing.assert_close(y, MODELS[name].build(kind, "small")(x), rtol=1e-6, atol=0)


@pytest.mark.parametrize("name", MODELS)
def test_a_fused_file_holds_one_op_and_a_stock_file_none_of_ours(exported, name):
    def ops(kind):
        module = torch.jit.load(exported / "models" / served_name(name, kind) / "1" / "model.pt")
        return [op for op in torch.jit.export_opnames(module) if not op.startswith("prim::")]

    assert ops("fused") == [FUSED_OPS[name]]
    assert all(op.startswith("aten::") for op in ops("stock"))


def test_a_full_size_model_takes_the_whole_input_as_one_batch(tmp_path):
    export.main([str(tmp_path), "--size=full", "--kind=fused", "--model=softmax"])
    assert [path.name for path in tmp_path.iterdir()] == ["softmax"]
    config = read_config(tmp_path / "softmax")
    assert (config.max_batch_size, *config.input[0].dims) == (4096, 393216)
    assert config.HasField("dynamic_batching")


def test_without_the_ops_library_stock_models_export_and_fused_ones_say_why(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "models.export", tmp_path / "models", "--model=softplus"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "FUSESERVE_BUILD_DIR": str(tmp_path / "nowhere")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "nowhere/lib/libfuseserve_ops.so does not exist; run scripts/build" in result.stderr
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["softplus_stock"]
