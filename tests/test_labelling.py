"""Classification and tagging: their files, their model and their scores."""

import gzip
import json
import re

import published
import pytest
import torch
from drivers import COMMON, ENCODER, assert_same, make_trainer, powernorm, rows

from powernorm_fairseq.data_prep import conll2003, imdb
from powernorm_fairseq.errors import UserError
from powernorm_fairseq.experiments.planning import plan
from powernorm_fairseq.experiments.planning.request import parse_request
from powernorm_fairseq.results import metrics

FLAGS = f"--task labelling --arch transformer_encoder_pn --criterion cross_entropy {ENCODER} {COMMON}"
IOB1 = """-DOCSTART- -X- O O

Ada NNP I-NP I-PER
Byron NNP I-NP I-PER
Bob NNP B-NP B-PER
left VBD I-VP O
Covid-19 NNP I-NP I-MISC
Zürich NNP I-NP I-LOC

-DOCSTART- -X- O O

" " O O
# SYM O O
Rome NNP I-NP I-LOC
"""
IOB2 = 'Ada\tB-PER\nByron\tI-PER\nBob\tB-PER\nleft\tO\nCovid-19\tB-MISC\nZürich\tB-LOC\n\n"\tO\n#\tO\nRome\tB-LOC'
LINE = '{"text": "fine", "label": "a"}\n'


def prepared(corpus, raw, out, *keys):
    return plan.prepare_data(parse_request(corpus, [f"raw={raw}", f"out={out}", *keys]))


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def as_json_lines(reviews, split):
    records = [
        {"label": name.split("/")[2], "text": text} for name, text in reviews if re.search(f"{split}/.../", name)
    ]
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.fixture
def tagged(tmp_path):
    return prepared("conll2003", written(tmp_path, dict.fromkeys(["train.txt", "dev.txt", "test.txt"], IOB1)), tmp_path)


SPELLINGS = {
    "BIOES": IOB2.replace("I-PER", "E-PER").replace("Bob\tB", "Bob\tS").replace("B-LOC", "S-LOC"),
    "BILOU": IOB2.replace("I-PER", "L-PER").replace("Bob\tB", "Bob\tU"),
    "comments": "# newdoc id = 1\n# text = Ada Byron\n" + IOB2.replace("\n\n", "\n\n#comment\n"),
    "pasted tags": IOB2.replace("\t", " NNP B-NP\t"),
    "numbered in one column": re.sub("(?m)^(?=.)", "1-1\t", IOB2),
    "numbered words": "\n\n".join(
        "\n".join(f"{n}\t{line}" for n, line in enumerate(part.splitlines(), 1)) for part in IOB2.split("\n\n")
    ),
    "numbered sentences and words": "\n\n".join(
        "\n".join(f"7 {n} {line.replace(chr(9), ' X ')}" for n, line in enumerate(part.splitlines()))
        for part in IOB2.split("\n\n")
    ),
}


def test_between_tabs_a_word_may_hold_a_space(tmp_path):
    (sentence,) = conll2003.read_sentences(written(tmp_path, {"file": "New York\tB-LOC\nis\tO\nbig\tO\n"}) / "file")
    assert sentence.features.split()[::4] == ["w:new_york", "w:is", "w:big"] and sentence.labels == "B-LOC O O"


