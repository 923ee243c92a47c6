"""The settings that depend on where a run takes place: its scale, its precision and its processes."""

from typing import Any

import torch

from ... import hardware
from ...data_prep.prepared import Prepared
from ...errors import UserError
from ...models.stack import LayerStack
from .recipe import WORLD_SIZE, Settings
from .request import Request

PROCESS_BYTES = 2**30  # PyTorch, fairseq and the compiled kernels
WEIGHT_BYTES = 24  # with its gradient, Adam's state, and copies while it is saved
ACTIVATIONS = 20  # kept for backward in each layer, in multiples of the width


def uses_gpu(request: Request) -> bool:
    if request.values("common.cpu") == [True]:
        return False
    if request.launcher == "slurm":
        return True  # a cluster's login node has none
    if (fault := hardware.gpu_fault()) and request.scale in (None, "paper"):
        raise UserError(f"{fault} Or pass common.cpu=true to do without the GPU.")
    return torch.cuda.is_available() and not fault


def scale_of(request: Request) -> str:
    return request.scale or ("paper" if uses_gpu(request) else "cpu")


def default_precision(request: Request, overrides: Settings) -> Settings:
    half = overrides.get("common.fp16") or overrides.get("common.amp") or overrides.get("common.memory_efficient_fp16")
    in_bf16 = not half and request.launcher != "slurm" and hardware.has_bf16(uses_gpu(request))
    return {"model.autocast": "bf16"} if in_bf16 else {}


def precision(settings: Settings) -> str:
    if settings.get("common.fp16") or settings.get("common.memory_efficient_fp16"):
        return "fp16"
    return "amp" if settings.get("common.amp") else "bf16" if settings.get("model.autocast") == "bf16" else "fp32"


def memory_needed(outline: Any, settings: Settings, data: Prepared) -> int:
    """A generous estimate from the model's sizes. The outline has no vocabulary, so its matrices are added here."""
    stacks = [module.stack for module in outline.modules() if isinstance(module, LayerStack)]
    words = data.dictionary_size()
    weights = sum(weight.numel() for weight in outline.parameters()) + (len(stacks) + 1) * words * stacks[0].width
    longest = settings.get("task.tokens_per_sample") or settings.get("task.max_words") or 256
    tokens = settings.get("dataset.max_tokens") or settings["dataset.batch_size"] * longest
    per_token = sum(stack.layers * (ACTIVATIONS * stack.width + 2 * stack.ffn_width) for stack in stacks)
    if settings["criterion._name"] != "fused_cross_entropy":
        per_token += 3 * words  # the logits, their softmax and its gradient
    return PROCESS_BYTES + WEIGHT_BYTES * weights + 4 * tokens * per_token


def spread_over_devices(request: Request, settings: Settings) -> Settings:
    """`update_freq` counts an update's batches over all processes, so that the batch is the same on any machine."""
    gpu, batches, cluster = uses_gpu(request), settings.get("optimization.update_freq", [1]), request.launcher_options
    here = cluster.get("gpus_per_node", 1 if request.launcher == "slurm" else torch.cuda.device_count())
    devices = here * cluster.get("nodes", 1) if gpu else 1
    fitting = (count for count in range(devices, 0, -1) if all(size % count == 0 for size in batches))
    processes = settings.get(WORLD_SIZE) or next(fitting)
    if any(size % processes for size in batches):
        raise UserError(
            f"{processes} processes cannot share an update evenly: optimization.update_freq, its number of batches, "
            f"is {batches[0]}. Make it a multiple of {processes}, and each batch smaller to keep the update's size."
        )
    settings = settings | {WORLD_SIZE: processes, "optimization.update_freq": [size // processes for size in batches]}
    if not gpu and torch.cuda.is_available():
        settings["common.cpu"] = True
    if not gpu and processes > 1:
        settings["distributed_training.distributed_backend"] = "gloo"
    return settings
