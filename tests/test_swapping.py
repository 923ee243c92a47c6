"""The norms in other people's models: PyTorch's, Hugging Face's and fairseq's."""

import copy
import importlib.metadata
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from drivers import assert_same, run, saved_weights
from packaging.requirements import Requirement
from safetensors.torch import load_file, save_file
from torch import nn

from powernorm_fairseq.norms import (
    NORMS,
    BatchAxisNorm,
    attach,
    build_norm,
    calibrate,
    from_pretrained,
    set_padding,
    swap_norms,
)

ROOT = Path(__file__).parents[1]
SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
MODELS = {
    "bert": ("BertForMaskedLM", SIZES | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}),
    "gpt2": ("GPT2LMHeadModel", SIZES | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}),
    "llama": ("LlamaForCausalLM", SIZES),
    "gemma": ("GemmaForCausalLM", SIZES | {"head_dim": 8, "num_key_value_heads": 2}),
    "qwen3": ("Qwen3ForCausalLM", SIZES | {"head_dim": 8, "num_key_value_heads": 2}),
    "t5": (
        "T5ForConditionalGeneration",
        {
            "vocab_size": 50,
            "d_model": 16,
            "d_ff": 24,
            "d_kv": 4,
            "num_layers": 1,
            "dropout_rate": 0.0,
            "decoder_start_token_id": 0,
        },
    ),
}


def tiny(kind):
    torch.manual_seed(0)
    name, sizes = MODELS[kind]
    cls = getattr(transformers, name)
    model = cls(cls.config_class(**sizes))
    for weight in (weight for weight in model.parameters() if weight.dim() == 1):
        weight.data += 0.3 * torch.randn_like(weight)
    return model


def batch(seed=0, extra=0):
    """With so many further columns of padding."""
    tokens = torch.randint(3, 50, (4, 7), generator=torch.Generator().manual_seed(seed))
    mask = torch.arange(7 + extra) < torch.tensor([7, 5, 2, 6]).roll(seed)[:, None]
    tokens = nn.functional.pad(tokens, (0, extra)) * mask
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.masked_fill(~mask, -100)}


def norms_of(model):
    return [module for module in model.modules() if isinstance(module, BatchAxisNorm)]


@pytest.mark.parametrize("norm", ["pn", "bn"])
@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama", "qwen3", "t5"])
def test_padding_changes_no_real_tokens_training_output(kind, norm):
    model, real = swap_norms(tiny(kind), norm).train(), batch()["attention_mask"].bool()
    assert not any(isinstance(module, nn.LayerNorm) or "RMS" in type(module).__name__ for module in model.modules())
    assert_same(model(**batch(extra=5)).logits[:, :7][real], model(**batch()).logits[real], 1e-5)
    ignorant = swap_norms(tiny(kind), norm, padding=None).train()
    assert (ignorant(**batch(extra=5)).logits[:, :7] - ignorant(**batch()).logits)[real].abs().max() > 1e-3


@pytest.mark.parametrize("batch_first", [True, False])
def test_nn_transformer_has_its_masks_and_no_way_round_the_norms(batch_first):
    torch.manual_seed(0)
    model = swap_norms(nn.Transformer(16, 2, 2, 2, 24, 0.0, batch_first=batch_first), "pn")
    source, target = torch.randn(2, 5, 9, 16)
    padding = [torch.arange(9) >= torch.tensor(lengths)[:, None] for lengths in ([5, 4, 2, 3, 5], [1, 5, 5, 2, 4])]

    def output(length):  # at 5, as many tokens as texts
        layout = (lambda x: x) if batch_first else (lambda x: x.transpose(0, 1))
        ours, theirs = (mask[:, :length] for mask in padding)
        masks = {"src_key_padding_mask": ours, "memory_key_padding_mask": ours, "tgt_key_padding_mask": theirs}
        return layout(model(layout(source[:, :length]), layout(target[:, :length]), **masks))[~theirs]

    assert_same(output(9), output(5), 1e-5)
    with_gradient = model.eval() and output(9)
    with torch.no_grad():
        assert_same(output(9), with_gradient, 1e-5)


