"""Convert a checkpoint of Shen et al.'s code into one of `transformer_pn`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from omegaconf import OmegaConf
from torch import Tensor

from ..errors import UserError
from ..files import replacing
from . import saved

NORMS = {"layer": "ln", "power": "pn", "batch": "bn"}
KEYS = {"running_phi": "running_power", "ema_gz": "nu", "iters": "updates", "num_batches_tracked": "updates"}
SIDES = ("encoder", "decoder")
# These fields of theirs have the names of our flags.
SAME = [f"{side}_{size}" for side in SIDES for size in ("layers", "embed_dim", "ffn_embed_dim", "attention_heads")]
SAME += "encoder_learned_pos decoder_learned_pos share_all_embeddings share_decoder_input_output_embed".split()
SAME += "activation_fn dropout attention_dropout max_source_positions max_target_positions".split()
SAME += ["no_scale_embedding", "layernorm_embedding"]
NOT_OURS = (
    "encoder_spec_norm no_token_positional_embeddings no_cross_attention cross_self_attention layer_wise_attention "
    "adaptive_input adaptive_softmax_cutoff left_pad_target"
).split()


class _Meter:
    """Stands in for the meters of their training's progress, so that no class of the file's choosing is built."""


def convert(path: Path, data: Path, output: Path) -> list[str]:
    """Returns the model's flags."""
    if output.exists():
        raise UserError(f"{output} exists already: delete it, or name another output.")
    meters: list[Any] = [(_Meter, f"fairseq.meters.{kind}Meter") for kind in ("Average", "Time", "Stopwatch")]
    with torch.serialization.safe_globals(meters):
        state = saved.read(path)
    theirs = state.get("args")
    if not isinstance(theirs, Namespace) or not hasattr(theirs, "encoder_norm_self") or theirs.task != "translation":
        raise UserError(
            f"{path} is not a translation model from Shen et al.'s code. Ours and fairseq's need no import."
        )
    flags = _model_flags(vars(theirs), path)
    cfg, model = _built(theirs, flags, data)
    model.load_state_dict(_weights(state["model"], model.state_dict(), path, data))
    ours = {
        "cfg": OmegaConf.to_container(cfg, resolve=True, enum_to_str=True),
        "model": model.state_dict(),
        "optimizer_history": state["optimizer_history"],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}, "previous_training_time": 0},
    }
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as temporary:
        saved.write(ours, temporary)
    return flags


def _model_flags(theirs: dict[str, Any], path: Path) -> list[str]:
    kinds = {(side, place): theirs[f"{side}_norm_{place}"] for side in SIDES for place in ("self", "ff")}
    faults = [f"--{name.replace('_', '-')}" for name in NOT_OURS if theirs.get(name)]
    faults += [f"the norm {kind!r}" for kind in kinds.values() if kind not in NORMS]
    faults += ["both power and batch norms"] * ({"power", "batch"} <= set(kinds.values()))
    faults += ["pre-norm on one side only"] * (theirs["encoder_normalize_before"] != theirs["decoder_normalize_before"])
    if faults:
        raise UserError(f"{path} was trained with {faults[0]}, which transformer_pn does not have.")
    values = {"arch": "transformer_pn", "placement": "pre" if theirs["encoder_normalize_before"] else "post"}
    for side in SIDES:
        attention, feed_forward = (NORMS[kinds[side, place]] for place in ("self", "ff"))
        values[f"{side}_norm"] = attention
        if feed_forward != attention:
            values |= {f"{side}_ffn_norm": feed_forward, f"{side}_final_norm": feed_forward}
    values |= {name: theirs.get(name) for name in SAME}  # type: ignore[misc]
    values |= {"activation_dropout": theirs.get("activation_dropout") or theirs.get("relu_dropout", 0)}
    values |= {"norm_groups": "1"} if "batch" in kinds.values() else {}
    given = {
        f"--{name.replace('_', '-')}": value
        for name, value in values.items()
        if value not in (None, False) or name == "dropout"
    }
    return [flag if value is True else f"{flag}={value}" for flag, value in given.items()]


def _built(theirs: Namespace, flags: list[str], data: Path) -> tuple[Any, Any]:
    languages = theirs.source_lang, theirs.target_lang
    for name in (f"dict.{language}.txt" for language in languages if language):
        if not (data / name).is_file():
            raise UserError(f"--data {data} must be the checkpoint's data-bin, but has no {name}.")
    task = [
        f"--{side}-lang={language}" for side, language in zip(("source", "target"), languages, strict=True) if language
    ]
    arguments = [str(data.absolute()), *flags, *task, "--max-tokens=4096", "--optimizer=adam"]
    arguments.append(f"--norm-warmup={getattr(theirs, 'warmup_updates', 0)}")
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))
    try:
        return cfg, tasks.setup_task(cfg.task).build_model(cfg.model)
    except Exception as error:  # fairseq raises plain ones for a folder that is no data-bin
        raise UserError(f"No such model can be built for --data {data}: {error}") from None


def _weights(theirs: dict[str, Tensor], ours: dict[str, Tensor], path: Path, data: Path) -> dict[str, Tensor]:
    found = {}
    for key, value in theirs.items():
        module, _, name = key.rpartition(".")
        if name in KEYS:
            found[f"{module}.{KEYS[name]}"] = value.float().squeeze()
        elif name != "_float_tensor":
            found["decoder.output_projection.weight" if key == "decoder.embed_out" else key] = value
    found.setdefault("decoder.output_projection.weight", found["decoder.embed_tokens.weight"])
    found |= {key: value for key, value in ours.items() if not value.numel()}  # the norms' signatures
    if unmatched := sorted(found.keys() ^ ours.keys()):
        raise UserError(f"{path} does not match its own settings: see {unmatched[0]}.")
    for key, value in found.items():
        if value.shape != ours[key].shape:
            cause = f"{data} is not its data-bin" if "embed_tokens" in key else "it does not match its own settings"
            raise UserError(f"{path} has {key} of shape {list(value.shape)}, not {list(ours[key].shape)}: {cause}.")
    return found
