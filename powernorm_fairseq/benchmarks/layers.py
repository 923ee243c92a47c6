"""One norm layer against `nn.LayerNorm`."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn

from ..norms import build_norm
from ..norms.updates import NormUpdates
from .measure import Comparison, Sample, compared, interleaved

SIZES = ((3480, 512), (3384, 768), (256, 256))  # tokens × width
GPU_SIZES = ((4096, 512), (4096, 1024))
OPTIONS = {"pn": {"groups": 4, "warmup": 0}, "pn_v": {"groups": 4}, "bn": {}, "rbn": {}}
PADDING = 0.1
ROUNDS, CALLS = 15, 10
PEER = "nn.LayerNorm"


def benchmark(gpu: bool) -> Iterator[Comparison]:
    # On a GPU each norm and width takes seconds to compile. pn_v and rbn run the same kernels as pn and bn.
    sizes, names = (GPU_SIZES, ("pn", "bn")) if gpu else (SIZES, tuple(OPTIONS))
    for tokens, width in sizes:
        for training in (True, False):
            steps = {name: _step(name, tokens, width, training, gpu) for name in (PEER, *names)}
            work = f"norm {'forward and backward' if training else 'inference'}, {tokens} × {width}"
            yield from _compare(work, steps, gpu)
            if gpu:
                yield from _compare(f"{work}, in a CUDA graph", {n: _graphed(step) for n, step in steps.items()}, gpu)


def _step(name: str, tokens: int, width: int, training: bool, gpu: bool) -> Callable[[], object]:
    device = "cuda" if gpu else "cpu"
    layer = (nn.LayerNorm(width) if name == PEER else build_norm(name, width, **OPTIONS[name])).to(device)
    layer.train(training)
    NormUpdates(layer)  # as in training: the commit is part of the optimizer's step, not of a pass
    x = torch.randn(tokens, width, device=device, requires_grad=training)
    dy, padding = torch.randn_like(x), torch.rand(tokens, device=device) < PADDING
    arguments = (x,) if name == PEER else (x, padding)

    def step() -> object:
        with torch.set_grad_enabled(training):
            y = layer(*arguments)
        return torch.autograd.grad(y, [x, *layer.parameters()], dy) if training else y

    step()  # compile
    return step


def _graphed(step: Callable[[], object]) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda keep_alive=step: graph.replay()  # type: ignore[misc]


def _compare(work: str, steps: dict[str, Callable[[], object]], gpu: bool) -> list[Comparison]:
    def timed(step: Callable[[], object]) -> Sample:
        start = time.perf_counter()
        for _ in range(CALLS):
            step()
        if gpu:
            torch.cuda.synchronize()
        return Sample([(time.perf_counter() - start) * 1000 / CALLS])

    samples = interleaved({name: partial(timed, step) for name, step in steps.items()}, ROUNDS)
    return compared(work, "ms", samples, [(name, PEER) for name in OPTIONS])
