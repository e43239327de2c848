"""The fused modules are drop-in replacements for the stock ones."""

import inspect
import math

import pytest
import torch

from models import KINDS, MODELS, SIZES

each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def assert_close(actual, expected):
    # Relative, because softmax outputs are so small that zeros pass an absolute tolerance.
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6 * expected.abs().max().item())


@each_model
def test_kinds_share_a_constructor_and_a_state_dict(model):
    assert inspect.signature(model.module_class("fused").__init__) == inspect.signature(
        model.module_class("stock").__init__
    )
    stock, fused = model.build("stock", "small", seed=1), model.build("fused", "small", seed=2)
    fused.load_state_dict(stock.state_dict(), strict=True)
    x = model.sample_input("small")
    assert_close(fused(x), stock(x))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("softplus", {}),
        ("softmax", {}),
        ("gemm_bias_relu", {"gemm.weight": (8192, 8192), "bias": (8192,)}),
        ("matmul_dropout_softmax", {"matmul.weight": (16384, 16384), "matmul.bias": (16384,)}),
        ("matmul_lse_mish", {"matmul.weight": (8192, 8192), "matmul.bias": (8192,)}),
    ],
)
def test_default_constructors_give_the_full_size_parameters(name, parameters):
    with torch.device("meta"):
        module = MODELS[name].module_class("fused")()
    assert {key: value.shape for key, value in module.state_dict().items()} == parameters


@each_model
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", SIZES)
def test_the_table_gives_the_real_shapes(model, kind, size):
    shape = model.sizes[size]
    with torch.device("meta"):
        module = model.module_class(kind)(**shape.arguments).eval()
        assert module(torch.empty(shape.input_shape)).shape == (shape.rows, shape.output_width)


@each_model
@pytest.mark.parametrize("training", [False, True])
def test_outputs_and_gradients_match(model, training):
    results = {}
    for kind in KINDS:
        module = model.build(kind, "small").train(training)
        # Wide enough to cross softplus's threshold and both ends of the clamp.
        x = ((model.sample_input("small") - 0.5) * 50).requires_grad_()
        torch.manual_seed(7)
        y = module(x)
        y.backward(torch.rand_like(y))
        results[kind] = [y, x.grad, *(parameter.grad for parameter in module.parameters())]
    for actual, expected in zip(results["fused"], results["stock"], strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_dropout_follows_the_mode(kind):
    model = MODELS["matmul_dropout_softmax"]
    module, x = model.build(kind, "small"), model.sample_input("small")
    assert torch.equal(module(x), module(x))
    module.dropout.train()  # As Monte Carlo dropout does, on this layer alone.
    assert not torch.equal(module(x), module(x))


@each_model
@pytest.mark.parametrize("leading", [(6,), (2, 3)])
def test_scripted_modules_match_on_any_rank(model, leading):
    x = model.sample_input("small", rows=6).reshape(*leading, -1)
    expected = model.build("stock", "small")(x)
    for kind in KINDS:
        assert_close(torch.jit.script(model.build(kind, "small"))(x), expected)


@pytest.mark.parametrize("bias_shape", [(), (1,), (1, 5), (4, 1), (4, 5)])
def test_a_bias_may_broadcast(bias_shape):
    torch.manual_seed(0)
    stock, fused = (MODELS["gemm_bias_relu"].module_class(k)(3, 5, bias_shape) for k in KINDS)
    fused.load_state_dict(stock.state_dict())
    x = torch.randn(4, 3) * 5
    assert_close(fused(x), stock(x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("logit", "expected"), [(0, 81.196557), (3, 361.414826)])
def test_known_values_of_the_logsumexp_model(kind, logit, expected):
    module = MODELS["matmul_lse_mish"].module_class(kind)(1, 8192, 2, -10, 10)
    torch.nn.init.zeros_(module.matmul.weight)
    torch.nn.init.constant_(module.matmul.bias, logit)
    assert math.isclose(torch.jit.script(module)(torch.ones(1, 1)).item(), expected, rel_tol=1e-6)


def test_building_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    MODELS["gemm_bias_relu"].build("stock", "small")
    assert torch.equal(torch.get_rng_state(), before)
