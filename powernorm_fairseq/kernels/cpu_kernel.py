"""How this package's Numba loops are compiled and launched."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]

# Reordering lets sums be vectorized. The other fast-math flags assume no NaN, and would hide an overflow.
FAST_MATH = {"reassoc", "contract"}
CACHE_LINE, HUGE = 64, 2**22  # bytes; for an array of the second size, NumPy asks for huge pages
FLAT_DTYPES = (torch.float32, torch.bfloat16)

# For a function that loops call. It allocates nothing, so it can do without counting references to its arrays.
helper = numba.njit(fastmath=FAST_MATH, error_model="numpy", _nrt=False, forceinline=True)  # type: ignore[call-overload]
_caller = threading.local()  # Numba keeps a number of threads for each calling thread


def as_array(tensor: torch.Tensor) -> Array:
    """Contiguous float32. It shares the tensor's memory if that is so already."""
    if tensor.dtype != torch.float32 or not tensor.is_contiguous():
        tensor = tensor.float().contiguous()
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def empty_float32(like: torch.Tensor) -> torch.Tensor:
    """For a loop's output. Writing to fresh memory in small pages would take longer than the loop itself."""
    if 4 * like.numel() < HUGE:
        return torch.empty(like.shape, dtype=torch.float32, device="cpu")
    memory = np.empty(like.numel() + CACHE_LINE // 4, np.float32)
    start = -memory.ctypes.data % CACHE_LINE // 4
    return torch.from_numpy(memory[start : start + like.numel()].reshape(like.shape))


def as_flat(tensor: torch.Tensor) -> Array:
    """The memory of a contiguous tensor, for `simd` to read and write. NumPy has no bf16, so that is uint16."""
    flat = tensor.detach().view(-1)
    return (flat.view(torch.uint16) if flat.dtype == torch.bfloat16 else flat).numpy()


def kernel(loop: Callable[..., None]) -> Callable[..., None]:
    """Compile `loop` on first use, keep the result on disk, and run it on as many threads as PyTorch uses."""
    compiled = numba.njit(loop, parallel=True, cache=True, fastmath=FAST_MATH, error_model="numpy")

    def launch(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        if getattr(_caller, "threads", None) == threads:
            return compiled(*arguments)
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        compiled(*arguments)
        torch.set_num_threads(threads)  # Numba's start-up resets the OpenMP pool that the two share
        _caller.threads = threads

    return launch
