"""Choose how to run the passes: Numba loops on a CPU, `torch.compile` on a GPU, else plain PyTorch."""

import functools
import importlib
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

# Toy models, such as the smoke runs', finish sooner than a compiler would.
MIN_COMPILED_WIDTH = 128
MIN_COMPILED_CPU_ELEMENTS = 2**14
MAX_TOY_TRAINING_ELEMENTS = 2**17  # a narrow model that trains on larger batches is no toy

Result = TypeVar("Result")


@functools.cache
def numba_module(name: str) -> ModuleType | None:
    """Import a module of Numba loops on first use. None where Numba can't run, as with too new a NumPy."""
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError) as error:  # the latter: Numba has no folder to keep its cache in
        warnings.warn(f"Using plain PyTorch, which is slower, because Numba cannot run: {error}", stacklevel=2)
        return None


def is_observed(x: Tensor) -> bool:
    """Whether a tool of PyTorch's is following the operations on x. It would not see what a kernel of ours does."""
    return (
        torch.compiler.is_compiling()
        or type(x) not in (Tensor, nn.Parameter)  # fake tensors, proxies and other subclasses
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
    )


def worth_compiling(x: Tensor, training: bool = False) -> bool:
    if is_observed(x) or x.dtype == torch.float64:
        return False
    wide = x.shape[-1] >= MIN_COMPILED_WIDTH
    if not x.is_cpu:
        return wide
    return (wide and x.numel() >= MIN_COMPILED_CPU_ELEMENTS) or (training and x.numel() > MAX_TOY_TRAINING_ELEMENTS)


def cpu_loops(module: str, x: Tensor, training: bool) -> ModuleType | None:
    """A module of Numba loops, if x is for them and they can run."""
    return numba_module(module) if x.is_cpu and worth_compiling(x, training) else None


def own_loops(module: str, x: Tensor, training: bool) -> ModuleType | None:
    """The same for a module of this folder, which takes float32 and bf16."""
    fits = x.dtype in (torch.float32, torch.bfloat16)
    half = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.float16
    return cpu_loops(f"{__package__}.{module}", x, training) if fits and not half else None


def search_loops(module: str, weight: Tensor) -> ModuleType | None:
    """Search takes many small steps, so one of the model's matrices decides, and not the size of an input."""
    plain = weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu") and not torch.is_grad_enabled()
    return own_loops(module, weight, training=False) if plain else None


class FusedOnGpu:
    """A function that `torch.compile` fuses into a few GPU kernels, with only the number of tokens left variable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.plain = function
        self.compiled: Callable[..., Any] | None = None

    def __call__(self, per_token: list[Tensor], *arguments: Any) -> Any:
        """Call the function on `arguments`. `per_token` lists those tensors among them whose first size varies."""
        if self.compiled is None:
            self.compiled = torch.compile(self.plain, dynamic=False)
        for tensor in per_token:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        try:
            with torch.autocast("cuda", enabled=False):  # one compiled version serves with and without autocast
                return self.compiled(*arguments)
        except torch._dynamo.exc.TorchDynamoException as error:
            warnings.warn(f"Using plain PyTorch, which is slower, because compiling failed: {error}", stacklevel=2)
            self.compiled = self.plain
            return self.plain(*arguments)


_fused = functools.cache(FusedOnGpu)


def run(function: Callable[..., Result], per_token: list[Tensor], *arguments: Any) -> Result:
    """Call `function(*arguments)`, fused if the input, per_token[0], is on a GPU and wide enough to be worth it."""
    x = per_token[0]
    if x.is_cuda and worth_compiling(x) and len(x) > 1:
        return _fused(function)(per_token, *arguments)
    return function(*arguments)