def test_a_norm_that_is_put_in_by_hand_is_not_taken_for_layer_norm():
    layer, x = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval(), torch.randn(3, 5, 16) + 1
    layer.norm1, layer.norm2 = build_norm("pn", 16).eval(), build_norm("bn", 16).eval()
    with_gradient = layer(x)
    with torch.no_grad():
        assert_same(layer(x), with_gradient, 1e-5)
        with pytest.raises(ValueError, match="enable_nested_tensor=False"):
            nn.TransformerEncoder(layer, 1).eval()(x, src_key_padding_mask=torch.arange(5).expand(3, 5) > 3)


def test_weights_dtype_and_sharing_are_kept():
    shared = nn.LayerNorm(8, eps=1e-3).bfloat16().requires_grad_(False)
    model = swap_norms(nn.Sequential(shared, nn.RMSNorm(8).double(), shared, nn.LayerNorm(8)), "pn", only=["0", "1"])
    assert model[0] is model[2] and model[0].weight is shared.weight and type(model[3]) is nn.LayerNorm
    assert (model[0].eps, model[0].running_power.dtype, model[1].bias.dtype) == (1e-3, torch.float32, torch.float64)


def test_a_calibrated_llama_keeps_its_logits_in_both_modes():
    model, real = tiny("llama").eval(), batch(9)["attention_mask"].bool()
    before = model(**batch(9)).logits[real]
    for _ in range(2):  # the second time, it is the swapped model's function that is kept
        calibrate(model if norms_of(model) else swap_norms(model, "pn"), (batch(seed) for seed in range(3)))
        for training in (True, False):
            assert_same(model.train(training)(**batch(9)).logits[real], before, 1e-4)
    assert all((layer.running_power - 1).abs().max() > 0.1 for layer in norms_of(model))


@pytest.mark.parametrize("norm", sorted(NORMS))
def test_every_norm_is_calibrated_saved_and_loaded_and_never_loads_as_another(norm, tmp_path):
    original = tiny("gpt2").eval()
    model = swap_norms(copy.deepcopy(original), norm)

    def error():
        return (model(**batch()).logits - original(**batch()).logits)[batch()["attention_mask"].bool()].norm()

    swapped = error()
    calibrate(model, [batch(seed, extra=seed) for seed in range(8)])
    assert error() <= swapped + 1e-4 and (error() < 0.9 * swapped or norm in ("ln", "none", "ln_simple", "scalenorm"))
    model.save_pretrained(tmp_path, max_shard_size="10KB" if norm == "pn" else "1GB")
    loaded = from_pretrained(tmp_path)
    assert type(loaded) is type(model) and not loaded.training
    assert_same(loaded.state_dict(), model.state_dict())
    assert_same(loaded(**batch()).logits, model(**batch()).logits)
    for stock in (transformers.AutoModelForCausalLM, transformers.GPT2Model):
        with pytest.raises(RuntimeError):
            stock.from_pretrained(tmp_path)


@pytest.mark.parametrize("kind", ["bert", "t5"])
def test_padding_has_no_part_in_calibration(kind):
    plain, padded = (calibrate(swap_norms(tiny(kind), "bn"), [batch(extra=extra)]) for extra in (0, 6))
    assert_same(plain.state_dict(), padded.state_dict(), 1e-3)


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputed_layers_have_the_mask_of_their_own_call(reentrant):
    gradients = []
    for recomputes in (False, True):
        model = swap_norms(tiny("llama"), "bn").train()
        if recomputes:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        (model(**batch(0)).loss + model(**batch(1)).loss).backward()
        gradients.append([weight.grad for weight in model.parameters()])
    assert_same(*gradients, 1e-5)


