"""fairseq's RoBERTa with PowerNorm in its layers: `--arch roberta_pn --task masked_lm`."""

from fairseq.models import register_model, register_model_architecture
from fairseq.models.roberta import RobertaModel, base_architecture

from powernorm_fairseq.norms import swap_norms
from powernorm_fairseq.plugin.task_hooks import attach_to_task


def padding(x, encoder_padding_mask=None, **others):
    """It is given a layer's own arguments. There, x is [T, B, C] and the mask is [B, T]."""
    return None if encoder_padding_mask is None else encoder_padding_mask.t()


@register_model("roberta_pn")
class PowerNormRoberta(RobertaModel):
    @classmethod
    def build_model(cls, args, task):
        model = super().build_model(args, task)
        for layer in model.encoder.sentence_encoder.layers:
            swap_norms(layer, "pn", padding=padding, groups=args.encoder_attention_heads, warmup=args.warmup_updates)
        attach_to_task(task, model, args)
        return model


register_model_architecture("roberta_pn", "roberta_pn")(base_architecture)
