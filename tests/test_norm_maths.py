import json

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from reference import Reference
from torch.testing import assert_close

from powernorm_fairseq.kernels import backends
from powernorm_fairseq.norms import attach, build_norm, passes, training_pass

RULES = [
    ("bn", {}),
    ("rbn", {"mean_weight": 3.0, "spread_weight": 2.0}),
    ("rbn", {"penalty": "l2_std", "mean_weight": 3.0, "spread_weight": 2.0, "momentum": 0.3}),
    ("pn_v", {"warmup": 2}),
    ("pn", {"warmup": 2, "alpha_fwd": 0.5, "alpha_bwd": 0.7}),
    ("pn", {"warmup": 0, "backward": "paper"}),
    ("pn", {"warmup": 1, "backward": "none"}),
    ("layer_scale", {}),
    ("un", {"warmup": 0, "window": 2, "alpha": 0.7}),
    ("un", {"warmup": 4, "window": 1}),
]
# As a share of the largest expected value.
TOLERANCE = {torch.float64: 1e-8, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def step(layer, x, dy, padding=None):
    x = x.clone().requires_grad_()
    layer.zero_grad()
    y = layer(x, padding)
    y.backward(dy)
    return y.detach(), x.grad, layer.weight.grad, layer.bias.grad


@pytest.mark.parametrize("name", ["pn_groups4", "pn_no_warmup", "rbn_l1_variance", "rbn_l2_std", "un"])
def test_matches_the_released_layers(reference_data, name):
    file = np.load(reference_data(f"traces/{name}.npz"))
    options = json.loads(str(file["settings"]))
    trace = {key: torch.from_numpy(file[key]) for key in file if key != "settings"}
    layer = build_norm(options.pop("norm"), len(trace["weight"]), **options).double()
    layer.weight.data, layer.bias.data = trace["weight"], trace["bias"]
    for t, (x, dy) in enumerate(zip(trace["x"], trace["dy"], strict=True)):
        expected = tuple(trace[key][t] for key in ("y", "dx", "dweight", "dbias"))
        assert_close(step(layer, x, dy), expected, rtol=0, atol=1e-8)
    assert_close(layer.eval()(trace["eval_x"]), trace["eval_y"], rtol=0, atol=1e-8)


def test_bn_is_pytorchs_in_training():
    x, dy = torch.randn(2, 40, 6, dtype=torch.float64)
    theirs = torch.nn.BatchNorm1d(6).double()
    x_theirs = x.clone().requires_grad_()
    y = theirs(x_theirs)
    y.backward(dy)
    assert_close(step(build_norm("bn", 6).double(), x, dy), (y, x_theirs.grad, theirs.weight.grad, theirs.bias.grad))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("name", "groups"), [("bn", 0), ("bn", 2), ("pn_v", 0), ("pn_v", 2)])
def test_exact_gradients_pass_gradcheck(name, groups, training):
    torch.manual_seed(0)
    layer = build_norm(name, 6, groups=groups).double().train(training)
    padding = torch.tensor([[False, False, True], [False, True, False]])
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3, 6), 6, 6)]

    def function(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, (x, padding))

    assert torch.autograd.gradcheck(function, inputs)


