"""The layers as ordinary PyTorch modules, in someone else's model and loop."""

import copy
import itertools
import pickle

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from powernorm_fairseq.kernels import backends
from powernorm_fairseq.kernels.linear import Linear
from powernorm_fairseq.norms import NORMS, attach, build_norm

BATCH_AXIS = ["bn", "rbn", "pn_v", "pn", "un"]


def network(name):
    torch.manual_seed(0)
    options = (
        {"warmup": 1, "groups": 2} if name.startswith("pn") else {"warmup": 1, "window": 2} if name == "un" else {}
    )
    return nn.Sequential(nn.Linear(8, 8), build_norm(name, 8, **options), nn.Linear(8, 2))


def batches(count):
    return torch.randn(count, 12, 8, generator=torch.Generator().manual_seed(1))


def fit(model, forward=None, steps=3):
    for x in batches(steps):
        (forward or model)(x).square().sum().backward()
    return {**model.state_dict(), **{f"d {name}": p.grad for name, p in model.named_parameters()}}


@pytest.mark.parametrize("name", BATCH_AXIS)
def test_state_changes_when_backward_ends_and_not_before(name):
    model = network(name)
    before = copy.deepcopy(model.state_dict())
    loss = model(batches(1)[0]).square().sum()
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    loss.backward()
    assert model[1].updates == 1
    assert not torch.equal(model[1].running_moments()[1], torch.ones(8))


@pytest.mark.parametrize("name", BATCH_AXIS)
def test_non_contiguous_input_and_mask(name):
    x, padding = torch.randn(8, 5, 3).permute(2, 1, 0), (torch.rand(5, 3) < 0.3).t()
    assert_close(build_norm(name, 8)(x, padding), build_norm(name, 8)(x.contiguous(), padding.contiguous()))


def test_a_layer_called_twice_makes_one_update_of_all_its_tokens():
    twice, once = (build_norm("pn", 8, warmup=0) for _ in range(2))
    x = batches(2)
    (twice(x[0]).square().sum() + twice(x[1]).square().sum()).backward()
    once(x).square().sum().backward()
    assert_close(twice.state_dict(), once.state_dict())
    assert twice.updates == 1


@pytest.mark.parametrize("name", BATCH_AXIS)
@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_changes_nothing(name, reentrant):
    model = network(name)
    recomputed = fit(model, lambda x: checkpoint(model, x.requires_grad_(), use_reentrant=reentrant))
    assert_close(recomputed, fit(network(name)), rtol=0, atol=0)


@pytest.mark.parametrize("name", BATCH_AXIS)
def test_torch_compile_traces_the_whole_layer(name):
    torch._dynamo.reset()
    model = network(name)
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if name == "pn" else "aot_eager")
    assert_close(fit(model, compiled), fit(network(name)), rtol=1e-4, atol=1e-4)
    assert model[1].updates == 3


@pytest.mark.parametrize("name", sorted(NORMS))
def test_autocast(name):
    model = network(name)
    with torch.autocast("cpu", torch.bfloat16):
        y = model(batches(1)[0])
    y.sum().backward()
    assert_close(y.float(), network(name)(batches(1)[0]), rtol=0, atol=0.05)
    assert all(p.grad.dtype == torch.float32 for p in model.parameters())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_a_layer_of_its_own(clone):
    model = network("pn")
    attach(model, torch.optim.SGD(model.parameters(), lr=0))
    assert_close(fit(clone(model)), fit(network("pn")))
    assert model[1].updates == 0 and not model[1].pending.any()


@pytest.mark.parametrize("name", BATCH_AXIS)
def test_state_dict_carries_everything(name):
    first, second = network(name), network(name)
    fit(first)
    first.zero_grad()
    second.load_state_dict(first.state_dict())
    assert_close(fit(second), fit(first), rtol=0, atol=0)


