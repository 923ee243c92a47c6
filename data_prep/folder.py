"""Find a corpus's files below the folder that a user names, whether they are compressed or not."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..errors import UserError

MAX_DEPTH = 3
USUAL_NAMES = {"train": ("train",), "valid": ("valid", "dev", "val", "validation"), "test": ("test",)}

Names = Mapping[str, Sequence[str]]  # for each split, in order of preference


class Folder:
    def __init__(self, root: Path, chosen: Mapping[str, str] | None = None) -> None:
        """`chosen` has the user's own names for splits. `split_files` takes each one out as it uses it."""
        if not root.is_dir():
            raise UserError(f"raw={root} is not a folder.")
        self.root, self.chosen = root, dict(chosen or {})
        self.paths: dict[str, list[Path]] = defaultdict(list)  # by name, the nearest first
        for depth in range(1, MAX_DEPTH + 1):
            self._note(root.glob("/".join("*" * depth)))

    def _note(self, paths: Iterable[Path]) -> None:
        for path in sorted(filter(Path.is_file, paths)):
            if path not in (known := self.paths[_uncompressed(path.name)]):
                known.append(path)

    def nearest(self, *names: str) -> str | None:
        """The one of these names whose file lies nearest to the root. Of equals, the first."""
        return min(filter(self.__contains__, names), key=lambda name: len(self.paths[name][0].parts), default=None)

    def __contains__(self, name: str) -> bool:
        return name in self.paths

    def find(self, name: str, folder: Path | None = None) -> Path:
        """The nearest file of this name, or the one in `folder`. Identical copies count as one."""
        paths = [path for path in self.paths.get(name, []) if folder in (None, path.parent)]
        if not paths:
            raise UserError(f"{folder or self.root} has no {name}.")
        first, *others = _nearest(paths)
        for other in others:
            if not filecmp.cmp(first, other, shallow=False):
                raise UserError(f"Both {first} and {other} could be {name}: point raw= at a folder with one.")
        return first

    def split_files(
        self, patterns: Sequence[str], languages: Sequence[str] = ("",), names: Names = USUAL_NAMES, optional: str = ""
    ) -> dict[str, tuple[Path, ...]]:
        """Each split's file in each language, all from the training file's folder unless the user gave a path.

        A pattern is a file's name, with {split} and {language} in it. The split `optional` may be missing.
        """
        found: dict[str, tuple[Path, ...]] = {}
        guessed_test = "test" not in self.chosen
        for split, usual in names.items():
            home = found["train"][0].parent if found else None
            if split in self.chosen:
                found[split] = self._chosen_files(split, home, patterns, languages)
            elif match := self._match(split, usual, home, patterns, languages[0]):
                path, pattern, stem = match
                found[split] = tuple(self.find(pattern.format(split=stem, language=n), path.parent) for n in languages)
            elif split != optional:
                expected = " or ".join(pattern.format(split=usual[0], language=languages[0]) for pattern in patterns)
                raise UserError(
                    f"{home or self.root} has no {expected}. If it has another name, pass data.{split}=NAME."
                )
        if guessed_test and found.get("valid") == found["test"]:
            raise UserError(f"{found['test'][0]} would be both the valid and the test split: pass data.test=NAME.")
        return found

    def _match(
        self, split: str, usual: Sequence[str], home: Path | None, patterns: Sequence[str], language: str
    ) -> tuple[Path, str, str] | None:
        """A file with a usual name, or else the only one whose name goes on from it, as test_2016_flickr does."""
        matches = []
        for rank, stem in enumerate([*usual, rf"(?:{'|'.join(usual)})[\W\d_].*"]):
            for pattern in patterns:
                before, _, after = pattern.format(split="\0", language=language).partition("\0")
                for name, paths in self.paths.items():
                    if fit := re.fullmatch(f"{re.escape(before)}({stem}){re.escape(after)}", name):
                        matches += [(rank, path, pattern, fit[1]) for path in paths if home in (None, path.parent)]
        if not matches:
            return None
        if home is None:  # a stray train_notes.txt has no test file beside it
            tested = {path.parent for name, paths in self.paths.items() if "test" in name for path in paths}
            matches = [match for match in matches if match[1].parent in tested or match[0] < len(usual)] or matches
        rank, path, pattern, stem = min(matches, key=lambda match: (len(match[1].parts), match[0]))
        rivals = [other for own, other, *_ in matches if own == rank and len(other.parts) == len(path.parts)]
        for other in rivals:
            if other.parent != path.parent or (
                rank == len(usual) and not other.name.startswith(_uncompressed(path.name))
            ):
                raise UserError(f"Both {path} and {other} could be the {split} split: choose with data.{split}=NAME.")
        return path, pattern, stem

    def _chosen_files(
        self, split: str, home: Path | None, patterns: Sequence[str], languages: Sequence[str]
    ) -> tuple[Path, ...]:
        """The user's name may have its endings or not, and a path from the root before it."""
        given = Path(self.chosen.pop(split))
        name, folder = _uncompressed(given.name), self.root / given.parent if len(given.parts) > 1 else home
        if len(given.parts) > 1:
            self._note((self.root / given.parent).glob("*"))
        stem = re.sub(rf"\.({'|'.join(map(re.escape, languages))})$", "", name)
        spellings = [[pattern.format(split=stem, language=n) for n in languages] for pattern in patterns]
        for files in [[name], *spellings] if len(languages) == 1 else spellings:
            if any(folder in (None, path.parent) for path in self.paths.get(files[0], [])):
                first = self.find(files[0], folder)
                return tuple(self.find(file, first.parent) for file in files)
        raise UserError(f"{folder or self.root} has no {spellings[0][0]}, which data.{split}={given} asks for.")


def _uncompressed(name: str) -> str:
    return re.sub(r"\.(gz|xz|bz2)$", "", name)


def _nearest(paths: list[Path]) -> list[Path]:
    return [path for path in paths if len(path.parts) == len(paths[0].parts)]
