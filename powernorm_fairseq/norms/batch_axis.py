"""The base of every norm that takes its statistics across tokens.

A subclass is a rule: a few lines of arithmetic on per-channel vectors. This class runs the passes, and
keeps running state apart from them: passes only add to `pending`, and `commit` alone changes state.
"""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..kernels import backends
from . import passes
from .passes import Tokens
from .registry import norm_name, require
from .statistics import Backward, Moments, Update
from .training_pass import MOMENT_SUMS, RECORD_ROWS, SUM_GZ, SUM_ZZ, TrainingPass

if TYPE_CHECKING:
    from .updates import NormUpdates

SIGNATURE_PREFIX = "is_"


class BatchAxisNorm(nn.Module):
    """y = weight·z + bias with z = (u − center)·scale, where u is x after layer scale.

    Args:
        width: the number of channels, C.
        groups: layer scale divides each of this many groups of a token's features by its root mean square; 0 = off.
        sync: take batch statistics over all processes of `torch.distributed`.
        eval_batch_stats: in evaluation too, normalize by the current batch.
    """

    updates: Tensor

    def __init__(
        self, width: int, *, groups: int = 0, eps: float = 1e-5, sync: bool = False, eval_batch_stats: bool = False
    ) -> None:
        super().__init__()
        require(groups == 0 or (groups > 0 and width % groups == 0), "groups", groups, f"0 or a divisor of {width}")
        require(eps > 0, "eps", eps, "positive")
        self.width, self.groups, self.eps = width, groups, float(eps)
        self.sync, self.eval_batch_stats = sync, eval_batch_stats
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("updates", torch.zeros(()))  # a float, since fairseq's EMA fails on integers
        # Norms with the same buffers compute different things. This empty buffer's name tells their checkpoints apart.
        self.register_buffer(f"{SIGNATURE_PREFIX}{norm_name(self)}_groups{groups}", torch.zeros(0))
        self.owner: NormUpdates | None = None  # who commits; with none, the layer does so after each backward pass
        self._start_afresh()

    # The rule. All vectors are [C].

    def running_moments(self) -> tuple[Tensor, Tensor]:
        """The running center, and the running mean square around it. Evaluation normalizes by these."""
        raise NotImplementedError

    def batch_moments(self, batch: Moments) -> tuple[Tensor, Tensor]:
        """What `running_moments` tracks, as this batch gives it."""
        raise NotImplementedError

    def standardize(self, batch: Moments) -> tuple[Tensor, Tensor]:
        """The center and scale in training."""
        return self._center_and_scale(*self.batch_moments(batch))

    def gradient(self, batch: Moments, backward: Backward) -> tuple[Tensor, Tensor, Tensor]:
        """The a, b and c of du = a·g + b·z + c."""
        raise NotImplementedError

    def next_state(self, update: Update) -> dict[str, Tensor]:
        """The new value of each running buffer, by name."""
        raise NotImplementedError

    def state_from(self, moments: Moments) -> dict[str, Tensor]:
        """The running buffers that these moments of a whole corpus imply, by name."""
        raise NotImplementedError

    def penalty(self, batch: Moments) -> Tensor | None:
        """Each channel's term of a penalty on the loss. This is for the log; its gradient belongs in `gradient`."""
        return None

    # The mechanism.

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """x: [..., C]. padding_mask: [...], True at padding, where the output and the gradient are zero."""
        tokens = self.as_tokens(x, padding_mask)
        if self.training:
            return TrainingPass.apply(self, tokens.x, tokens.padding, self.weight, self.bias, self._mailbox).view_as(x)
        if torch.is_grad_enabled():
            return _evaluate(self, tokens, passes).view_as(x)
        tokens = tokens._replace(x=tokens.x.detach())
        chosen = passes.fastest_for(tokens.x)
        return backends.run(_evaluate, [tokens.x, tokens.padding], self, tokens, chosen).view_as(x)

    def as_tokens(self, x: Tensor, padding_mask: Tensor | None = None) -> Tokens:
        if x.shape[-1] != self.width:
            raise ValueError(f"This norm has width {self.width}, but its input has shape {tuple(x.shape)}.")
        if padding_mask is None:
            padding_mask = x.new_zeros(x.shape[:-1], dtype=torch.bool)
        elif padding_mask.shape != x.shape[:-1] or padding_mask.dtype != torch.bool:
            raise ValueError(
                f"The padding mask must be boolean with shape {tuple(x.shape[:-1])}, "
                f"not {padding_mask.dtype} with shape {tuple(padding_mask.shape)}."
            )
        return Tokens(x.reshape(-1, self.width).contiguous(), padding_mask.reshape(-1).detach(), self.groups, self.eps)

    def loss_scale(self) -> Tensor:
        """What the loss was multiplied by before backward: a scalar."""
        return self._unit if self.owner is None else self.owner.loss_scale

    def add_record(self, record: Tensor) -> None:
        self.pending += record
        if self.owner is None:
            # Wait for the end of the pass: the layer may have been called more than once.
            torch.autograd.Variable._execution_engine.queue_callback(self.commit)

    @torch.no_grad()
    def commit(self) -> None:
        """Fold `pending` into the running state, as one update."""
        pending, dtype = self.pending, self.updates.dtype
        moments = Moments.from_sums(pending[MOMENT_SUMS], dtype)
        mean_gz, mean_zz = (pending[SUM_GZ : SUM_ZZ + 1].to(dtype) / moments.tokens).unbind()
        state = self.next_state(Update(self.updates + 1, moments, mean_gz, mean_zz))
        # An update that saw no token, or overflowed, changes nothing. `where`, not `if`: a GPU need not be waited for.
        valid = (pending[0, 0] > 0) & torch.stack([mean_gz, *state.values()]).isfinite().all()
        for name, value in state.items():
            buffer = getattr(self, name)
            buffer.copy_(torch.where(valid, value, buffer))
        self.updates.add_(valid)
        pending.zero_()

    def _center_and_scale(self, center: Tensor, mean_square: Tensor) -> tuple[Tensor, Tensor]:
        return center, (mean_square + self.eps).rsqrt()

    def _start_afresh(self) -> None:
        """Make the tensors that are not state. As buffers, DistributedDataParallel would overwrite them."""
        self.pending = self.updates.new_zeros(RECORD_ROWS, self.width, dtype=torch.float64)
        self._unit = torch.ones_like(self.updates)
        self._mailbox = torch.zeros_like(self.pending, requires_grad=True)
        add_record = weakref.WeakMethod(self.add_record)

        def collect(mailbox: Tensor) -> None:
            if mailbox.grad is not None and (add := add_record()):
                add(mailbox.grad)
            mailbox.grad = None

        self._mailbox.register_post_accumulate_grad_hook(collect)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "BatchAxisNorm":
        """Under `.half()` and `.bfloat16()` keep state in float32: a half-precision moving average stalls."""
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        for name, moved in list(self.named_buffers(recurse=False)):
            if moved.dtype in (torch.float16, torch.bfloat16):
                setattr(self, name, before[name].to(moved.device, torch.float32))
        if self.updates is not before["updates"]:
            self._start_afresh()
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy is a layer of its own, which the original's optimizer knows nothing of."""
        return {**super().__getstate__(), "owner": None, "_mailbox": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._start_afresh()

    def extra_repr(self) -> str:
        return f"{self.width}, groups={self.groups}, eps={self.eps}"


def _evaluate(layer: BatchAxisNorm, tokens: Tokens, passes: Any) -> Tensor:
    if layer.eval_batch_stats:
        moments = layer.batch_moments(Moments.from_sums(passes.moments(tokens)[0], layer.updates.dtype))
    else:
        moments = layer.running_moments()
    center, scale = layer._center_and_scale(*moments)
    return passes.affine(tokens, center, scale * layer.weight, layer.bias)