def test_trainer_accumulates_recomputes_resumes_and_generates(tmp_path):
    examples = [{key: value[row] for key, value in batch(seed).items()} for seed in range(4) for row in range(4)]

    def trained(resume=None):
        model = swap_norms(tiny("llama"), "pn", warmup=2)
        options = transformers.TrainingArguments(
            tmp_path, max_steps=4, per_device_train_batch_size=2, gradient_accumulation_steps=2, save_steps=2,
            gradient_checkpointing=True, learning_rate=1e-2, use_cpu=True, disable_tqdm=True,
        )  # fmt: skip
        transformers.Trainer(model, options, train_dataset=examples).train(resume)
        return model.eval()

    model = trained()
    assert {float(layer.updates) for layer in norms_of(model)} == {4} and all(n.nu.any() for n in norms_of(model))
    assert_same(from_pretrained(tmp_path / "checkpoint-4").state_dict(), model.state_dict())
    assert_same(trained(str(tmp_path / "checkpoint-2")).state_dict(), model.state_dict(), 1e-6)
    prompts = {key: value.flip(1) for key, value in batch().items() if key != "labels"}  # padded on the left
    assert_same(*(model.generate(**prompts, max_new_tokens=5, use_cache=cache) for cache in (True, False)))


def test_copies_follow_their_own_calls():
    model = swap_norms(tiny("bert"), "bn").train()
    model(**batch(1)).loss.backward()
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(other(**batch()).logits, model(**batch()).logits)


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.pooled = nn.LayerNorm(4), nn.LayerNorm(4)

    def forward(self, x, mask):
        return self.pooled(self.norm(x)[:, 0])


def test_a_mask_of_unknown_meaning_is_asked_for():
    model, x, real = Own(), torch.randn(3, 5, 4), torch.arange(5).expand(3, 5) < 3
    with pytest.raises(ValueError, match="not known which tokens are padding"):
        swap_norms(model, "bn")
    swap_norms(model, "bn", padding=lambda x, mask: ~mask)
    assert_same(model(x, real), model(x[:, :3], real[:, :3]), 1e-4)
    with pytest.raises(RuntimeError, match="from outside Own"):
        model.norm(x)
    set_padding(model, lambda x, mask: ~mask.t())
    with pytest.raises(ValueError, match="does not fit"):
        model(x, real)


def test_a_padding_function_must_be_given_again_after_loading(tmp_path):
    swap_norms(tiny("llama"), "pn", padding=lambda attention_mask, **_: attention_mask == 0).save_pretrained(tmp_path)
    model = from_pretrained(tmp_path).train()
    with pytest.raises(RuntimeError, match="set_padding"):
        model(**batch())
    set_padding(model, "auto")
    model.save_pretrained(tmp_path / "again")
    model = from_pretrained(tmp_path / "again").train()
    assert model(**batch()).loss.isfinite()


def test_what_is_not_understood_is_refused_and_nothing_is_replaced():
    for model, options, message in [
        (tiny("gemma"), {}, "is a GemmaRMSNorm"),
        (nn.Sequential(nn.LayerNorm(4), nn.LayerNorm((2, 2))), {}, "over the last axis"),
        (tiny("bert"), {"only": "decoder.*"}, "matches none"),
        (tiny("bert"), {"groups": 3}, "divisor"),
        (tiny("llama"), {"eval_batch_stats": True}, "read the future"),
        (nn.Sequential(nn.Embedding(9, 4, padding_idx=0), nn.LayerNorm(4)), {}, "not known which tokens"),
        (nn.Linear(2, 2), {}, "holds no LayerNorm"),
    ]:
        with pytest.raises(ValueError, match=message):
            swap_norms(model, "pn", **options)
        assert not norms_of(model)
    with pytest.raises(ValueError, match="attention_mask is known only"):
        swap_norms(tiny("llama"), "pn").train()(batch()["input_ids"], torch.zeros(4, 1, 7, 7))
    with pytest.raises(ValueError, match="attention_mask is known only"):
        swap_norms(tiny("llama"), "pn").train()(batch()["input_ids"], torch.zeros(4, 7))


def test_a_decoder_that_is_given_no_labels_finds_its_padding_in_its_input():
    model, real = swap_norms(tiny("t5"), "bn").train(), batch()["attention_mask"].bool()
    inputs = [batch(extra=extra) for extra in (1, 5)]
    inputs = [each | {"decoder_input_ids": model._shift_right(each["labels"]), "labels": None} for each in inputs]
    assert_same(*(model(**each).logits[:, :7][real] for each in inputs), 1e-4)


