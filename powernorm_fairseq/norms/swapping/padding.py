"""Bring the padding mask from a model's own call to its norms, which that model calls with their input alone."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

Call = tuple[tuple[Any, ...], dict[str, Any]]
Reader = Callable[..., Tensor | None]  # is given the arguments of a call, and returns True at padding

KEY_PADDING = ("src_key_padding_mask", "tgt_key_padding_mask", "key_padding_mask")
ADVICE = "Give swap_norms a `padding` function, or leave this norm out with `exclude`."


class Source:
    """Follows the calls of one module. Its mask is read only when a norm asks, which in evaluation none does."""

    def __init__(self, module: nn.Module, read: Reader) -> None:
        self.read, self.name = read, type(module).__name__
        self.for_training = False  # otherwise only calibration asks
        self.head_axes: dict[str, list[int]] = {}  # where each norm's input may have its heads, by the shapes so far
        self.call: Call | None = None
        module.register_forward_pre_hook(self._enter, with_kwargs=True)
        module.register_forward_hook(self._leave, always_call=True)

    def padding_for(self, x: Tensor, path: str) -> Tensor | None:
        if self.call is None:
            raise RuntimeError(f"The norm {path} was called from outside {self.name}, so its padding is not known.")
        if (mask := self.read(*self.call[0], **self.call[1])) is None:
            return None
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
            raise ValueError("A `padding` function must return None, or a boolean tensor that is True at padding.")
        if mask.shape == x.shape[:-1] or (mask.numel(),) == x.shape[:-1]:
            return mask.reshape(x.shape[:-1]).to(x.device)
        if x.dim() == 4 and (axis := self._head_axis(x.shape[:-1], mask.shape, path)):
            return mask.unsqueeze(axis).expand(x.shape[:-1]).to(x.device)
        if x.shape[:-1] == mask.shape[:1]:  # pooled: one vector for each text
            return None
        raise ValueError(
            f"The norm {path} has an input of shape {tuple(x.shape)}, which {self.name}'s mask of shape "
            f"{tuple(mask.shape)} does not fit. {ADVICE}"
        )

    def _head_axis(self, shape: torch.Size, masked: torch.Size, path: str) -> int | None:
        """For a norm of each head's queries or keys, on [B, T, H] or [B, H, T]. If T = H, an earlier call must tell."""
        fitting = [axis for axis in self.head_axes.get(path, (1, 2)) if shape[:axis] + shape[axis + 1 :] == masked]
        if len(fitting) != 1:
            return None
        self.head_axes[path] = fitting
        return fitting[0]

    def _enter(self, module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.call = arguments, keywords

    def _leave(self, module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        """Checkpointing calls the norms again in backward, perhaps after further calls with other masks."""
        call, self.call = self.call, None
        for tensor in tree_leaves(output) if self.for_training else ():
            if isinstance(tensor, Tensor) and tensor.grad_fn is not None:
                tensor.register_hook(partial(self._enter_backward, call))

    def _enter_backward(self, call: Call | None, gradient: Tensor) -> None:
        self.call = call
        torch.autograd.Variable._execution_engine.queue_callback(partial(setattr, self, "call", None))


def reader_among(ancestors: list[nn.Module]) -> tuple[nn.Module, Reader] | None:
    """The module whose call has a norm's mask, and how to read it. `ancestors` begins with the nearest."""
    for module in reversed(ancestors):
        if _decoder_of(module) in ancestors:
            return module, partial(_from_decoder_inputs, module)
    for module in ancestors:
        if is_pretrained_model(module):
            return module, partial(_from_attention_mask, module)
        names = [name for name in KEY_PADDING if name in _parameters(module)]
        layouts = {each.batch_first for each in module.modules() if isinstance(each, nn.MultiheadAttention)}
        if len(names) == len(layouts) == 1:
            return module, partial(_from_key_padding, module, names[0], layouts.pop())
    # Inner layers tend to be given a mask of that name in another form.
    outermost = next((module for module in reversed(ancestors) if "attention_mask" in _parameters(module)), None)
    return None if outermost is None else (outermost, partial(_from_attention_mask, outermost))


def knows_of_padding(module: nn.Module) -> bool:
    named = any(word in name for name in _parameters(module) for word in ("mask", "padding", "lengths"))
    return named or getattr(module, "padding_idx", None) is not None


def is_pretrained_model(module: nn.Module) -> bool:
    """Hugging Face's, told without importing it."""
    return any(cls.__name__ == "PreTrainedModel" for cls in type(module).__mro__)


def _decoder_of(model: Any) -> nn.Module | None:
    has_both = is_pretrained_model(model) and model.config.is_encoder_decoder
    return model.get_decoder() if has_both and "decoder_input_ids" in _parameters(model) else None


def _parameters(module: nn.Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(type(module).forward).parameters


def _by_name(module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    return keywords if not arguments else dict(zip(list(_parameters(module))[1:], arguments, strict=False)) | keywords


def _from_attention_mask(module: nn.Module, /, *arguments: Any, **keywords: Any) -> Tensor | None:
    mask = _by_name(module, arguments, keywords).get("attention_mask")
    return None if mask is None else _zeros_of(mask, module)


def _zeros_of(mask: Any, module: nn.Module) -> Tensor:
    # Outside Hugging Face, True as often marks what is hidden. A float mask may be one that is added to the scores.
    known = isinstance(mask, Tensor) and mask.dim() == 2 and (mask.dtype != torch.bool or is_pretrained_model(module))
    if not known or (mask.is_floating_point() and not ((mask.eq(0) | mask.eq(1)).all() and mask.any())):
        raise ValueError(
            f"The meaning of {type(module).__name__}'s attention_mask is known only if it is [batch, tokens], with the "
            f"number 1 at real tokens and 0 at padding. {ADVICE}"
        )
    return mask == 0


def _from_decoder_inputs(model: Any, /, *arguments: Any, **keywords: Any) -> Tensor:
    """Hugging Face's collators give an encoder-decoder no mask for its decoder, whose own norms need none."""
    given = _by_name(model, arguments, keywords)
    if given.get("decoder_attention_mask") is not None:
        return _zeros_of(given["decoder_attention_mask"], model)
    if given.get("labels") is not None and given["labels"].dim() == 2:
        return (given["labels"] == -100) | (given["labels"] == _pad_of(model, -100))
    if given.get("decoder_input_ids") is None or _pad_of(model, None) is None:
        raise ValueError("The decoder's norms need to know its padding: pass decoder_attention_mask.")
    padding = given["decoder_input_ids"] == model.config.pad_token_id
    padding[:, 0] = False  # T5 starts with that token
    return padding


def _pad_of(model: Any, otherwise: int | None) -> int | None:
    """Unless it is the end mark too."""
    pad = getattr(model.config, "pad_token_id", None)
    return otherwise if pad in (None, getattr(model.config, "eos_token_id", None)) else pad


def _from_key_padding(module: nn.Module, name: str, batch_first: bool, /, *arguments: Any, **keywords: Any) -> Any:
    """PyTorch's: [B, T] whatever the layout. As a float, it is added to the attention's scores."""
    if (mask := _by_name(module, arguments, keywords).get(name)) is None:
        return None
    padding = mask <= -1e3 if mask.is_floating_point() else mask.bool()
    return padding if batch_first else padding.t()
