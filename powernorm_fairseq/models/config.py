"""The models' options. Each field is a flag (`--norm-groups`) and a Hydra key (`model.norm_groups`).

The dataclasses are flat, because fairseq's nested TransformerConfig hijacks fields named `encoder_*`.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import DictConfig


def option(default: Any, help: str, **metadata: Any) -> Any:
    return field(default=default, metadata={"help": help, **metadata})


@dataclass
class SharedOptions(FairseqDataclass):
    norm: str = option("pn", "the norm under test: the encoder's, or a language model's decoder's")
    placement: str = option("pre", "pre or post: normalize before each block, or after its residual sum")

    # Each norm is given those of these options that it takes. None leaves it its own default.
    norm_groups: Optional[int] = option(None, "layer-scale groups; 0 = off, -1 = one a head (pn: -1; bn: 0)")
    norm_eps: Optional[float] = option(None, "added under every square root (1e-5)")
    norm_warmup: Optional[int] = option(None, "pn, pn_v: warm-up in updates (the learning rate's)")
    norm_alpha_fwd: Optional[float] = option(None, "pn, pn_v: decay of the running quadratic mean (0.9)")
    norm_alpha_bwd: Optional[float] = option(None, "pn: decay of the backward statistic (0.9)")
    norm_backward: Optional[str] = option(None, "pn: released, paper or none (released)")
    norm_momentum: Optional[float] = option(None, "bn, rbn: momentum of the running statistics (0.05)")
    norm_penalty: Optional[str] = option(None, "rbn: l1_variance or l2_std (l1_variance)")
    norm_mean_weight: Optional[float] = option(None, "rbn: weight of the mean's penalty (pre: 0.1; post: 60)")
    norm_spread_weight: Optional[float] = option(None, "rbn: weight of the spread's penalty (pre: 0.01; post: 0)")
    norm_loss_terms: int = option(4096, "rbn: loss terms in a batch; both weights are multiplied by this over 4096")
    norm_sync: bool = option(False, "take batch statistics over all devices")
    norm_eval_batch_stats: bool = option(False, "use batch statistics in evaluation too (encoder only)")
    norm_options: str = option("{}", "further options for a norm of your own, as JSON")

    activation_fn: str = option("relu", "activation of the feed-forward block")
    dropout: float = option(0.1, "dropout on embeddings and on each block's output")
    attention_dropout: float = option(0.0, "dropout on attention weights")
    activation_dropout: float = option(0.0, "dropout inside the feed-forward block", argparse_alias="--relu-dropout")
    no_scale_embedding: bool = option(False, "do not multiply embeddings by the square root of the width")
    layernorm_embedding: bool = option(False, "normalize the embeddings, with their stack's norm")
    checkpoint_activations: bool = option(False, "recompute each layer in backward, to save memory")
    autocast: str = option("off", "off or bf16: the precision of matrix products in training")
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
    adaptive_softmax_cutoff: Optional[str] = option(None, "comma-separated cutoffs; needs --criterion adaptive_loss")
    adaptive_softmax_factor: float = option(4.0, "how much narrower each further adaptive cluster is")


@dataclass
class TranslationConfig(EncoderOptions, LanguageModelConfig):
    share_all_embeddings: bool = option(False, "one embedding matrix for source, target and output")


@dataclass
class LabellerConfig(EncoderOptions):
    word_dropout: float = option(0.0, "probability of taking a word for unknown; its other features stay")
    conv_pos: int = option(0, "an odd number of neighbouring words whose embeddings are mixed, by channel; 0 = off")


class Stack(NamedTuple):
    """The options of an encoder or a decoder, with every default filled in."""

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
    causal: bool


def read_stack(cfg: Any, side: str, *, norm: str, width: int, ffn_width: int, max_positions: int) -> Stack:
    """`side` is "encoder" or "decoder". The other arguments apply where its own option was not given."""

    def own(name: str) -> Any:
        return getattr(cfg, f"{side}_{name}")

    if cfg.placement not in ("pre", "post"):
        raise ValueError(f"--placement must be pre or post, not {cfg.placement!r}.")
    if cfg.placement == "post" and own("normalize_before"):
        raise ValueError(f"--{side}-normalize-before means pre-norm, which contradicts --placement post.")
    norm, width, heads = own("norm") or norm, own("embed_dim") or width, own("attention_heads")
    if heads < 1 or width % heads:
        raise ValueError(f"The {side}'s {heads} attention heads must divide its width of {width}.")
    if side == "decoder" and {own("input_dim"), own("output_dim")} - {None, width}:
        raise ValueError(f"--decoder-input-dim and --decoder-output-dim must equal the decoder's width of {width}.")
    return Stack(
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
        causal=side == "decoder",
    )


def run_setting(cfg: Any, key: str, default: Any = None) -> Any:
    """A setting from the rest of the run's configuration, which a model's section of it stays linked to."""
    node = cfg._get_root() if isinstance(cfg, DictConfig) else None
    for name in key.split("."):
        node = getattr(node, name, None)
    return default if node is None else node
