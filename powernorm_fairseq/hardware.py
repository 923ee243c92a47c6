"""What this machine offers."""

import contextlib
import ctypes
import functools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import torch

# How many kernels oneDNN keeps, and how many PyTorch's wrapper around it does. Both are read at the first product.
KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")


@functools.cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def cores() -> int:
    """As many as PyTorch would use, within what a container or a scheduler allows."""
    import joblib  # these two are the runner's; fairseq's own commands must work without them

    return min(torch.get_num_threads(), joblib.cpu_count())


def free_memory() -> int:
    """In bytes, within the limits of this process's control groups."""
    import psutil

    own = Path("/proc/self/cgroup")
    groups = re.findall(r"^\d+:(memory|):/(.*)$", own.read_text(), re.MULTILINE) if own.exists() else []
    folders = [Path("/sys/fs/cgroup", kind, each) for kind, path in groups for each in (path, *Path(path).parents)]
    files = [folder / name for folder in folders for name in ("memory.max", "memory.limit_in_bytes")]
    limits = [text for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return min([psutil.virtual_memory().available, *map(int, limits)])


def describe(gpu: bool, threads: int | None = None) -> str:
    if gpu:
        return torch.cuda.get_device_name()
    threads = threads or torch.get_num_threads()
    return f"{cpu_name()} ({torch.backends.cpu.get_cpu_capability()}), {threads} thread{'s' * (threads > 1)}"


@functools.cache
def gpu_fault() -> str | None:
    """Why this machine's GPU cannot be used, and what to do. None if it can, or if there is none."""
    advice = "Install another build of PyTorch; docs/install.md says how."
    if torch.cuda.is_available():
        own = torch.cuda.get_device_capability()
        built = [
            (kind, divmod(int(n), 10)) for kind, n in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))
        ]
        # Machine code runs on later GPUs of its own generation, and PTX on all later ones.
        if not built or any(needs <= own and (kind == "compute" or needs[0] == own[0]) for kind, needs in built):
            return None
        name, capability = torch.cuda.get_device_name(), ".".join(map(str, own))
        return (
            f"PyTorch {torch.__version__} has no kernels for the {name}, of compute capability {capability}. {advice}"
        )
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    if listed.returncode or not listed.stdout.strip():
        return None
    name, _, driver = listed.stdout.splitlines()[0].rpartition(", ")
    if torch.version.cuda is None:
        return f"There is a GPU ({name}), but PyTorch {torch.__version__} is built without CUDA. {advice}"
    return (
        f"There is a GPU ({name}), but PyTorch's CUDA {torch.version.cuda} cannot start on it, most likely because "
        f"its driver, {driver}, is too old. {advice}"
    )


def has_bf16(gpu: bool) -> bool:
    """In hardware. Emulated bf16 is many times slower than fp32."""
    return torch.cuda.get_device_capability()[0] >= 8 if gpu else torch.cpu._is_avx512_bf16_supported()


@functools.cache
def prefers_onednn() -> bool:
    """PyTorch's default for fp32, MKL, leaves AVX-512 unused on AMD processors. oneDNN uses it."""
    avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return avx512 and "AMD" in cpu_name() and torch.backends.mkldnn.is_available()


def tune_process() -> None:
    """For when training or decoding starts. These settings last, and hold for everything else in the process."""
    _reuse_freed_memory()
    _keep_few_kernels()


@functools.cache
def _reuse_freed_memory() -> None:
    """By default glibc hands each large tensor back to the system, and the next one pays a fault for every page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # malloc.h's M_TRIM_THRESHOLD and M_MMAP_MAX
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
        # NumPy asks for huge pages for a large array. This one is never touched, and leaves that wish on the heap.
        with contextlib.suppress(MemoryError):
            np.empty(2**30, np.uint8)


def _keep_few_kernels() -> None:
    """oneDNN keeps a kernel for each of 1,024 shapes. They lie between freed tensors, and so enlarge the heap.

    Our products come in few enough sizes for half as many.
    """
    for name in KERNEL_CACHES:
        os.environ.setdefault(name, "512")
