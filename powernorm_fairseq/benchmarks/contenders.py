"""The commands that are compared: ours as a recipe gives them, and stock fairseq's for the same model and data."""

from dataclasses import replace
from pathlib import Path

from fairseq import options, tasks
from fairseq.data import Dictionary
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from ..experiments.planning import plan, recipe
from ..experiments.planning.request import parse_request
from ..experiments.planning.run import Run
from ..models.decoder import usable_cutoffs


def planned(corpus: str, keys: list[str]) -> Run:
    request = parse_request(corpus, [*keys, f"{recipe.WORLD_SIZE}=1", "model.diagnostics=false"])
    return plan.runs(request, plan.variants(request), plan.prepare_data(request))[0]


def with_settings(run: Run, settings: recipe.Settings) -> Run:
    return replace(run, settings=run.settings | settings)


def trainer_for(run: Run, folder: str) -> Trainer:
    arguments = [*run.train_command(Path(folder))[1:], "--num-workers", "0"]
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), arguments))
    task = tasks.setup_task(cfg.task)
    return Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))


def stock(command: list[str]) -> list[str]:
    """The same command for fairseq's own pre-norm transformer, criterion and optimizer."""
    translation = "transformer_pn" in command
    stock_loss = "adaptive_loss" if "--adaptive-softmax-cutoff" in command else "cross_entropy"
    names = {
        "transformer_pn": ["transformer_iwslt_de_en", "--encoder-normalize-before", "--decoder-normalize-before"],
        "transformer_lm_pn": ["transformer_lm", "--decoder-normalize-before"],
        "fused_cross_entropy": ["label_smoothed_cross_entropy" if translation else stock_loss],
        "fused_adam": ["adam"],
    }
    result, words = [], iter(command)
    for word in words:
        if word in ("--user-dir", "--norm", "--norm-loss-terms", "--autocast", "--diagnostics-interval"):
            next(words)
        elif word == "--adaptive-softmax-cutoff":
            result += _tied_adaptive_flags(next(words), command)
        elif word not in ("--diagnostics", "--no-decay-on-vectors"):
            result += names.get(word, [word])

    def repeat(flag: str, default: str, *others: str) -> list[str]:
        """Our model copies some sizes by itself, and our commands leave out flags at our defaults."""
        value = command[command.index(flag) + 1] if flag in command else default
        return [word for name in (flag, *others) for word in (name, value)]

    if translation:
        result += repeat("--encoder-embed-dim", "512", "--decoder-embed-dim")
        result += repeat("--encoder-ffn-embed-dim", "2048", "--decoder-ffn-embed-dim")
    elif "transformer_lm_pn" in command:
        result += repeat("--decoder-embed-dim", "512", "--decoder-input-dim", "--decoder-output-dim")
    return result


def _tied_adaptive_flags(text: str, command: list[str]) -> list[str]:
    """Ours ties the input to an adaptive softmax, and drops cutoffs beyond the vocabulary, by itself."""
    cutoffs = ",".join(map(str, usable_cutoffs(text, len(Dictionary.load(f"{command[1]}/dict.txt")))))
    factor = command[command.index("--adaptive-softmax-factor") + 1]
    inputs = ["--adaptive-input", "--adaptive-input-cutoff", cutoffs, "--adaptive-input-factor", factor]
    return ["--adaptive-softmax-cutoff", cutoffs, *inputs, "--tie-adaptive-weights"]
