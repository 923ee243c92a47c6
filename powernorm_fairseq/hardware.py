"""What this machine offers."""

import ctypes
import functools
import os
import platform
import re
from pathlib import Path

import torch

# How many kernels oneDNN keeps, and how many PyTorch's wrapper around it does. Both are read at the first product.
KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")


@functools.cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def describe(gpu: bool) -> str:
    if gpu:
        return torch.cuda.get_device_name()
    threads = torch.get_num_threads()
    return f"{cpu_name()} ({torch.backends.cpu.get_cpu_capability()}), {threads} thread{'s' * (threads > 1)}"


def has_bf16(gpu: bool) -> bool:
    """In hardware. Emulated bf16 is many times slower than fp32."""
    return torch.cuda.get_device_capability()[0] >= 8 if gpu else torch.cpu._is_avx512_bf16_supported()


@functools.cache
def prefers_onednn() -> bool:
    """PyTorch's default for fp32, MKL, leaves AVX-512 unused on AMD processors. oneDNN uses it."""
    avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return avx512 and "AMD" in cpu_name() and torch.backends.mkldnn.is_available()


@functools.cache
def reuse_freed_memory() -> None:
    """By default glibc hands each large tensor back to the system, and the next one pays a fault for every page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # malloc.h's M_TRIM_THRESHOLD and M_MMAP_MAX
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)


def keep_few_kernels() -> None:
    """oneDNN keeps a kernel for each of 1,024 shapes. They lie between freed tensors, and so double the heap.

    Layers repeat the few shapes of one batch, and the next batch has others, so a small cache is as fast.
    """
    for name in KERNEL_CACHES:
        os.environ.setdefault(name, "32")