def test_another_norms_state_is_refused():
    with pytest.raises(RuntimeError, match="is_bn_groups0"):
        build_norm("rbn", 8).load_state_dict(build_norm("bn", 8).state_dict())


@pytest.mark.parametrize(
    ("cast", "dtype"), [("half", torch.float32), ("bfloat16", torch.float32), ("double", torch.float64)]
)
def test_state_keeps_its_precision(cast, dtype):
    layer = build_norm("pn", 8)
    layer.running_power.fill_(1 + 2**-20)
    getattr(layer, cast)()
    assert {buffer.dtype for buffer in layer.buffers()} == {dtype}
    assert layer.running_power[0] == 1 + 2**-20


def fit_with_scaler(name, scale, overflow_at=None, fused=False):
    model = network(name)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale)
    attach(model, optimizer, scaler)
    for number, x in enumerate(batches(3)):
        for overflow in [True, False] if number == overflow_at else [False]:
            model.zero_grad()
            for half in x.chunk(2):
                scaler.scale(model(half).square().sum()).backward()
            if overflow:  # in another layer, so the norm's own sums are finite
                model[0].weight.grad[0, 0] = torch.inf
            scaler.step(optimizer)
            scaler.update()
    return model.state_dict()


@pytest.mark.parametrize("name", ["pn", "rbn", "un"])
@pytest.mark.parametrize("fused", [False, True])
def test_attach_handles_accumulation_loss_scale_and_overflow(name, fused):
    plain = fit_with_scaler(name, 1.0)
    assert plain["1.updates"] == 3
    assert_close(fit_with_scaler(name, 1024.0, overflow_at=1, fused=fused), plain)


def stepped(name, throw_away=None, optimizers=1, frozen=False):
    """Three updates, each by the next optimizer. Before each, a wild batch may be thrown away."""
    model = network(name)
    model[1].requires_grad_(not frozen)
    first, *others = (torch.optim.SGD(model.parameters(), lr=0.01) for _ in range(optimizers))
    attach(model, first)
    for x, optimizer in zip(batches(3), itertools.cycle([first, *others])):
        if throw_away:
            model(x * torch.nan).sum().backward()
        loss = model(x).square().sum()
        (throw_away or nn.Module.zero_grad)(model)
        loss.backward()
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "throw_away",
    [
        nn.Module.zero_grad,
        lambda model: model.zero_grad(set_to_none=False),
        lambda model: [setattr(parameter, "grad", None) for parameter in model.parameters()],
    ],
)
def test_a_batch_whose_gradients_are_thrown_away_leaves_no_trace(throw_away, frozen):
    expected = stepped("bn", frozen=frozen)
    assert expected["1.updates"] == 3
    assert_close(stepped("bn", throw_away, frozen=frozen), expected, rtol=0, atol=0)


def test_any_optimizer_of_the_model_commits_and_no_other_does():
    assert_close(stepped("pn", optimizers=2), stepped("pn"), rtol=0, atol=0)
    model = network("pn")
    attach(model, torch.optim.SGD(model.parameters()))
    model(batches(1)[0]).sum().backward()
    torch.optim.SGD(network("pn").parameters()).step()
    assert model[1].updates == 0


