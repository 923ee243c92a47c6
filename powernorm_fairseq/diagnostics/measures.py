"""The measures, as functions of tensors. docs/diagnostics.md defines each by the name that it has here.

N is the number of real tokens and C the width. u is a norm's input after its layer scale, and g = weight·dy.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..norms import Moments

Measures = dict[str, Tensor]  # scalars

SPECTRUM_POINTS = 64


class Running(NamedTuple):
    """Averages over batches of μ_B, σ_B² and q: [C] each."""

    mean: Tensor
    variance: Tensor
    power: Tensor


def forward_distances(batch: Moments, running: Running) -> Measures:
    """Shen et al.'s raw distances, and Wang et al.'s scale-free TID, to which we add its like for ψ."""
    width, std, root = len(batch.mean), running.variance.sqrt(), running.power.sqrt()
    return {
        "mean_distance": (batch.mean - running.mean).norm() / width,
        "variance_distance": (batch.variance - running.variance).norm() / width,
        "power_distance": (batch.power - running.power).norm() / width,
        "tid_mean": (batch.mean - running.mean).norm() / std.norm(),
        "tid_std": (batch.variance.sqrt() - std).norm() / std.norm(),
        "tid_power": (batch.power.sqrt() - root).norm() / root.norm(),
    }


def backward_terms(u: Tensor, g: Tensor, batch: Moments, eps: float) -> dict[str, Tensor]:
    """The parts of the exact gradient by u. u, g: [N, C]. Each part is [N, C], or [1, C] if all tokens share it.

    BN's gradient is g_direct − g_mean − g_variance, and PN-V's is g_direct_power − g_power.
    """
    by_std, by_root = (batch.variance + eps).rsqrt(), (batch.power + eps).rsqrt()
    centered = u - batch.mean
    return {
        "g_direct": g * by_std,
        "g_mean": g.mean(0, keepdim=True) * by_std,
        "g_variance": centered * ((g * centered).mean(0) * by_std**3),
        "g_direct_power": g * by_root,
        "g_power": u * ((g * u).mean(0) * by_root**3),
    }


def backward_sizes(terms: dict[str, Tensor]) -> Measures:
    """Each part's ‖·‖/C as a mean over tokens, and as its outlier the largest single entry."""
    sizes = {name: term.norm(dim=1).mean() / term.shape[1] for name, term in terms.items()}
    return sizes | {f"{name}_max": terms[name].abs().max() for name in ("g_mean", "g_variance", "g_power")}


def token_norm(gradient: Tensor) -> Tensor:
    """[N, C] → the root mean square over tokens of their Euclidean norms."""
    return gradient.norm() / len(gradient) ** 0.5


def mean_left(batch: Moments, eps: float) -> Tensor:
    """The root mean square over channels of mean(z), for PN-V's z = u/√q. From 0 (centred) to 1 (constant)."""
    return (batch.mean.square() / (batch.power + eps)).mean().sqrt()


def mean_share(rows: Tensor) -> Tensor:
    """[N, C] → the norm of the mean token over the typical token's. From 0 (centred) to 1 (all alike)."""
    return rows.mean(0).norm() / token_norm(rows)


def conditioning(rows: Tensor) -> Measures:
    """Of XᵀX/N, for X = rows [N, C]. A ratio is left out where X has too low a rank for it to exist."""
    eigenvalues = _eigenvalues(rows) / len(rows)
    found = {"top_eigenvalue": eigenvalues[0]}
    for percent in (50, 80):
        lower = eigenvalues[max(len(eigenvalues) * percent // 100 - 1, 0)]
        if lower > 1e-12 * eigenvalues[0]:
            found[f"condition_{percent}"] = eigenvalues[0] / lower
    return found


def spectrum(matrix: Tensor) -> dict[int, float]:
    """[V, C] → singular values over the largest, by rank from 1, at up to SPECTRUM_POINTS evenly spaced ranks."""
    values = _eigenvalues(matrix)[: min(matrix.shape)].sqrt()
    ranks = torch.linspace(1, len(values), SPECTRUM_POINTS).round().int().unique().tolist()
    return {rank: float(values[rank - 1] / values[0]) for rank in ranks}


def _eigenvalues(rows: Tensor) -> Tensor:
    """Of XᵀX, largest first: [C]. All NaN after an overflow, which would make the solver raise."""
    gram = sum(block.t() @ block for block in map(Tensor.double, rows.split(2**14)))
    assert isinstance(gram, Tensor)
    if not gram.isfinite().all():
        return gram.new_full((len(gram),), torch.nan)
    return torch.linalg.eigvalsh(gram).flip(0).clamp(min=0)
