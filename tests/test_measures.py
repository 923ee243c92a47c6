"""Each diagnostic measure, on a case whose answer is known."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from powernorm_fairseq.diagnostics import measures
from powernorm_fairseq.diagnostics.probe import watching
from powernorm_fairseq.norms import Moments, build_norm


def moments(u):
    return Moments(torch.full_like(u[0], len(u)), u.mean(0), u.var(0, correction=0), u.square().mean(0))


def floats(found):
    return {name: float(value) for name, value in found.items()}


def test_forward_distances_and_tid():
    batch = moments(torch.tensor([[-1.0, -3], [7, 3]]))  # μ = (3, 0), σ = (4, 3), q = (25, 9)
    running = measures.Running(*torch.tensor([[0.0, 4], [36, 64], [25, 144]]))  # ‖σ‖ = 10, ‖ψ‖ = 13
    assert floats(measures.forward_distances(batch, running)) == pytest.approx(
        {
            "mean_distance": 5 / 2,
            "variance_distance": math.hypot(20, 55) / 2,
            "power_distance": 135 / 2,
            "tid_mean": 5 / 10,
            "tid_std": math.hypot(2, 5) / 10,
            "tid_power": 9 / 13,
        }
    )


@given(tokens=st.integers(2, 30), width=st.integers(1, 9))
def test_each_backward_term_is_the_gradient_through_its_statistic_and_they_add_up(tokens, width):
    torch.manual_seed(tokens)
    u, g = (1 + 2 * torch.randn(tokens, width, dtype=torch.float64) for _ in range(2))
    terms = measures.backward_terms(u, g, moments(u), 1e-5)
    direct, for_mean, for_spread = (u.clone().requires_grad_() for _ in range(3))
    z = (direct - for_mean.mean(0)) / (for_spread.var(0, correction=0) + 1e-5).sqrt()
    paths = torch.autograd.grad(z, [direct, for_mean, for_spread], g)
    assert_close(paths, (terms["g_direct"], -terms["g_mean"].expand_as(u), -terms["g_variance"]))

    sums = {"bn": sum(paths), "pn_v": terms["g_direct_power"] - terms["g_power"]}
    for name, total in sums.items():
        x = u.clone().requires_grad_()
        assert_close(torch.autograd.grad(build_norm(name, width, groups=0).double()(x), x, g)[0], total)


def test_backward_sizes_and_outliers():
    term = torch.tensor([[3.0, -4], [0, 1]])
    sizes = floats(measures.backward_sizes({"g_mean": term[:1], "g_variance": term, "g_power": 2 * term}))
    assert sizes == {
        **{"g_mean": 2.5, "g_variance": 1.5, "g_power": 3},
        **{"g_mean_max": 4, "g_variance_max": 4, "g_power_max": 8},
    }


def test_the_mean_that_is_left():
    u = torch.tensor([[-1.0, -3], [7, 3]])
    assert float(measures.mean_left(moments(u), 0)) == pytest.approx(math.sqrt((9 / 25 + 0) / 2))
    assert float(measures.mean_share(u)) == pytest.approx(3 / math.sqrt(34))
    assert float(measures.mean_share(torch.ones(5, 3))) == pytest.approx(1)


def with_singular_values(values, rows):
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(n, len(values), dtype=torch.float64)).Q for n in (rows, len(values)))
    return left * values @ right


def test_conditioning_and_the_spectrum():
    values = torch.arange(10.0, 0, -1, dtype=torch.float64)
    matrix = with_singular_values(values, 50)
    expected = {"top_eigenvalue": 100 / 50, "condition_50": 100 / 36, "condition_80": 100 / 9}
    assert floats(measures.conditioning(matrix)) == pytest.approx(expected)
    assert measures.spectrum(matrix) == pytest.approx({rank: (11 - rank) / 10 for rank in range(1, 11)})
    assert set(measures.conditioning(matrix[:6])) == {"top_eigenvalue", "condition_50"}
    assert measures.conditioning(matrix * torch.inf)["top_eigenvalue"].isnan()


@pytest.mark.parametrize(("name", "options"), [("ln", {}), ("ln_simple", {}), ("rms", {}), ("pn", {"groups": 2})])
def test_the_probe_leaves_out_padding_the_loss_scale_and_the_residual_path(name, options):
    torch.manual_seed(0)
    norm = build_norm(name, 6, **options).double()
    for vector in (*norm.parameters(), *([norm.nu] if name == "pn" else [])):
        vector.data.uniform_(0.5, 2)
    nu = float(norm.nu.norm()) if name == "pn" else None
    x, dy = torch.randn(3, 5, 6, dtype=torch.float64, requires_grad=True), torch.randn(3, 5, 6, dtype=torch.float64)
    padding = torch.rand(3, 5) < 0.3
    with watching({"site": norm}, loss_scale=8, with_conditioning=True) as seen:
        y = norm(x, padding)
        (8 * (y + x) * dy).sum().backward()

    rows, real = x.detach()[~padding], ~padding
    halves = rows.view(-1, 2, 3)
    u = (halves / (halves.square().mean(2, keepdim=True) + 1e-5).sqrt()).flatten(1) if options else rows
    g = dy[real] * (1 if norm.weight is None else norm.weight.detach())
    expected = measures.backward_sizes(measures.backward_terms(u, g, moments(u), 1e-5)) | {
        "tokens": len(rows),
        "input_gradient": (x.grad / 8 - dy)[real].square().sum(1).mean().sqrt(),
        "mean_left": measures.mean_left(moments(u), 1e-5),
        "output_mean": measures.mean_share(y.detach()[real]),
        "input_top_eigenvalue": torch.linalg.matrix_norm(rows, 2) ** 2 / len(rows),
        "output_top_eigenvalue": torch.linalg.matrix_norm(y.detach()[real], 2) ** 2 / len(rows),
    }
    found = floats(seen["site"].measures)
    assert {key: found[key] for key in expected} == pytest.approx(floats(expected))
    assert found.get("nu") == nu
    assert_close(seen["site"].moments, moments(u))