def test_models_that_are_saved_under_other_keys_or_loaded_with_another_head(tmp_path):
    config = transformers.ViTConfig(
        image_size=8, patch_size=4, hidden_size=16, intermediate_size=8, num_attention_heads=2
    )
    stock = tiny("bert")
    stock.save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    old_names = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in load_file(file).items()
    }
    save_file({key: value.clone() for key, value in old_names.items()}, file)
    for model in (transformers.ViTForImageClassification(config), type(stock).from_pretrained(tmp_path)):
        swap_norms(model, "pn", exclude="*.0.*").save_pretrained(tmp_path / "swapped")
        assert_same(from_pretrained(tmp_path / "swapped").state_dict(), model.state_dict())
    for cls in (transformers.AutoModel, transformers.AutoModelForSequenceClassification):
        with pytest.warns(UserWarning, match="pooler.dense.bias"):
            other = from_pretrained(tmp_path / "swapped", cls, num_labels=3).base_model
        assert_same(other(batch()["input_ids"])[0], model.bert(batch()["input_ids"])[0])
        assert len(norms_of(other)) == 3


def test_loops_that_would_leave_the_statistics_wrong_are_stopped():
    model, x = swap_norms(nn.Sequential(nn.LayerNorm(4)), "pn"), torch.randn(9, 4)
    with pytest.raises(RuntimeError, match="no PyTorch optimizer"):
        for _ in range(30):
            model(x).square().sum().backward()
            model[0].weight.data -= 0.01 * model[0].weight.grad
            model.zero_grad()
    with pytest.raises(RuntimeError, match="loss scale"):
        model.half()(x.half())
    attach(model)
    assert model(x.half()).isfinite().all()


def test_the_roberta_example_trains_with_one_commit_for_each_update(text, tmp_path):
    flags = "--task masked_lm --criterion masked_lm --arch roberta_pn --encoder-layers 1 --encoder-embed-dim 16"
    flags += " --encoder-ffn-embed-dim 24 --encoder-attention-heads 2 --tokens-per-sample 64 --sample-break-mode eos"
    flags += " --batch-size 8 --update-freq 2 --optimizer adam --lr 1e-3 --lr-scheduler inverse_sqrt --warmup-updates 2"
    flags += f" --max-update 3 --num-workers 0 --cpu --skip-invalid-size-inputs-valid-test --save-dir {tmp_path}"
    run(["fairseq-train", str(text), "--user-dir", str(ROOT / "docs" / "my_roberta"), *flags.split()])
    assert [float(value) for key, value in saved_weights(tmp_path).items() if key.endswith(".updates")] == [3, 3]
    assert (ROOT / "docs/my_roberta/__init__.py").read_text() in (ROOT / "docs/your_model.md").read_text()


def link_with_requirements(name, folder):
    distribution = importlib.metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(distribution.locate_file(top))
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            link_with_requirements(needed.name, folder)


def test_the_norms_work_where_only_torch_is_installed(tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "data", "build", "*.egg-info", "__pycache__", "results", "tests")
    clone = shutil.copytree(
        ROOT, tmp_path / "clone", symlinks=True, ignore=lambda at, names: ignored(at, names) if Path(at) == ROOT else ()
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    link_with_requirements("torch", packages)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", packages, clone]
    subprocess.run(install, check=True, capture_output=True)
    program = """if True:
        import importlib.util, torch
        from powernorm_fairseq.norms import calibrate, swap_norms
        assert not any(map(importlib.util.find_spec, ["fairseq", "numba", "transformers"]))
        model, x = swap_norms(torch.nn.TransformerEncoderLayer(128, 2, 8), "pn", warmup=5), torch.randn(50, 4, 128)
        calibrate(model, [x])(x).sum().backward()
        torch.optim.SGD(model.parameters()).step()
        print(model.norm1.updates.item())"""
    done = subprocess.run([tmp_path / "venv/bin/python", "-I", "-c", program], capture_output=True, text=True)
    assert done.stdout == "6.0\n", done.stderr
