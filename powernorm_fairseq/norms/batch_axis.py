"""The base of every norm that takes its statistics across tokens.

A subclass supplies a `Rule`. This class runs the passes, and keeps running state apart from them: passes only
add to `pending`, and `commit` alone changes state.
"""

import weakref
from collections.abc import Callable
from typing import Annotated, Any, Protocol

import torch
from torch import Tensor, nn

from ..kernels import backends
from . import passes
from .options import Eps, Groups, Option, Site, require
from .passes import Tokens
from .registry import NORMS
from .rule import Rule
from .signature import mark
from .statistics import Moments, Update
from .training_pass import MOMENT_SUMS, RECORD_ROWS, SUM_GZ, SUM_ZZ, TrainingPass

HALF = (torch.float16, torch.bfloat16)


class Owner(Protocol):
    """Whoever commits for a layer."""

    loss_scale: Tensor


def _insist_on_being_called(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
    """Unless a part of it has a hook, PyTorch's encoder layer evaluates as if its norms were LayerNorms."""
    if arguments and getattr(arguments[0], "is_nested", False) is True:
        raise ValueError("This norm takes no nested tensor: give TransformerEncoder enable_nested_tensor=False.")


def computes_in_fp16(x: Tensor) -> bool:
    device = x.device.type
    autocast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.float16
    return autocast or x.dtype == torch.float16


def _unless_layers_drop(sync: bool, site: Site) -> bool:
    if sync and site.layerdrop:
        raise ValueError("--norm-sync is refused with layer drop: devices that skip different layers would hang.")
    return sync


def _unless_causal(batch_statistics: bool, site: Site) -> bool:
    if batch_statistics and site.stack == "decoder":
        raise ValueError("--norm-eval-batch-stats is refused: in a decoder, the norm would then read the future.")
    return batch_statistics


class BatchAxisNorm(Rule):
    """State stays in float32 or float64 however the layer is built, cast or loaded: in half precision it stalls."""

    def __init__(
        self,
        width: int,
        *,
        groups: Groups = 0,
        eps: Eps = 1e-5,
        sync: Annotated[bool, Option("take batch statistics over all processes", fit_to=_unless_layers_drop)] = False,
        eval_batch_stats: Annotated[
            bool, Option("use batch statistics in evaluation too", fit_to=_unless_causal, scoring_only=True)
        ] = False,
    ) -> None:
        super().__init__()
        require(groups == 0 or (groups > 0 and width % groups == 0), "groups", groups, f"0 or a divisor of {width}")
        require(eps > 0, "eps", eps, "positive")
        self.width, self.groups, self.eps = width, groups, float(eps)
        self.sync, self.eval_batch_stats = sync, eval_batch_stats
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("updates", torch.zeros(()))  # a float, since fairseq's EMA fails on integers
        mark(self, f"{NORMS.name_of(self)}_groups{groups}")
        self.owner: Owner | None = None  # with none, the layer commits after each backward pass
        self.register_forward_pre_hook(_insist_on_being_called)
        self._start_afresh()

    def forward(self, x: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """x: [..., C]. padding_mask: [...], True at padding, where the output and the gradient are zero."""
        tokens = self.as_tokens(x, padding_mask)
        if self.training:
            return TrainingPass.apply(self, tokens.x, tokens.padding, self.weight, self.bias, self._mailbox).view_as(x)
        if torch.is_grad_enabled() or not backends.worth_compiling(tokens.x):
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
        valid = (pending[0, 0] > 0) & torch.cat([mean_gz, *map(torch.flatten, state.values())]).isfinite().all()
        for name, value in state.items():
            buffer = getattr(self, name)
            buffer.copy_(torch.where(valid, value, buffer))
        self.updates.add_(valid)
        pending.zero_()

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

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Assigning to a buffer comes here too."""
        super().register_buffer(
            name, tensor.float() if tensor is not None and tensor.dtype in HALF else tensor, persistent
        )

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        """With `assign=True` the buffers are replaced, perhaps by ones on another device."""
        before = self.updates
        super()._load_from_state_dict(*arguments, **options)
        if self.updates is not before:
            self._start_afresh()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "BatchAxisNorm":
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        for name, moved in list(self.named_buffers(recurse=False)):
            if moved.dtype in HALF:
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
    center, scale = layer.center_and_scale(*moments)
    return passes.affine(tokens, center, scale * layer.weight, layer.bias)