def check_against_reference(rule, leading, groups, size, padded, dtype, special, seed, device="cpu"):
    name, options = rule
    width = max(groups, 1) * size
    generator = torch.Generator().manual_seed(seed)
    layer = build_norm(name, width, groups=groups, **options)
    layer.weight.data.uniform_(0.5, 1.5, generator=generator)
    layer.bias.data.normal_(generator=generator)
    layer.to(device, dtype)
    optimizer = torch.optim.SGD(
        [torch.zeros(1)]
    )  # in fp16 a gradient may be infinite, and only the state is under test
    attach(layer, optimizer)
    reference = Reference(name, layer.weight.cpu(), layer.bias.cpu(), groups=groups, **options)
    # float32 holds 1e4 to about 1e-3, and so also the mean that is subtracted
    tolerance = max(TOLERANCE[dtype], 5e-3 if special == "large mean" and dtype != torch.float64 else 0)
    tolerance = max(tolerance, 1e-6 if special == "large mean" else 0)

    def close(ours, expected, floor=1.0):
        if expected.numel() and expected.abs().max() < torch.finfo(dtype).max / 2:
            assert (ours.cpu().double() - expected).abs().max() <= tolerance * max(expected.abs().max(), floor)

    for _ in range(4):
        x, dy = torch.randn(2, *leading, width, generator=generator, dtype=torch.float64)
        if special == "constant":
            x[..., 0] = 3
        elif special == "large mean":
            x[..., 0] += 1e4
        elif special == "near fp16's top":
            x = (x * 3e4).clamp(-6.5e4, 6.5e4)
        x, dy, padding = x.to(dtype), dy.to(dtype), torch.rand(leading, generator=generator) < padded
        x[padding] = dy[padding] = torch.nan
        before = layer.updates.item()
        y, dx, dweight, dbias = (value.cpu() for value in step(layer, x.to(device), dy.to(device), padding.to(device)))
        optimizer.step()
        assert not y[padding].any() and not dx[padding].any()
        assert all(buffer.isfinite().all() for buffer in layer.buffers())
        if padding.all():
            assert layer.updates == before and not dweight.any() and not dbias.any()
            continue
        expected = reference.update(x[~padding], dy[~padding])
        for ours, theirs in zip((y[~padding], dx[~padding], dweight, dbias), expected, strict=True):
            close(ours, theirs)
    with torch.no_grad():
        close(layer.eval()(x.to(device), padding.to(device)).cpu()[~padding], reference.evaluate(x[~padding]))


@pytest.mark.parametrize("rule", RULES, ids=str)
@given(
    leading=st.lists(st.integers(3, 7), min_size=2, max_size=3),
    groups=st.integers(0, 3),
    size=st.integers(3, 9),
    padded=st.sampled_from([0, 0.3, 1]),
    dtype=st.sampled_from(list(TOLERANCE)),
    special=st.sampled_from([None, "constant", "near fp16's top"]),
    seed=st.integers(0, 1000),
)
@example(leading=[1], groups=0, size=4, padded=0, dtype=torch.float32, special=None, seed=0)
@example(leading=[], groups=2, size=4, padded=0, dtype=torch.float64, special=None, seed=0)
@example(leading=[0], groups=2, size=4, padded=0, dtype=torch.float32, special=None, seed=0)
@example(leading=[5], groups=2, size=4, padded=1, dtype=torch.float32, special=None, seed=0)
@example(leading=[50], groups=0, size=4, padded=0.3, dtype=torch.float32, special="constant", seed=0)
@example(leading=[500], groups=0, size=4, padded=0.3, dtype=torch.float32, special="large mean", seed=0)
@example(leading=[500], groups=0, size=4, padded=0.3, dtype=torch.float64, special="large mean", seed=0)
@example(leading=[50], groups=2, size=4, padded=0.3, dtype=torch.float16, special="near fp16's top", seed=0)
def test_follows_the_reference(rule, leading, groups, size, padded, dtype, special, seed):
    check_against_reference(rule, leading, groups, size, padded, dtype, special, seed)


COMPILED_CASES = [
    (0, 131, 0.3, torch.float32, "large mean"),
    (0, 128, 0.3, torch.float32, "constant"),
    (3, 43, 0.3, torch.float32, None),
    (4, 32, 1, torch.float32, None),
    (4, 32, 0.3, torch.float16, "near fp16's top"),
    (1, 128, 0, torch.bfloat16, None),
]


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_cpu_loops_follow_the_reference(rule):
    assert passes.fastest_for(torch.zeros(7 * 43, 128)) is not passes
    for case in COMPILED_CASES:
        check_against_reference(rule, [7, 43], *case, seed=0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rule", "case"), [(RULES[0], 0), (RULES[2], 1), (RULES[3], 5), (RULES[4], 2), (RULES[4], 4)], ids=str
)
def test_gpu_kernels_follow_the_reference(rule, case):
    torch._dynamo.reset()
    check_against_reference(rule, [7, 43], *COMPILED_CASES[case], seed=0, device="cuda")
    with torch._dynamo.config.patch(error_on_recompile=True):
        check_against_reference(rule, [9, 59], *COMPILED_CASES[case], seed=1, device="cuda")
    assert backends._fused(training_pass._backward).compiled is not training_pass._backward


