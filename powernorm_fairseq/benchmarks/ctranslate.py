"""Beam search with a pre-norm LN model of ours, by us and by CTranslate2 on the same weights and batches."""

import tempfile
import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..checkpoints.replay import Replay
from .measure import Comparison, Sample, compared, interleaved

PEER = "CTranslate2, fp32"
BEAM, BATCH_TOKENS, ROUNDS = 5, 4096, 3


def compare(work: str, checkpoint: Path, data: Path, batches: int, length: int | None = None) -> Comparison:
    """On so many batches of the test set. An untrained model is held to one `length`."""
    import ctranslate2

    replay = Replay(checkpoint, data, "test")
    model, task = replay.model.eval(), replay.task
    model.prepare_for_inference_(replay.cfg)
    torch.manual_seed(1)
    samples, words = list(replay.batches(batches, BATCH_TOKENS)), task.target_dictionary
    generator = task.build_generator([model], Namespace(beam=BEAM, min_len=length or 1, max_len_b=length or 200))
    sources = [
        [
            [task.source_dictionary[n] for n in row if n != words.pad()]
            for row in sample["net_input"]["src_tokens"].tolist()
        ]
        for sample in samples
    ]

    def ours() -> list[list[str]]:
        found = (beams for sample in samples for beams in task.inference_step(generator, [model], sample))
        # At its limit on length, CTranslate2 ranks the beams without the end mark that it does not score.
        best = (max(beams, key=lambda b: b["positional_scores"][:-1].sum()) if length else beams[0] for beams in found)
        return [[words[number] for number in beam["tokens"][:-1].tolist()] for beam in best]

    with tempfile.TemporaryDirectory() as folder:
        _specification(model, task).save(folder)
        translator = ctranslate2.Translator(folder, compute_type="float32", intra_threads=torch.get_num_threads())
    limits = {"min_decoding_length": length or 1, "max_decoding_length": length or 200}

    def theirs() -> list[list[str]]:
        return [
            each.hypotheses[0]
            for batch in sources
            for each in translator.translate_batch(batch, beam_size=BEAM, **limits)
        ]

    timed = interleaved({"ln": partial(_timed, ours), PEER: partial(_timed, theirs)}, ROUNDS)
    lines = list(zip(*(sample.output.split("\n") for sample in timed.values()), strict=True))
    (comparison,) = compared(work, "tokens/s", timed, [("ln", PEER)])
    return comparison._replace(note=f"{sum(a == b for a, b in lines):,} of {len(lines):,} translations identical")


def _timed(translate: Any) -> Sample:
    start = time.perf_counter()
    lines = translate()
    rate = sum(len(line) + 1 for line in lines) / (time.perf_counter() - start)
    return Sample([rate], output="\n".join(map(" ".join, lines)))


@torch.no_grad()
def _specification(model: Any, task: Any) -> Any:
    """CTranslate2's fairseq converter does not know our architectures."""
    from ctranslate2.specs import TransformerSpec

    def fill(spec: Any, *layers: Any) -> None:
        spec.weight, spec.bias = (
            torch.cat([getattr(each, part) for each in layers]).numpy() for part in ("weight", "bias")
        )

    def fill_norm(spec: Any, norm: Any) -> None:
        spec.gamma, spec.beta = norm.weight.numpy(), norm.bias.numpy()

    def fill_attention(spec: Any, attention: Any, norm: Any, *groups: str) -> None:
        fill_norm(spec.layer_norm, norm)
        for linear, names in zip(spec.linear, [*groups, ["out"]], strict=True):
            fill(linear, *(getattr(attention, f"{name}_proj") for name in names))

    encoder, decoder = model.encoder, model.decoder
    spec = TransformerSpec.from_config((len(encoder.layers), len(decoder.layers)), encoder.stack.heads, pre_norm=True)
    for theirs, stack, table in (
        (spec.encoder, encoder, spec.encoder.embeddings[0]),
        (spec.decoder, decoder, spec.decoder.embeddings),
    ):
        table.weight = stack.embed_tokens.weight.numpy()
        theirs.position_encodings.encodings = stack.embed_positions.weight[stack.pad + 1 :].numpy()
        fill_norm(theirs.layer_norm, stack.layer_norm)
        for part, layer in zip(theirs.layer, stack.layers, strict=True):
            fill_attention(part.self_attention, layer.self_attn, layer.self_attn_layer_norm, "qkv")
            if layer.attends_source:
                fill_attention(part.attention, layer.encoder_attn, layer.encoder_attn_layer_norm, "q", "kv")
            fill_norm(part.ffn.layer_norm, layer.final_layer_norm)
            fill(part.ffn.linear_0, layer.fc1)
            fill(part.ffn.linear_1, layer.fc2)
    spec.decoder.projection.weight = decoder.output_projection.weight.numpy()
    spec.register_source_vocabulary(task.source_dictionary.symbols)
    spec.register_target_vocabulary(task.target_dictionary.symbols)
    spec.config.decoder_start_token = spec.config.eos_token
    spec.validate()
    spec.optimize()
    return spec
