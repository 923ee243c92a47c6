"""Replay the forward and backward pass as CUDA graphs.

At a few thousand tokens a batch, a GPU finishes each kernel long before Python has launched the next. A graph
launches them all at once, but fits one shape. So lengths are padded to a few sizes, which changes no result,
and each shape is recorded the second time that it comes. All graphs share one pool of memory and one
gradient buffer, so a hundred shapes take little more memory than one.
"""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..models.stack import LayerStack
from ..norms import BatchAxisNorm
from ..norms.updates import NormUpdates

LENGTH_MULTIPLE = 4
MAX_GRAPHS = 512  # further shapes run without one

Inputs = dict[str, Tensor]
LossFunction = Callable[[Any, Inputs], tuple[Tensor, Tensor]]


class GraphedLoss:
    """`loss_function(model, inputs)`, which returns the loss and the loss without smoothing."""

    def __init__(self, model: Any, updates: NormUpdates, loss_function: LossFunction, pad: int) -> None:
        self.model, self.loss_function, self.pad = model, loss_function, pad
        self.enabled = all(map(_can_be_recorded, model.modules()))
        self.max_length = min(m.max_positions() for m in model.modules() if isinstance(m, LayerStack))
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.recordings: dict[Any, Recording | None] = {}  # by shape; None = seen once
        self.awaiting_backward: Callable[[], Any] = lambda: None  # a weak reference to the last replay, if so
        self.commit: Callable[[], None] = updates.commit
        if self.enabled:
            self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
            self.gradient = self.parameters[0].new_empty(sum(p.numel() for p in self.parameters))
            if updates.layers:
                self.commit = _replayed(updates.commit, self.stream)

    def __call__(self, inputs: Inputs, needs_hooks: bool = False) -> tuple[Tensor, Tensor]:
        """A replay runs no Python, so a batch that `needs_hooks` goes without, padded alike for the same dropout."""
        # A second replay before the first one's backward would overwrite its activations.
        if not self.enabled or not torch.is_grad_enabled() or self.awaiting_backward() is not None:
            return self.loss_function(self.model, inputs)
        inputs = self._padded(inputs)
        shape = tuple(tensor.shape for tensor in inputs.values())
        if needs_hooks or shape not in self.recordings:  # the first time, anything that needs compiling is compiled
            if len(self.recordings) < MAX_GRAPHS:
                self.recordings.setdefault(shape, None)
            return self.loss_function(self.model, inputs)
        recording = self.recordings[shape] = self.recordings[shape] or Recording(self, inputs)
        torch._foreach_copy_(list(recording.inputs.values()), list(inputs.values()))
        return _Replay.apply(self, recording, *self.parameters)

    def _padded(self, inputs: Inputs) -> Inputs:
        """Sources and targets to one length, which leaves a few dozen shapes of the hundreds in a corpus."""
        lengths = {name: tensor.shape[1] for name, tensor in inputs.items() if tensor.dim() == 2}
        longest = max(lengths.values())
        common = min(longest + -longest % LENGTH_MULTIPLE, self.max_length)
        return inputs | {
            n: F.pad(inputs[n], (0, common - own), value=self.pad) for n, own in lengths.items() if own < common
        }


def _can_be_recorded(module: nn.Module) -> bool:
    """A graph repeats the same kernels, and can't talk to other processes or fire DDP's hooks."""
    if isinstance(module, LayerStack):
        return not (module.stack.layerdrop or module.recompute)
    if isinstance(module, BatchAxisNorm):
        return not module.sync
    return not isinstance(module, DistributedDataParallel)


class Recording:
    """The two graphs for one shape, and the tensors that they read and write."""

    def __init__(self, owner: GraphedLoss, inputs: Inputs) -> None:
        self.inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        self.losses, self.dloss = torch.zeros(2, device="cuda"), torch.zeros((), device="cuda")
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with _recording(self.forward, owner.stream, owner.pool):
            loss, nll = owner.loss_function(owner.model, self.inputs)
            self.losses.copy_(torch.stack([loss.detach(), nll]))
        with _recording(self.backward, owner.stream, owner.pool):
            grads = torch.autograd.grad(loss, owner.parameters, self.dloss, materialize_grads=True)
            torch.cat([grad.flatten() for grad in grads], out=owner.gradient)


@contextlib.contextmanager
def _recording(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream, pool: Any = None) -> Iterator[None]:
    """Unlike `torch.cuda.graph`, this does not collect garbage and empty the allocator's cache each time."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin(pool, capture_error_mode="thread_local")  # the data loader's thread goes on pinning
        try:
            yield
        finally:
            graph.capture_end()


def _replayed(action: Callable[[], None], stream: torch.cuda.Stream) -> Callable[[], None]:
    """`action` as a graph of its own, from its second call on."""
    graph, calls = torch.cuda.CUDAGraph(), itertools.count()

    def call() -> None:
        number = next(calls)
        if number == 0:
            return action()
        if number == 1:
            with _recording(graph, stream):
                action()
        graph.replay()

    return call


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, owner: GraphedLoss, recording: Recording, *parameters: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        ctx.owner, ctx.recording = owner, recording
        owner.awaiting_backward = weakref.ref(ctx)
        recording.forward.replay()
        loss, nll = (value.clone() for value in recording.losses)
        ctx.mark_non_differentiable(nll)
        return loss, nll

    @staticmethod
    def backward(ctx: Any, dloss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        owner = ctx.owner
        if owner.awaiting_backward() is not ctx:
            raise RuntimeError("A replayed batch can be differentiated only once: pass --no-cuda-graphs.")
        owner.awaiting_backward = lambda: None
        ctx.recording.dloss.copy_(dloss)
        ctx.recording.backward.replay()
        return None, None, *torch._utils._unflatten_dense_tensors(owner.gradient.clone(), owner.parameters)