@pytest.mark.parametrize("name", ["ln", "ln_simple", "rms"])
@given(width=st.integers(2, 9), dtype=st.sampled_from(list(TOLERANCE)), spread=st.sampled_from([1, 1e4]))
def test_per_token_norms_follow_their_formulas(name, width, dtype, spread):
    x = (torch.randn(3, 2, width, generator=torch.Generator().manual_seed(width)) * spread).to(dtype)
    layer = build_norm(name, width).to(dtype)
    u = x.double() if name == "rms" else x.double() - x.double().mean(-1, keepdim=True)
    expected = u / (u.square().mean(-1, keepdim=True) + 1e-5).sqrt()
    assert_close(layer(x, torch.zeros(3, 2, dtype=torch.bool)).double(), expected, rtol=0, atol=TOLERANCE[dtype])
    assert len(list(layer.parameters())) == {"ln": 2, "rms": 1, "ln_simple": 0}[name]


FORMULAS = {
    "none": lambda x, layer: x,
    "scalenorm": lambda x, layer: layer.weight * x / x.square().sum(-1, keepdim=True).sqrt().clamp(min=1e-5),
    "dyt": lambda x, layer: layer.weight * torch.tanh(layer.alpha * x) + layer.bias,
}


@pytest.mark.parametrize("name", FORMULAS)
@given(width=st.integers(2, 9), dtype=st.sampled_from(list(TOLERANCE)), spread=st.sampled_from([1e-7, 1, 1e4]))
def test_the_other_norms_follow_their_formulas(name, width, dtype, spread):
    torch.manual_seed(width)
    layer = build_norm(name, width)
    starts = {key: value.flatten()[0].item() for key, value in layer.named_parameters()}
    assert starts == pytest.approx(
        {"none": {}, "scalenorm": {"weight": width**0.5}, "dyt": {"alpha": 0.5, "weight": 1, "bias": 0}}[name]
    )
    for parameter in layer.parameters():
        parameter.data += torch.rand_like(parameter)
    x = (torch.randn(3, 2, width) * spread).to(dtype)
    y = layer.to(dtype)(x).double()
    expected = FORMULAS[name](x.double(), layer.double())
    assert (y - expected).abs().max() <= TOLERANCE[dtype] * max(expected.abs().max(), 1)


@pytest.mark.parametrize("name", ["pn", "un"])
def test_nu_stays_finite_on_a_channel_that_is_seldom_used(name):
    torch.manual_seed(0)
    layer = build_norm(name, 16, warmup=20)
    for number in range(1, 2001):
        x, dy = torch.randn(2, 32, 16)
        x[:, 0] *= number % 50 == 0
        dx = step(layer, x, dy)[1]
    assert layer.updates == 2000 and dx.isfinite().all() and layer.nu.abs().max() < 10


def test_un_rescales_its_gradients_after_a_thousand_updates():
    torch.manual_seed(0)
    layer = build_norm("un", 4, warmup=0).double()
    reference = Reference("un", layer.weight, layer.bias)
    for number in range(1004):
        x, dy = torch.randn(2, 5, 4, dtype=torch.float64) * (1 if number < 1001 else 100)
        assert_close(step(layer, x, dy), reference.update(x, dy))


def test_a_large_mean_leaves_the_variance_intact():
    x = torch.randn(4096, 128, generator=torch.Generator().manual_seed(0)) + 1e4
    layer = build_norm("bn", 128, momentum=1)
    layer(x).sum().backward()
    assert_close(layer.running_var, x.double().var(0, correction=0).float(), rtol=1e-5, atol=0)