def test_a_compiled_model_can_be_attached():
    torch._dynamo.reset()
    model = network("pn")
    optimizer, compiled = torch.optim.SGD(model.parameters(), lr=0.01), torch.compile(model, backend="aot_eager")
    attach(model, optimizer)
    for x in batches(3):
        compiled(x * 9).sum().backward()
        model.zero_grad()
        compiled(x).square().sum().backward()
        optimizer.step()
    assert_close(model.state_dict(), stepped("pn"), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "tool",
    [
        lambda layer, x: make_fx(layer)(x),
        lambda layer, x: torch.export.export(layer, (x,)).module(),
        lambda layer, x: lambda other: torch.vmap(layer)(other[None])[0],
    ],
    ids=["make_fx", "export", "vmap"],
)
@torch.no_grad()
def test_pytorchs_tools_see_what_the_fast_kernels_compute(tool):
    model = nn.Sequential(Linear(256, 256), build_norm("pn", 256, groups=4)).eval()
    x, other = torch.randn(2, 128, 256)
    assert_close(tool(model, x)(other), model(other), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_forward_mode_derivatives_pass_through():
    layer, (x, tangent) = build_norm("bn", 256).eval(), torch.randn(2, 128, 256)
    with forward_ad.dual_level():
        assert_close(
            forward_ad.unpack_dual(layer(forward_ad.make_dual(x, tangent))).tangent, tangent / (1 + 1e-5) ** 0.5
        )


@pytest.mark.parametrize("way", ["default dtype", "assigned"])
def test_a_layer_that_starts_in_bf16_counts_past_256(way):
    torch.set_default_dtype(torch.bfloat16 if way == "default dtype" else torch.float32)
    try:
        layer = build_norm("pn", 8)
    finally:
        torch.set_default_dtype(torch.float32)
    if way == "assigned":
        layer.load_state_dict({key: value.bfloat16() for key, value in layer.state_dict().items()}, assign=True)
    for x in batches(260):
        layer(x.bfloat16()).sum().backward()
    assert layer.updates == 260 and layer.running_power.dtype == torch.float32


@pytest.mark.parametrize("name", BATCH_AXIS)
@pytest.mark.parametrize("assign", [True, False])
def test_a_layer_built_on_the_meta_device_trains_once_it_is_loaded(name, assign):
    with torch.device("meta"):
        model = network(name)
    (model if assign else model.to_empty(device="cpu")).load_state_dict(network(name).state_dict(), assign=assign)
    assert_close(fit(model), fit(network(name)), rtol=0, atol=0)


def test_rbn_refuses_fp16_without_a_known_loss_scale():
    with pytest.raises(RuntimeError, match="attach"):
        network("rbn").half()(batches(1)[0].half())
    with pytest.raises(RuntimeError, match="attach"), torch.autocast("cpu", torch.float16):
        build_norm("rbn", 8)(batches(1)[0])


@pytest.mark.parametrize("name", BATCH_AXIS)
def test_a_non_finite_pass_leaves_state_alone(name):
    layer = build_norm(name, 8)
    layer(torch.full((3, 8), torch.inf)).sum().backward()
    layer(batches(1)[0]).backward(torch.full((12, 8), torch.nan))
    assert_close(layer.state_dict(), build_norm(name, 8).state_dict(), rtol=0, atol=0)


def test_batch_statistics_in_evaluation():
    layer, x = build_norm("bn", 8, eval_batch_stats=True), batches(1)[0]
    assert_close(layer.eval()(x), layer.train()(x))


def test_plain_pytorch_takes_over_where_numba_cannot_run():
    with pytest.warns(UserWarning, match="plain PyTorch"):
        assert backends.numba_module("powernorm_fairseq.norms.not_importable") is None


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pn", {"alpha_fwd": 1.0}, r"alpha_fwd must be in \[0, 1\), not 1.0"),
        ("pn", {"alpha_bwd": -0.1}, "alpha_bwd must be in"),
        ("pn", {"alpha_fwd": float("nan")}, "alpha_fwd must be in"),
        ("pn", {"groups": 3}, "groups must be 0 or a divisor of 8, not 3"),
        ("pn", {"backward": "exact"}, "released, paper, none"),
        ("pn", {"momentum": 0.1}, "has no option 'momentum'"),
        ("rbn", {"penalty": "l3"}, "l1_variance or l2_std"),
        ("powernorm", {}, "Unknown norm 'powernorm': choose from bn, "),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ValueError, match=message):
        build_norm(name, 8, **options)


def test_a_transposed_mask_is_refused():
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        build_norm("bn", 8)(torch.randn(3, 2, 8), torch.zeros(2, 3, dtype=torch.bool))
