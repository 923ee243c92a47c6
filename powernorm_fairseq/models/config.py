"""The models' options. Each field is a flag (`--encoder-layers`) and a Hydra key (`model.encoder_layers`).

The dataclasses are flat, because fairseq's nested TransformerConfig hijacks fields named `encoder_*`.
The norms' own options are added to them by `with_norm_options`.
"""

import json
from dataclasses import dataclass, field, make_dataclass
from typing import Any, NamedTuple, Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import DictConfig

from ..norms.options import Option, options_of
from ..norms.registry import NORMS, all_options


def option(default: Any, help: str, **metadata: Any) -> Any:
    return field(default=default, metadata={"help": help, **metadata})


@dataclass
class SharedOptions(FairseqDataclass):
    norm: str = option("pn", "the norm under test: the encoder's, or a language model's decoder's")
    placement: str = option("pre", "where the norms stand: pre, post, sandwich, deepnorm or one of your own")
    qk_norm: bool = option(False, "an RMSNorm on every attention's queries, and another on its keys")
    norm_loss_terms: int = option(4096, "how many terms the summed loss of a batch has; a penalty grows with them")
    norm_options: str = option("{}", "norms' options as JSON, for values that a flag cannot spell")

    activation_fn: str = option("relu", "activation of the feed-forward block")
    dropout: float = option(0.1, "dropout on embeddings and on each block's output")
    attention_dropout: float = option(0.0, "dropout on attention weights")
    activation_dropout: float = option(0.0, "dropout inside the feed-forward block", argparse_alias="--relu-dropout")
    no_scale_embedding: bool = option(False, "do not multiply embeddings by the square root of the width")
    layernorm_embedding: bool = option(False, "normalize the embeddings, with their stack's norm")
    checkpoint_activations: bool = option(False, "recompute each layer in backward, to save memory")
    autocast: str = option("off", "off or bf16: the precision of matrix products in training")
    mixed_batches: bool = option(False, "draw training batches at random, instead of grouping sentences by length")
    diagnostics: bool = option(False, "record each norm's statistics and gradients in SAVE_DIR/diagnostics.csv")
    diagnostics_interval: Optional[int] = option(None, "updates between two records (50 on a CPU, 500 on a GPU)")


@dataclass
class EncoderOptions(SharedOptions):
    encoder_norm: Optional[str] = option(None, "the encoder's norm (default: --norm)")
    encoder_ffn_norm: Optional[str] = option(None, "another norm for the encoder's feed-forward blocks")
    encoder_final_norm: Optional[str] = option(None, "another norm after a pre-norm encoder's last layer")
    encoder_normalize_before: bool = option(False, "fairseq's spelling of --placement pre")
    encoder_embed_dim: int = option(512, "encoder width")
    encoder_ffn_embed_dim: int = option(2048, "encoder feed-forward width")
    encoder_layers: int = option(6, "encoder layers")
    encoder_attention_heads: int = option(8, "encoder attention heads")
    encoder_learned_pos: bool = option(False, "learned positions in the encoder, instead of sinusoids")
    encoder_layerdrop: float = option(0.0, "probability of skipping an encoder layer")
    max_source_positions: int = option(1024, "longest source")


@dataclass
class LanguageModelConfig(SharedOptions):
    decoder_norm: Optional[str] = option(None, "the decoder's norm (default: ln in translation, else --norm)")
    decoder_ffn_norm: Optional[str] = option(None, "another norm for the decoder's feed-forward blocks")
    decoder_final_norm: Optional[str] = option(None, "another norm after a pre-norm decoder's last layer")
    decoder_normalize_before: bool = option(False, "fairseq's spelling of --placement pre")
    decoder_embed_dim: Optional[int] = option(None, "decoder width (the encoder's, or 512)")
    decoder_ffn_embed_dim: Optional[int] = option(None, "decoder feed-forward width (the encoder's, or 2048)")
    decoder_input_dim: Optional[int] = option(None, "taken for fairseq's sake; must equal the decoder's width")
    decoder_output_dim: Optional[int] = option(None, "taken for fairseq's sake; must equal the decoder's width")
    decoder_layers: int = option(6, "decoder layers")
    decoder_attention_heads: int = option(8, "decoder attention heads")
    decoder_learned_pos: bool = option(False, "learned positions in the decoder, instead of sinusoids")
    decoder_layerdrop: float = option(0.0, "probability of skipping a decoder layer")
    max_target_positions: Optional[int] = option(None, "longest target (1024; a language model's --tokens-per-sample)")
    share_decoder_input_output_embed: bool = option(False, "tie the decoder's input and output embeddings")
    adaptive_softmax_cutoff: Optional[str] = option(None, "comma-separated cutoffs of an adaptive softmax")
    adaptive_softmax_factor: float = option(4.0, "how much narrower each further adaptive cluster is")