@pytest.mark.parametrize(
    "text", [IOB1, IOB2, *SPELLINGS.values(), "\ufeff" + IOB2.replace("\n\n", "\n \t\n\n").replace("\n", " \r\n")]
)
def test_every_spelling_of_conll_gives_the_same_sentences(tmp_path, text):
    first, second = conll2003.read_sentences(written(tmp_path, {"file": text}) / "file")
    assert (first.labels, second.labels) == ("B-PER I-PER B-PER O B-MISC B-LOC", "O O B-LOC")
    assert first.features.split()[16:21] == ["w:covid-00", "shape:Xxx-00", "start:cov", "end:-00", "w:zürich"]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (conll2003.read_sentences, IOB1.replace("I-VP O", "I-VP"), "Line 6 of .*file has 3 columns, not 4"),
        (conll2003.read_sentences, IOB2.replace("I-PER", "PER"), "Line 2 of .*file ends in 'PER'"),
        (conll2003.read_sentences, "O\n", "Line 1 of .* has 1 columns, not 2"),
        (conll2003.read_sentences, "a O\n" * 2000, "Line 1,025 of .* limit of 1,024 words"),
        (imdb.read_json_lines, f"{LINE}\n{LINE[:-3]}", "Line 3 of .*file is not JSON"),
        (imdb.read_json_lines, LINE + LINE.replace('"a"', "null"), 'Line 2 of .*file needs a "text"'),
        (imdb.read_json_lines, LINE.replace("text", "review"), 'Line 1 of .*file needs a "text"'),
        (imdb.read_json_lines, f"[{LINE.strip()}]", 'Line 1 of .*file needs a "text"'),
    ],
)
def test_a_malformed_line_is_named(tmp_path, read, text, message):
    with pytest.raises(UserError, match=message):
        list(read(written(tmp_path, {"file": text}) / "file"))


def test_a_review_becomes_words():
    assert imdb.example("Isn’t it<br /><br />CAFE\u0301, 10/10?\x85", "very good") == (
        "isn't it café , 10 / 10 ?",
        "very_good",
    )
    assert imdb.example("अच्छी फिल्म 好电影", "1").features == "अच्छी फिल्म 好 电 影"


def test_the_archive_its_folders_and_json_lines_in_any_order_give_the_same_data(small_corpus, tmp_path):
    reviews = published.reviews(small_corpus)
    in_order = sorted(reviews.items())
    copies = {
        "archive": {"aclImdb_v1.tar.gz": published.tar(dict(in_order))},
        "unpacked": reviews,
        "json": {
            "train.jsonl.gz": gzip.compress(as_json_lines(in_order[::-1], "train").encode()),
            "test.jsonl": "\ufeff" + as_json_lines(in_order, "test").replace("\n", "\r\n\r\n"),
        },
    }
    found = [prepared("imdb", written(tmp_path / name, files), tmp_path / "out") for name, files in copies.items()]
    assert len({data.fingerprint for data in found}) == 1
    assert [len(found[0].lengths(split)) for split in ("train", "valid", "test")] == [135, 15, 27]
    assert found[0].label == "imdb (other data: 135 training examples)"

    # Though the files are sorted by label, validation and a subset have both.
    trainer, _ = make_trainer(prepared("imdb", tmp_path / "json", tmp_path, "data.train_lines=20").folder, FLAGS)
    trainer.task.load_dataset("valid")
    for split in ("train", "valid"):
        assert len({int(labels) for _, _, labels in map(trainer.task.dataset(split).__getitem__, range(15))}) == 2


@pytest.mark.parametrize(
    ("train", "test", "keys", "message"),
    [
        (LINE * 20, LINE, [], "has 1 different labels"),
        (
            (LINE + LINE.replace('"a"', "0")) * 10,
            LINE.replace('"a"', '"b"'),
            [],
            "test.jsonl has the label 'b', which the training set lacks",
        ),
        (LINE * 3, LINE, [], "gives 0 valid examples"),
        ((LINE + LINE.replace('"a"', '"neg"')) * 10, LINE + LINE.replace('"a"', '"Neg"'), [], "the label 'Neg'"),
        (LINE * 20, LINE, ["data.subwords=100"], "whole words"),
    ],
)
def test_data_that_cannot_be_learnt_from_is_refused(tmp_path, train, test, keys, message):
    with pytest.raises(UserError, match=message):
        prepared("imdb", written(tmp_path, {"train.jsonl": train, "test.jsonl": test}), tmp_path / "out", *keys)


def test_the_nearest_corpus_is_taken_whatever_its_names(tagged, tmp_path):
    written(tmp_path, {f"old_project/eng.{name}": "a O\nb B-X\n" for name in ("train", "testa", "testb")})
    assert prepared("conll2003", tmp_path, tmp_path) == tagged


