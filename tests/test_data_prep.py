import gzip
import lzma
import re
import shutil
import unicodedata

import published
import pytest
from drivers import powernorm, run
from fairseq.data import Dictionary, data_utils

from powernorm_fairseq.data_prep import clean, download, iwslt14, text, wmt
from powernorm_fairseq.data_prep.folder import Folder
from powernorm_fairseq.errors import UserError
from powernorm_fairseq.experiments.planning import plan
from powernorm_fairseq.experiments.planning.request import parse_request
from powernorm_fairseq.results.metrics import METRICS


def prepare(corpus, tmp_path, *keys):
    defaults = [f"out={tmp_path}/out", f"downloads={tmp_path}/downloads", "scale=paper"]
    if corpus not in ("ptb", "wikitext2", "wikitext103"):
        defaults.append("data.subwords=100")
    return plan.prepare_data(parse_request(corpus, defaults + list(keys)))


def prepare_own(folder, *keys):
    return prepare("translation", folder.parent, f"raw={folder}", "source=src", "target=tgt", *keys)


@pytest.fixture
def own(small_corpus, tmp_path):
    return shutil.copytree(small_corpus, tmp_path / "mes données [1]")


def decoded(data, split, side=-1):
    dictionary = Dictionary.load(str(next(data.folder.glob("dict*.txt"))))
    dataset = data_utils.load_indexed_dataset(str(data.prefix(split, side)), dictionary)
    return [dictionary.string(dataset[i], data.subwords) for i in range(len(dataset))]


def test_binarized_text_reads_back_as_it_was(own):
    data = prepare_own(own)
    for side, language in enumerate(data.languages):
        assert decoded(data, "train", side) == (own / f"train.{language}").read_text().splitlines()


def test_words_are_binarized_as_fairseq_preprocess_does(own, tmp_path):
    data = prepare("lm", tmp_path, f"raw={own}", "data.subwords=null")
    prefixes = [f"--{split}pref={own}/{split}.txt" for split in ("train", "valid", "test")]
    run(["fairseq-preprocess", "--only-source", *prefixes, f"--destdir={tmp_path}/stock"])
    for name in ("dict.txt", "train.bin", "train.idx", "test.bin"):
        assert (data.folder / name).read_bytes() == (tmp_path / "stock" / name).read_bytes()


def test_literal_control_words_stay_text(own, tmp_path):
    (own / "test.txt").write_text("it </s> <pad> <s> it\n")
    assert decoded(prepare("lm", tmp_path, f"raw={own}", "data.subwords=null"), "test") == ["it <unk> <unk> <unk> it"]


WAYS_OF_SAVING = {
    "byte-order mark": lambda text: ("", text.encode("utf-8-sig")),
    "CRLF": lambda text: ("", text.replace("\n", "\r\n").encode()),
    "no final newline": lambda text: ("", text.rstrip("\n").encode()),
    "gzip": lambda text: (".gz", gzip.compress(text.encode())),
    "xz": lambda text: (".xz", lzma.compress(text.encode())),
    "decomposed accents": lambda text: ("", unicodedata.normalize("NFD", text).encode()),
    **{repr(c): lambda text, c=c: ("", text.replace(" ", c, 5).encode()) for c in "\u2028\x85\r\t\xa0\x0c"},
}


@pytest.mark.parametrize("way", WAYS_OF_SAVING)
def test_real_files_give_the_same_as_clean_ones(own, way):
    for path in own.glob("*.tgt"):
        path.write_text(path.read_text().replace("unt", "ünt"), encoding="utf-8")
    expected = prepare_own(own).fingerprint
    for path in list(own.glob("*.tgt")):
        suffix, content = WAYS_OF_SAVING[way](path.read_text(encoding="utf-8"))
        path.unlink()
        path.with_name(path.name + suffix).write_bytes(content)
    assert prepare_own(own).fingerprint == expected


def append(folder, split, *pairs):
    for language, lines in zip(("src", "tgt"), zip(*pairs, strict=True), strict=True):
        with (folder / f"{split}.{language}").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)


def test_only_training_pairs_are_ever_dropped(own):
    for split in ("train", "test"):
        append(own, split, ("", "it"), ("the " * 251, "it"), ("the owl", "lo"))
    data = prepare_own(own)
    assert (data.dropped, len(data.lengths("train")), len(data.lengths("test"))) == (2, 151, 30)
    assert decoded(data, "train", 0)[-1] == "the owl" and decoded(data, "train", 1)[-1] == "lo"


