"""fairseq's Adam, with the same arithmetic and state, in one pass over memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.adam import Adam, FairseqAdam, FairseqAdamConfig
from torch import Tensor

from ..models.config import option


@dataclass
class FusedAdamConfig(FairseqAdamConfig):
    no_decay_on_vectors: bool = option(False, "exempt the norms' weights and all biases from weight decay")


@register_optimizer("fused_adam", dataclass=FusedAdamConfig)
class FusedAdam(FairseqAdam):
    def __init__(self, cfg: FusedAdamConfig, params: Iterable[Tensor]) -> None:
        if getattr(cfg, "fp16_adam_stats", False):
            raise ValueError("fused_adam does not support --fp16-adam-stats.")
        FairseqOptimizer.__init__(self, cfg)
        params, exempt = list(params), getattr(cfg, "no_decay_on_vectors", False)
        if exempt and all(p.dim() < 2 for p in params):
            raise ValueError(
                "--no-decay-on-vectors needs --fp16-no-flatten-grads: --fp16 makes one vector of all weights."
            )
        self._optimizer = _FusedAdam(params, **self.optimizer_config)
        self._optimizer.exempts_vectors = exempt

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        """fairseq's launches a kernel for each parameter."""
        grads = [p.grad for p in self.params if p.grad is not None]
        if aggregate_norm_fn or not grads or grads[0].dtype != torch.float32:
            return super().clip_grad_norm(max_norm, aggregate_norm_fn)
        norm = torch.stack(torch._foreach_norm(grads)).norm()
        if max_norm > 0:
            torch._foreach_mul_(grads, (max_norm / (norm + 1e-6)).clamp(max=1))
        return norm


class _FusedAdam(Adam):
    exempts_vectors = False
    param_groups: list[dict[str, Any]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """The groups are split only for the step, so that the stored state is that of fairseq's Adam."""
        stored = self.param_groups
        if self.exempts_vectors:
            self.param_groups = [part for group in stored for part in _matrices_and_vectors(group)]
        try:
            if closure or stored[0]["params"][0].dtype != torch.float32:
                return super().step(closure)  # --memory-efficient-fp16: the kernel wants weights and state alike
            return self._fused_step()
        finally:
            self.param_groups = stored

    @torch.no_grad()
    def _fused_step(self) -> None:
        for group in self.param_groups:
            by_step = defaultdict(list)  # a parameter that layer drop has skipped is at an earlier step
            for p in group["params"]:
                if p.grad is not None:
                    state = self.state[p]
                    if not state:
                        state.update(step=0, exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
                    state["step"] += 1
                    by_step[state["step"]].append((p, p.grad, state["exp_avg"], state["exp_avg_sq"]))
            beta1, beta2 = group["betas"]
            for step, rows in by_step.items():
                params, grads, means, squares = map(list, zip(*rows, strict=True))
                steps = [params[0].new_full((), step)] * len(params)
                # fairseq adds eps before the bias correction and PyTorch after it. This eps makes them agree.
                eps = group["eps"] / (1 - beta2**step) ** 0.5
                torch._fused_adamw_(
                    params,
                    grads,
                    means,
                    squares,
                    [],
                    steps,
                    lr=group["lr"],
                    beta1=beta1,
                    beta2=beta2,
                    weight_decay=group["weight_decay"],
                    eps=eps,
                    amsgrad=False,
                    maximize=False,
                )


def _matrices_and_vectors(group: dict[str, Any]) -> list[dict[str, Any]]:
    matrices, vectors = ([p for p in group["params"] if (p.dim() > 1) == wanted] for wanted in (True, False))
    return [group | {"params": matrices}, group | {"params": vectors, "weight_decay": 0.0}]
