"""Tiny versions of well-known networks leave no heavy op to libtorch, and keep their answers."""

import pytest
import torch
import torchvision
from fusion.patterns import left, made

from bench.architectures import ImageModel, TextModel, hugging_face

LAYERS = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 96,
}
WORDS = {"vocab_size": 100, "pad_token_id": 0, "use_cache": False}


def text(kind, **config):
    def make_inputs(rows):
        mask = torch.arange(7 + rows) < torch.arange(7 + rows, 7, -1)[:, None]
        return torch.randint(1, 100, mask.shape), mask.long()

    return lambda: TextModel(hugging_face(kind, **LAYERS, **WORDS, **config)), make_inputs


def signal(kind, shape, **config):
    return lambda: ImageModel(hugging_face(kind, **config)), lambda rows: [
        torch.randn(rows, *shape)
    ]


def vision(build):
    return build, lambda rows: [torch.randn(rows, 3, 32, 32)]


def resnet():
    block = torchvision.models.resnet.Bottleneck
    return torchvision.models.ResNet(block, [2, 1, 1, 1], 10, width_per_group=8)


def efficientnet():
    stage = torchvision.models.efficientnet.MBConvConfig(2, 3, 1, 16, 16, 2)
    return torchvision.models.EfficientNet([stage], 0.1, num_classes=10)


IMAGE = (3, 32, 32)
PATCHES = {**LAYERS, "image_size": 32, "patch_size": 8}
WHISPER = {"d_model": 64, "max_source_positions": 10, "num_mel_bins": 16, "decoder_layers": 0}
TRANSFORMER = {"_attention", "_norm"}
LLAMA = {*TRANSFORMER, "_rotary", "_gated"}

# How to build each, how to make its inputs, and ops that it must come to call.
NETWORKS = {
    "bert": (*text("bert"), TRANSFORMER),
    "mpnet": (*text("mpnet"), TRANSFORMER),
    "gpt2": (*text("gpt2"), TRANSFORMER),
    "llama": (*text("llama", num_key_value_heads=1), LLAMA),
    "modernbert": (*text("modernbert", local_attention=4), LLAMA),
    "roformer": (*text("roformer"), {*TRANSFORMER, "_rotary"}),
    "dinov2": (*signal("dinov2", IMAGE, **PATCHES), {*TRANSFORMER, "_resize_table"}),
    "clip": (*signal("clip_vision_model", IMAGE, **PATCHES), TRANSFORMER),
    "whisper": (
        *signal("whisper", (16, 20), **WHISPER, encoder_layers=1, encoder_attention_heads=2),
        {*TRANSFORMER, "_convolution"},
    ),
    "convnext": (
        *signal("convnext", IMAGE, hidden_sizes=[16, 32], depths=[1, 1], num_stages=2),
        {"_convolution", "_norm"},
    ),
    "swin": (
        *vision(lambda: torchvision.models.SwinTransformer([2, 2], 32, [2], [1], [4, 4])),
        TRANSFORMER,
    ),
    "resnet": (*vision(resnet), {"_convolution", "_max_pool", "_global_pool"}),
    "efficientnet": (*vision(efficientnet), {"_convolution"}),
}
UNFUSED = {"linear", "addmm", "bmm", "_convolution", "scaled_dot_product_attention", "layer_norm"}
UNFUSED |= {"rsqrt", "gelu", "silu", "relu", "sigmoid", "tanh", "batch_norm"}


def check(optimise, name, **options):
    build, make_inputs, ops = NETWORKS[name]
    torch.manual_seed(0)
    module = build().eval()
    with torch.no_grad():
        for weight in module.parameters():
            if weight.dim() == 1 or weight.numel() == len(weight):
                weight += torch.randn_like(weight) / 5
            elif weight.dim() == 2 and weight.requires_grad:
                weight.normal_(std=weight.size(1) ** -0.5)
    inputs = make_inputs(3)
    open_dims = (0, 1) if len(inputs) == 2 else (0,)
    executor = optimise(module, *inputs, how="trace", open_dims=open_dims, **options)
    assert ops <= made(executor)
    assert not left(executor) & UNFUSED

    other = make_inputs(2)
    with torch.no_grad():
        expected = module(*other)
    tolerance = options["tolerance"]
    torch.testing.assert_close(executor(*other)[0], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", NETWORKS)
def test_in_float32(optimise, name):
    check(optimise, name, tolerance=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "tolerance"), [("llama", 1e-4), ("convnext", 1e-4), ("resnet", 1e-2)]
)
def test_in_float32_on_a_gpu(optimise, name, tolerance):
    """ResNet's convolutions are cuDNN's, which multiplies in TF32."""
    check(optimise, name, device="cuda", tolerance=tolerance)


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"),
    [("bert", "tf32", 2e-2), ("llama", "bfloat16", 2e-1), ("convnext", "float16", 2e-2)],
)
def test_lower_precisions_get_the_same_fusions(optimise, name, precision, tolerance, device):
    check(optimise, name, device=device, tolerance=tolerance, PRECISION=precision)
