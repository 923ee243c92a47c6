"""The `--arch` names. Building one of these models also hooks the task that it is built for."""

from argparse import Namespace
from typing import Any

from fairseq.models import register_model, register_model_architecture

from ..models.config import LabellerConfig, LanguageModelConfig, TranslationConfig
from ..models.labeller import Labeller
from ..models.language_model import LanguageModel
from ..models.translation import TranslationModel
from .task_hooks import hook_task


class HooksItsTask:
    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> Any:
        model = super().build_model(cfg, task)  # type: ignore[misc]
        hook_task(task, model, cfg)
        return model


@register_model("transformer_pn", dataclass=TranslationConfig)
class TransformerPN(HooksItsTask, TranslationModel):
    pass


@register_model("transformer_lm_pn", dataclass=LanguageModelConfig)
class TransformerLanguageModelPN(HooksItsTask, LanguageModel):
    pass


@register_model("transformer_encoder_pn", dataclass=LabellerConfig)
class TransformerEncoderPN(HooksItsTask, Labeller):
    pass


def _preset(model: str, name: str, **defaults: Any) -> None:
    @register_model_architecture(model, name)
    def fill_in(args: Namespace) -> None:
        for key, value in defaults.items():
            if getattr(args, key, None) is None:
                setattr(args, key, value)


# As with fairseq's own presets, a translation model's decoder takes the encoder's sizes unless told otherwise.
_preset("transformer_pn", "transformer_pn_iwslt_de_en", encoder_ffn_embed_dim=1024, encoder_attention_heads=4,
        decoder_attention_heads=4)  # fmt: skip
_preset("transformer_pn", "transformer_pn_wmt_en_de_big", encoder_embed_dim=1024, encoder_ffn_embed_dim=4096,
        encoder_attention_heads=16, decoder_attention_heads=16, dropout=0.3)  # fmt: skip

_LM_SIZES = {"decoder_embed_dim": 256, "decoder_ffn_embed_dim": 2100, "decoder_attention_heads": 4}
_preset("transformer_lm_pn", "transformer_lm_pn_ptb", **_LM_SIZES, decoder_layers=3, dropout=0.3,
        share_decoder_input_output_embed=True)  # fmt: skip
_preset("transformer_lm_pn", "transformer_lm_pn_wiki103", **_LM_SIZES, adaptive_softmax_cutoff="20000,40000,200000",
        adaptive_softmax_factor=1, share_decoder_input_output_embed=True)  # fmt: skip
