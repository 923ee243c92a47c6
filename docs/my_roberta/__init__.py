"""fairseq's RoBERTa with PowerNorm in its layers: `--arch roberta_pn --task masked_lm`."""

from typing import Any

from fairseq.models import register_model, register_model_architecture
from fairseq.models.roberta import RobertaModel, base_architecture
from torch import Tensor

from powernorm_fairseq.norms import swap_norms
from powernorm_fairseq.plugin.task_hooks import attach_to_task


def padding(x: Tensor, encoder_padding_mask: Tensor | None = None, **others: Any) -> Tensor | None:
    """It is given a layer's own arguments. There, x is [T, B, C] and the mask is [B, T]."""
    return None if encoder_padding_mask is None else encoder_padding_mask.t()


@register_model("roberta_pn")
class PowerNormRoberta(RobertaModel):
    @classmethod
    def build_model(cls, args: Any, task: Any) -> RobertaModel:
        model = super().build_model(args, task)
        for layer in model.encoder.sentence_encoder.layers:
            swap_norms(layer, "pn", padding=padding, groups=args.encoder_attention_heads, warmup=args.warmup_updates)
        attach_to_task(task, model, args)
        return model


register_model_architecture("roberta_pn", "roberta_pn")(base_architecture)