def test_a_data_bin_of_another_kind_is_refused(tagged, text, tmp_path):
    assert prepared("conll2003", tagged.folder, tmp_path) == tagged
    for corpus, folder in (("imdb", tagged.folder), ("lm", tagged.folder), ("conll2003", text)):
        with pytest.raises(UserError, match="does not suit"):
            prepared(corpus, folder, tmp_path)


def test_entities_are_scored_whole(tagged):
    right = ["B-PER I-PER B-PER O B-MISC B-LOC", "O O B-LOC"]
    guessed = ["B-PER I-PER I-PER O B-MISC B-PER", "O O I-LOC"]  # 2 of its 4 entities are among the 5
    output = "".join(f"T-{n}\t{right[n]}\nH-{n}\t-1\t{guessed[n]}\n" for n in range(2))
    assert metrics.entity_f1(output, tagged, "test").value == round(100 * 2 * 2 / (4 + 5), 2)
    assert metrics.accuracy("T-0\ta\nH-0\t-1\ta\nT-1\ta\nH-1\t-1\tb", tagged, "test").value == 50


@pytest.mark.parametrize("norm", ["ln", "bn", "pn"])
@pytest.mark.parametrize("per_word", [True, False])
def test_padding_changes_no_label(tagged, norm, per_word):
    trainer, (batch,) = make_trainer(tagged.folder, f"{FLAGS} --norm {norm} --conv-pos 3")
    model, words = trainer.get_model(), batch["net_input"]["src_tokens"]
    model.per_word = per_word
    padded = torch.nn.functional.pad(words, (0, 0, 0, 3), value=trainer.task.features.pad())
    real = words[:, : None if per_word else 1, 0].ne(trainer.task.features.pad())
    assert_same(model(padded)[:, : real.shape[1]][real], model(words)[real], 1e-5)


def test_a_long_text_keeps_its_start_and_its_end(tmp_path):
    lines = "".join(f'{{"text": "a b c d e f g", "label": {n % 2}}}\n' for n in range(20))
    data = prepared("imdb", written(tmp_path, {"train.jsonl": lines, "test.jsonl": lines}), tmp_path)
    trainer, batches = make_trainer(data.folder, f"{FLAGS} --max-words 5")
    assert trainer.task.features.string(batches[0]["net_input"]["src_tokens"][0, :, 0]) == "a b e f g"


def test_imdb_runs_from_download_to_table(server, tmp_path):
    keys = ["scale=smoke", "norms=rbn", f"out={tmp_path}", f"downloads={tmp_path}/downloads", "report=false"]
    assert powernorm("run", "imdb", *keys) == 0
    (row,) = rows(tmp_path)
    assert (row["metric"], row["status"]) == ("accuracy", "ok") and float(row["test"]) > 90
    assert f"{row['test']}"[:4] in (tmp_path / row["run"] / "test.log").read_text().splitlines()[-1]


def test_a_tagger_learns_and_can_be_diagnosed(tmp_path, capsys):
    keys = ["raw=synthetic", "scale=smoke", "norms=pn", f"out={tmp_path}", "model.word_dropout=0", "report=false"]
    assert powernorm("run", "conll2003", *keys, "data.train_lines=2000") == 0
    (row,) = rows(tmp_path)
    assert row["metric"] == "entity_f1" and float(row["test"]) > 60 and float(row["tid_mean"]) > 0
    assert powernorm("diagnose", tmp_path / row["run"] / "checkpoint_average.pt", "--batches", 2) == 0
    assert capsys.readouterr().out.count("| encoder.layer_norm ") == 4


def test_a_criterion_without_accuracy_is_refused_with_advice_that_works():
    with pytest.raises(UserError, match="does not report") as refusal:
        plan.variants(parse_request("imdb", ["criterion._name=cross_entropy"]))
    advice = re.findall(r"checkpoint\.\w+=\w+", str(refusal.value))
    assert plan.variants(parse_request("imdb", ["criterion._name=cross_entropy", *advice]))


def test_a_batch_of_texts_is_not_counted_in_tokens():
    with pytest.raises(UserError, match="set dataset.batch_size"):
        plan.variants(parse_request("imdb", ["dataset.max_tokens=512"]))