@dataclass
class TranslationConfig(EncoderOptions, LanguageModelConfig):
    share_all_embeddings: bool = option(False, "one embedding matrix for source, target and output")


@dataclass
class LabellerConfig(EncoderOptions):
    word_dropout: float = option(0.0, "probability of taking a word for unknown; its other features stay")
    conv_pos: int = option(0, "an odd number of neighbouring words whose embeddings are mixed, by channel; 0 = off")


def with_norm_options(base: type, name: str, defaults: dict[str, Any]) -> type:
    """`base` with other defaults, and with a field `norm_NAME` for each option of any registered norm."""
    known = base.__dataclass_fields__  # type: ignore[attr-defined]
    fields = [(key, known[key].type, option(value, **known[key].metadata)) for key, value in defaults.items()]
    fields += [_field(key, described) for key, described in all_options().items() if f"norm_{key}" not in known]
    return make_dataclass(name, fields, bases=(base,))


def _field(name: str, described: Option) -> tuple[str, Any, Any]:
    """Its default leaves each norm its own."""
    takers = ", ".join(
        f"{norm} ({own[name].default})" for norm, cls in NORMS.items() if name in (own := options_of(cls))
    )
    text = f"{described.help or name}. Taken by {takers}".replace("%", "%%")
    if described.kind is bool and described.default is False:
        return f"norm_{name}", bool, option(False, text)
    kind = described.kind if described.kind in (int, float) else str
    return f"norm_{name}", Optional[kind], option(None, text)


def given_norm_options(cfg: SharedOptions) -> dict[str, Any]:
    """Those that were set, by a flag or in `--norm-options`."""
    try:
        as_json = dict(json.loads(cfg.norm_options))
    except (ValueError, TypeError):
        raise ValueError(f"--norm-options must be a JSON object, not {cfg.norm_options!r}.") from None
    names = all_options().keys() - {"options", "loss_terms"}
    flags = {name: getattr(cfg, f"norm_{name}", None) for name in names}
    return {name: value for name, value in flags.items() if value is not None and value is not False} | as_json


class Stack(NamedTuple):
    """The options of an encoder or a decoder, with every default filled in."""

    side: str  # encoder or decoder
    norm: str
    ffn_norm: str
    final_norm: str
    width: int
    ffn_width: int
    layers: int
    heads: int
    learned_pos: bool
    layerdrop: float
    max_positions: int
    other_layers: int  # those of the model's other stack; 0 if it has none


def read_stack(
    cfg: SharedOptions, side: str, *, norm: str, width: int, ffn_width: int, max_positions: int, other_layers: int = 0
) -> Stack:
    """`side` is "encoder" or "decoder". The other arguments apply where its own option was not given."""

    def own(name: str) -> Any:
        return getattr(cfg, f"{side}_{name}")

    if cfg.placement != "pre" and own("normalize_before"):
        raise ValueError(f"--{side}-normalize-before means pre-norm, which contradicts --placement {cfg.placement}.")
    if own("layers") < 1:
        raise ValueError(f"--{side}-layers must be at least 1, not {own('layers')}.")
    norm, width, heads = own("norm") or norm, own("embed_dim") or width, own("attention_heads")
    if heads < 1 or width % heads:
        raise ValueError(f"The {side}'s {heads} attention heads must divide its width of {width}.")
    if side == "decoder" and {own("input_dim"), own("output_dim")} - {None, width}:
        raise ValueError(f"--decoder-input-dim and --decoder-output-dim must equal the decoder's width of {width}.")
    return Stack(
        side=side,
        norm=norm,
        ffn_norm=own("ffn_norm") or norm,
        final_norm=own("final_norm") or norm,
        width=width,
        ffn_width=own("ffn_embed_dim") or ffn_width,
        layers=own("layers"),
        heads=heads,
        learned_pos=own("learned_pos"),
        layerdrop=own("layerdrop"),
        max_positions=max_positions,
        other_layers=other_layers,
    )


def run_setting(cfg: Any, key: str, default: Any = None) -> Any:
    """A setting from the rest of the run's configuration, which a model's section of it stays linked to."""
    node = cfg._get_root() if isinstance(cfg, DictConfig) else None
    for name in key.split("."):
        node = getattr(node, name, None)
    return default if node is None else node
