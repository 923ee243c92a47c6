"""The `--arch` names. Building one of these models also hooks the task that it is built for."""

from argparse import ArgumentParser
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from fairseq.data import Dictionary
from fairseq.dataclass.utils import gen_parser_from_dataclass, merge_with_parent
from fairseq.models import MODEL_DATACLASS_REGISTRY, MODEL_REGISTRY, register_model
from hydra.core.config_store import ConfigStore

from ..models.config import LabellerConfig, LanguageModelConfig, TranslationConfig, with_norm_options
from ..models.labeller import Labeller
from ..models.language_model import LanguageModel
from ..models.translation import TranslationModel
from ..norms import NORMS
from .labelling import Labelling
from .task_hooks import hook_task, refuse_unsupported


class Architecture(NamedTuple):
    model: Any  # the class
    config: type
    defaults: dict[str, Any] = {}  # as in fairseq's own presets, a decoder's widths follow the encoder's


def _translation(**defaults: Any) -> Architecture:
    return Architecture(TranslationModel, TranslationConfig, defaults)


def _small_language_model(**defaults: Any) -> Architecture:
    sizes = {"decoder_embed_dim": 256, "decoder_ffn_embed_dim": 2100, "decoder_attention_heads": 4}
    return Architecture(
        LanguageModel, LanguageModelConfig, sizes | defaults | {"share_decoder_input_output_embed": True}
    )


ARCHITECTURES = {
    "transformer_pn": _translation(),
    "transformer_pn_iwslt_de_en": _translation(
        encoder_ffn_embed_dim=1024, encoder_attention_heads=4, decoder_attention_heads=4
    ),
    "transformer_pn_wmt_en_de_big": _translation(
        encoder_embed_dim=1024,
        encoder_ffn_embed_dim=4096,
        encoder_attention_heads=16,
        decoder_attention_heads=16,
        dropout=0.3,
    ),
    "transformer_lm_pn": Architecture(LanguageModel, LanguageModelConfig),
    "transformer_lm_pn_ptb": _small_language_model(decoder_layers=3, dropout=0.3),
    "transformer_lm_pn_wiki103": _small_language_model(
        adaptive_softmax_cutoff="20000,40000,200000", adaptive_softmax_factor=1.0
    ),
    "transformer_encoder_pn": Architecture(Labeller, LabellerConfig),
}


def outline(cfg: Any) -> Any:
    """The model of a run's `model` section, without memory or data. It makes the objections that the real one would."""
    words = Dictionary()
    task = SimpleNamespace(source_dictionary=words, target_dictionary=words, features=words, per_word=False)
    with torch.device("meta"):
        options = merge_with_parent(MODEL_DATACLASS_REGISTRY[cfg._name](), cfg)
        model = ARCHITECTURES[cfg._name].model.build_model(options, task)
    refuse_unsupported(model, model.options)
    return model


def _register(name: str, architecture: Architecture) -> None:
    """A preset is a model of its own, because Hydra gives one of fairseq's presets the base model's sizes."""

    class Registered(architecture.model):  # type: ignore[name-defined]
        @classmethod
        def add_args(cls, parser: ArgumentParser) -> None:
            # Without the preset's defaults, since the flag of one that is True would turn it off.
            flags = with_norm_options(architecture.config, "Flags", {})
            gen_parser_from_dataclass(parser, flags(), delete_default=True)

        @classmethod
        def build_model(cls, cfg: Any, task: Any) -> Any:
            if (architecture.model is Labeller) != isinstance(task, Labelling):
                raise ValueError("--arch transformer_encoder_pn and --task labelling work only with each other.")
            model = architecture.model.build_model(cfg, task)
            hook_task(task, model)
            return model

    register_model(name, dataclass=architecture.config)(Registered)


def _publish_options() -> None:
    """What `register_model` does with a dataclass, done again because a new norm may have brought new options."""
    for name, architecture in ARCHITECTURES.items():
        config = with_norm_options(architecture.config, f"{name}_config", architecture.defaults)
        config.__module__, globals()[config.__name__] = __name__, config  # so that pickle finds it
        MODEL_DATACLASS_REGISTRY[name] = MODEL_REGISTRY[name].__dataclass = config
        ConfigStore.instance().store(name=name, group="model", node=config(_name=name), provider="fairseq")


for _name, _architecture in ARCHITECTURES.items():
    _register(_name, _architecture)
_publish_options()
NORMS.listeners.append(_publish_options)