def test_a_shortened_training_set_is_labelled(own):
    assert prepare_own(own).label == "translation src-tgt"
    assert prepare_own(own, "data.train_lines=150").label == "translation src-tgt"
    assert prepare_own(own, "data.train_lines=99").label == "translation src-tgt (subset: 99 training lines)"


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


FAULTS = {
    r"train.src has 150 lines but .*train.tgt has 152\.": rewrite("train.tgt", lambda data: data + b"a\nb\n"),
    r"valid.tgt is not UTF-8 text: line 22 has the byte 0xfc": rewrite("valid.tgt", lambda data: data + b"\xfc\n"),
    r"test.src is not UTF-8 text: line 1 ": rewrite("test.src", lambda data: data.decode().encode("utf-16")),
    r"Line 1 of .*test.src is longer than the limit": rewrite("test.src", lambda data: b"a" * 2**21),
    r"test.src ends its lines with carriage returns": rewrite("test.src", lambda data: data.replace(b"\n", b"\r")),
    r"has no valid.tgt\.": lambda folder: (folder / "valid.tgt").unlink(),
    r"test.src.gz cannot be read": lambda folder: (folder / "test.src").rename(folder / "test.src.gz"),
    r"Both .*test.src and .*test.src.xz": lambda folder: (folder / "test.src.xz").touch(),
    r"gives 0 lines for the valid split": lambda folder: [
        (folder / f"valid.{s}").write_text("") for s in ("src", "tgt")
    ],
    r"Sentence 28 of the test split .* over the limit of 1,024": lambda f: append(f, "test", ("the " * 1100, "it")),
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_files_are_named(own, message):
    FAULTS[message](own)
    with pytest.raises(UserError, match=message):
        prepare_own(own, "data.train_lines=100")
    assert [path.name for path in (own.parent / "out/data").iterdir() if path.is_dir()] == []


def test_a_corpus_too_small_for_the_vocabulary(own):
    with pytest.raises(UserError, match=r"train.src is too small for 8,000 subwords: it gives (\d+)") as error:
        prepare_own(own, "data.subwords=8000")
    suggestion = next(word for word in str(error.value).split() if word.startswith("data.subwords="))
    assert prepare_own(own, suggestion).dropped == 0


def renamed(folder, **names):
    for split, name in names.items():
        (folder / name).parent.mkdir(exist_ok=True)
        for path in list(folder.glob(f"{split}.*")):
            (folder / f"{name}{path.suffix}.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ({"train": "train", "valid": "val", "test": "test_2016_flickr"}, []),  # Multi30k
        ({"valid": "dev"}, []),
        ({"valid": "../beside/v"}, ["data.valid=../beside/v"]),
        ({"train": "a", "valid": "b", "test": "held/c"}, ["data.train=a", "data.valid=b.tgt.gz", "data.test=held/c"]),
    ],
)
def test_splits_may_have_other_names_and_never_come_from_another_folder(own, names, keys):
    expected = prepare_own(own).fingerprint
    renamed(own, **names)
    (own / "old_project").mkdir()
    for name in ("valid.src", "valid.tgt", "test.src", "test.tgt"):
        (own / "old_project" / name).write_text("stale\n")
    assert prepare_own(own, *keys).fingerprint == expected


def test_the_files_that_were_chosen_are_printed_and_a_doubtful_choice_is_refused(own, tmp_path, capsys):
    renamed(own, valid="dev", test="test_2016")
    command = ["prepare", "lm", f"raw={own}", f"out={tmp_path}", "data.subwords=100"]
    (own / "test_2017.txt").write_text("lo it\n")
    assert powernorm(*command) == 1 and "choose with data.test=NAME" in capsys.readouterr().err
    (own / "test_2016.txt.gz").rename(own / "kept.txt.gz")
    assert powernorm(*command, "data.valid=test_2017") == 1 and "both the valid and the test" in capsys.readouterr().err
    assert powernorm(*command, "data.test=test_2017.txt") == 0
    assert re.search(r"valid: .*/dev.txt.gz\n +test: .*/test_2017.txt\n", capsys.readouterr().err)


