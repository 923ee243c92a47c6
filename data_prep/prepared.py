"""A corpus in fairseq's binary format, with what training and scoring need to know about it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pooch
from fairseq.data.indexed_dataset import MMapIndexedDataset

from ..errors import UserError
from .corpus import SPLITS

DESCRIPTION, SUBWORD_MODEL = "corpus.json", "sentencepiece.model"
FORMAT = 2  # format 1 has no text_fingerprint


@dataclass(frozen=True)
class Prepared:
    folder: Path  # a data-bin
    label: str  # for tables: says so if this is a subset, or synthetic
    languages: tuple[str, ...]  # empty but in translation
    metrics: tuple[str, ...]
    subwords: str | None  # how they are marked, in the terms of fairseq's --post-process
    fingerprint: str  # of the content, however the raw files were saved
    dropped: int = 0  # training pairs
    joined_dictionary: bool = True
    text_fingerprint: str = ""  # of the text before it was cut into subwords, where that differs
    sources: dict[str, list[Path]] = field(default_factory=dict, compare=False)  # the user's files by split; not stored

    def prefix(self, split: str, side: int = -1) -> Path:
        return dataset_prefix(self.folder, split, self.languages, side)

    def lengths(self, split: str) -> list[int]:
        """Of each line of the target side, in tokens."""
        index = MMapIndexedDataset.Index(f"{self.prefix(split)}.idx")  # named, as freeing it unmaps its sizes
        return index.sizes.tolist()

    def dictionary_size(self) -> int:
        """Of the target side, without fairseq's own symbols."""
        return dictionary_files(self.folder, self.languages)[-1].read_bytes().count(b"\n")

    def references(self, split: str, raw: bool = False) -> Path:
        """The target text, tokenized or `raw`. A data-bin that was made elsewhere has neither."""
        return self.folder / f"{split}.{'raw' if raw else 'tokenized'}.txt"

    def fingerprint_of(self, with_test: bool) -> str:
        """Of the files as they are now. Without the test split's, they are what decides a trained model."""
        files = (path for path in sorted(self.folder.iterdir()) if path.suffix in (".bin", ".idx", ".txt", ".json"))
        used = [path for path in files if path.name != DESCRIPTION and (with_test or not path.name.startswith("test"))]
        return fingerprint(used, [path.name for path in used])

    def save(self) -> None:
        fields = {key: value for key, value in asdict(self).items() if key not in ("folder", "sources")}
        (self.folder / DESCRIPTION).write_text(json.dumps({"format": FORMAT, **fields}, indent=1), encoding="utf-8")

    @staticmethod
    def load(folder: Path) -> "Prepared":
        fields = json.loads((folder / DESCRIPTION).read_text(encoding="utf-8"))
        if (version := fields.pop("format")) > FORMAT:
            raise UserError(f"{folder} has format {version}, from a newer release than this one, which reads {FORMAT}.")
        data = Prepared(folder, **fields)
        return replace(data, languages=tuple(data.languages), metrics=tuple(data.metrics))


def dataset_prefix(folder: Path, split: str, languages: tuple[str, ...], side: int) -> Path:
    if not languages:
        return folder / split
    reverse = folder / f"{split}.{'-'.join(languages[::-1])}.{languages[side]}"  # fairseq reads either direction
    return reverse if Path(f"{reverse}.idx").exists() else folder / f"{split}.{'-'.join(languages)}.{languages[side]}"


def dictionary_files(folder: Path, languages: tuple[str, ...]) -> list[Path]:
    return [folder / f"dict.{language}.txt" for language in languages] or [folder / "dict.txt"]


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    digests = [pooch.file_hash(str(path)) for path in files]
    return hashlib.sha256(repr((digests, settings)).encode()).hexdigest()[:10]


def is_data_bin(folder: Path) -> bool:
    return any(folder.glob("*.idx"))


def open_data_bin(folder: Path, name: str, languages: tuple[str, ...]) -> Prepared:
    """Take the output of `fairseq-preprocess` as it is."""
    if (folder / DESCRIPTION).exists():
        return Prepared.load(folder)
    dictionaries = dictionary_files(folder, languages)
    prefixes = [dataset_prefix(folder, split, languages, side) for split in SPLITS for side in range(len(dictionaries))]
    files = dictionaries + [Path(f"{prefix}{suffix}") for prefix in prefixes for suffix in (".idx", ".bin")]
    if missing := [path.name for path in files if not path.exists()]:
        raise UserError(f"{folder} looks like a data-bin, but has no {missing[0]}.")
    entries = dictionaries[-1].read_bytes()
    marks = "sentencepiece" if "▁".encode() in entries else "subword_nmt" if b"@@ " in entries else None
    return Prepared(
        folder,
        label=f"{name} (data-bin {folder.name})",
        languages=languages,
        metrics=("tokenized_bleu",) if languages else ("subword_perplexity" if marks else "perplexity",),
        subwords=marks,
        fingerprint=fingerprint(files, languages),
        joined_dictionary=dictionaries[0].read_bytes() == entries,
    )
