"""The commands that are compared: ours as a recipe gives them, and stock fairseq's for the same model and data."""

from dataclasses import replace

from ..experiments import plan, recipe
from ..experiments.request import parse_request
from ..experiments.run import Run


def planned(corpus: str, keys: list[str]) -> Run:
    request = parse_request(corpus, [*keys, f"{recipe.WORLD_SIZE}=1"])
    return plan.runs(request, plan.variants(request), plan.prepare_data(request))[0]


def with_settings(run: Run, settings: recipe.Settings) -> Run:
    return replace(run, settings=run.settings | settings)


def stock(command: list[str]) -> list[str]:
    """The same command for fairseq's own pre-norm transformer, criterion and optimizer."""
    translation = "transformer_pn" in command
    names = {
        "transformer_pn": ["transformer_iwslt_de_en", "--encoder-normalize-before", "--decoder-normalize-before"],
        "transformer_lm_pn": ["transformer_lm"],
        "fused_cross_entropy": ["label_smoothed_cross_entropy" if translation else "cross_entropy"],
        "fused_adam": ["adam"],
    }
    result, words = [], iter(command)
    for word in words:
        if word in ("--user-dir", "--norm", "--norm-loss-terms", "--autocast"):
            next(words)
        else:
            result += names.get(word, [word])
    if translation:  # our decoder takes the encoder's sizes by itself, and we leave out flags at their default
        defaults = {"--encoder-ffn-embed-dim": "2048", "--encoder-embed-dim": "512"}
        for flag, default in defaults.items():
            value = command[command.index(flag) + 1] if flag in command else default
            result += [flag, value, flag.replace("encoder", "decoder"), value]
    return result