def test_moses_escapes_stay_whole(own, tmp_path):
    for split in ("train", "valid", "test"):
        for old, new in (("src", "de"), ("tgt", "en")):
            (own / f"{split}.{new}").write_text((own / f"{split}.{old}").read_text().replace("\n", " it &apos;s\n"))
    assert "▁&apos;s 1" in (prepare("iwslt14", tmp_path, f"raw={own}").folder / "dict.en.txt").read_text().splitlines()


def test_lines_are_tokenized_as_the_papers_scripts_do():
    row = ("in the U.S.", "Drei aus 10.")
    assert iwslt14.MOSES.tokenize(("en", "de"), "train", row) == ("in the u.s .", "drei aus 10 .")
    train, test = (wmt.MOSES.tokenize(("de",), split, ("„Ja“ – a\u200bb ...",))[0] for split in ("train", "test"))
    assert (train, test.split()[:4]) == ("&quot; Ja &quot; - a b ...", ["„", "Ja", "“", "–"])


def test_the_folder_that_fairseqs_wmt_script_leaves_is_read(server, small_corpus, tmp_path):
    expected, orig = prepare("wmt14", tmp_path), tmp_path / "downloads"
    files = {
        f"dev/newstest2013.{new}": (small_corpus / f"valid.{old}").read_text()
        for old, new in (("src", "en"), ("tgt", "de"))
    }
    (orig / "dev.tgz").write_bytes(published.tar(files | {"dev/another year's": ""}))
    assert prepare("wmt14", tmp_path / "packed", f"raw={orig}").fingerprint == expected.fingerprint
    for archive in list(orig.glob("*.tgz")):
        shutil.unpack_archive(archive, orig)
    shutil.copytree(orig / "test-full", orig / "dev", dirs_exist_ok=True)
    (orig / "test-full.tgz").unlink()
    assert prepare("wmt14", tmp_path / "unpacked", f"raw={orig}").fingerprint == expected.fingerprint


@pytest.mark.parametrize("metric", ["sacrebleu", "tokenized_bleu"])
@pytest.mark.parametrize(
    ("line", "tokenizer"),
    [
        ("我们今天在学校学习了很多东西", "zh"),
        ("今日は学校でたくさん勉強しました", "char"),
        ("วันนี้เราเรียนที่โรงเรียน", "char"),
        ("we read 道 at school today", None),
    ],
)
def test_bleus_tokenizer_follows_the_references_script(own, line, tokenizer, metric):
    (own / "test.tgt").write_text(f"{line}\n" * 27, encoding="utf-8")
    score = METRICS[metric].compute(
        "".join(f"H-{n}\t-1\t▁{line.replace(' ', '▁')}\n" for n in range(27)), prepare_own(own), "test"
    )
    assert score.value == 100 and f"tok:{tokenizer or ('13a' if metric == 'sacrebleu' else 'none')}|" in score.signature


def test_the_iwslt_archive_is_cleaned_and_split(server, tmp_path):
    data = prepare("iwslt14", tmp_path)
    train, valid = decoded(data, "train"), decoded(data, "valid")
    assert train[0] == "the king ."
    assert len(train) + len(valid) + data.dropped == 151 and data.dropped > 0
    assert len(valid) == (len(train) + len(valid)) // 23
    assert len(data.lengths("test")) == 5 * 27
    assert "subset" in data.label


@pytest.mark.parametrize(("corpus", "lines"), [("wmt14", 450), ("wmt16", 321), ("ptb", 150), ("wikitext2", 153)])
def test_a_download_equals_the_same_files_given_as_raw(server, tmp_path, corpus, lines):
    downloaded = prepare(corpus, tmp_path)
    assert len(downloaded.lengths("train")) == lines
    server.files.clear()
    packed = prepare(corpus, tmp_path / "packed", f"raw={tmp_path}/downloads")
    for archive in [*(tmp_path / "downloads").glob("*.tgz"), *(tmp_path / "downloads").glob("*.zip")]:
        shutil.unpack_archive(archive, tmp_path / "downloads")
        archive.unlink()
    unpacked = prepare(corpus, tmp_path / "unpacked", f"raw={tmp_path}/downloads")
    assert downloaded.fingerprint == packed.fingerprint == unpacked.fingerprint


@pytest.mark.parametrize("fault", ["wrong content", "cut short"])
def test_a_bad_download_leaves_nothing_behind(server, tmp_path, fault):
    if fault == "cut short":
        server.missing_bytes = 10
    else:
        server.files["de-en.tgz"] += b"!"
    with pytest.raises(UserError, match="de-en.tgz"):
        prepare("iwslt14", tmp_path)
    assert not list((tmp_path / "downloads").iterdir())


@pytest.mark.parametrize("name", ["dev.tgz", "training-parallel-nc-v12.tgz"])
def test_downloads_are_checked_on_every_use(server, tmp_path, name):
    prepare("wmt14", tmp_path)
    (tmp_path / "downloads" / name).write_bytes(b"changed")
    with pytest.raises(UserError, match=f"{name} is damaged"):
        prepare("wmt14", tmp_path)


def test_without_a_network_the_message_says_what_to_do(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match=f"ptb.train.txt.*save it as {tmp_path}/downloads/ptb.train.txt.*raw=synthetic"):
        prepare("ptb", tmp_path)


@pytest.mark.parametrize(("name", "pack"), [("a.tgz", published.tar), ("a.zip", published.zipped)])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack({"../up.txt": "1", f"{tmp_path}/absolute.txt": "2"}))
    (tmp_path / "inside").mkdir()
    download.unpack(download.Download(f"x/{name}", "", ("*.txt",)), tmp_path / name, tmp_path / "inside")
    assert sorted(str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*.txt")) == [
        "inside/absolute.txt",
        "inside/up.txt",
    ]


def test_no_synthetic_test_sentence_is_trained_on(tmp_path):
    for corpus in ("iwslt14", "ptb"):
        data = prepare(corpus, tmp_path, "raw=synthetic")
        assert "synthetic" in data.label and not set(decoded(data, "test")) & set(decoded(data, "train"))


def test_iwslt_xml_gives_the_usual_test_set(reference_data):
    folder, languages = reference_data("corpora/iwslt14"), ("de", "en")
    rows = clean.aligned(iwslt14.test_parts(Folder(folder / "orig"), languages))
    ours = [iwslt14.MOSES.tokenize(languages, "test", row) for row in rows]
    for side, language in enumerate(languages):
        usual = list(text.read_lines(folder / f"tok/test.{language}"))
        assert [row[side] for row in ours] == usual


def test_iwslts_english_test_set_has_about_as_many_subwords_as_the_papers(reference_data, tmp_path):
    data = prepare("iwslt14", tmp_path, f"raw={reference_data('corpora/iwslt14/tok')}", "data.subwords=10000")
    assert sum(data.lengths("test")) == pytest.approx(156_928, rel=0.005)


def test_wmt_sgm_gives_newstest2014(reference_data):
    folder, languages = reference_data("corpora/wmt14"), wmt.WMT14.languages
    layout = wmt.WMT14.locate(Folder(folder), languages)
    assert layout.test[0].files[0].suffix == ".sgm"
    usual = list(zip(*(text.read_lines(folder / f"newstest2014.{language}") for language in languages), strict=True))
    assert len(usual) == 3003 and sorted(clean.aligned(layout.test)) == sorted(usual)


def test_perfect_output_scores_100_on_both_wmt_metrics(server, tmp_path):
    raw = {"de": 'Das EU-Land sagt: "Ja, 3,5 % & mehr".\n', "en": "The EU country says yes.\n"}
    files = {f"newstest2013.{language}": line * 3 for language, line in raw.items()}
    server.files["dev.tgz"] = published.tar(files)
    with pytest.MonkeyPatch.context() as patch:
        published.point_at(f"http://127.0.0.1:{server.server_port}", server.files, patch)
        data = prepare("wmt14", tmp_path)
    tokenized = data.references("valid").read_text().splitlines()
    assert tokenized[0] == "Das EU @-@ Land sagt : &quot; Ja , 3,5 % &amp; mehr &quot; ."
    output = "".join(f"H-{n}\t-1.0\t▁{line.replace(' ', ' ▁')}\n" for n, line in enumerate(tokenized))
    assert [METRICS[name].compute(output, data, "valid").value for name in data.metrics] == [100, 100]


def test_a_stray_file_above_the_corpus_is_not_taken_for_its_training_set(tmp_path):
    (tmp_path / "corpus").mkdir()
    for name in ("train_notes.txt", "corpus/train.txt", "corpus/valid.txt", "corpus/test.txt"):
        (tmp_path / name).write_text("a\n")
    assert Folder(tmp_path).split_files(["{split}.txt"])["train"] == (tmp_path / "corpus" / "train.txt",)
