"""Fetch, check and unpack published files."""

import fnmatch
import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import pooch

from ..errors import UserError

CONNECT_SECONDS, READ_SECONDS = 5, 60


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "sha256:…", "md5:…" or "git:…" (a blob's hash)
    members: tuple[str, ...] = ()  # for an archive, patterns for the names of the files that are needed
    reissued: bool = False  # other archives of this name have the same files, so a user's copy may have another hash

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]


def fetch(download: Download, folder: Path) -> Path:
    """The file in `folder`, downloaded if it is not there yet, and checked either way."""
    path = folder / download.name
    if not path.exists():
        pooch.get_logger().setLevel("WARNING")
        # One host refuses the default agents of Python's libraries.
        options = {"timeout": (CONNECT_SECONDS, READ_SECONDS), "headers": {"User-Agent": "powernorm_fairseq"}}

        def checked(url: str, temporary: str, _: object) -> None:  # pooch gives it its name only if this returns
            pooch.HTTPDownloader(progressbar=True, **options)(url, temporary, None)
            check(download, Path(temporary), f"The download from {url}")

        try:
            pooch.retrieve(download.url, None, download.name, folder, downloader=checked)
        except OSError as error:  # as are those of `requests`
            reason = error.strerror or type(error).__name__
            raise UserError(
                f"Could not download {download.url} ({reason}). Fetch it another way and save it as {path}, "
                "or pass raw=DIR with your copy, or raw=synthetic to try the pipeline on built-in data."
            ) from None
    check(download, path, str(path))
    return path


def check(download: Download, path: Path, description: str) -> None:
    algorithm, expected = download.checksum.split(":")
    if algorithm == "git":
        actual = hashlib.sha1(b"blob %d\0" % path.stat().st_size + path.read_bytes()).hexdigest()
    else:
        actual = pooch.file_hash(str(path), algorithm)
    if actual != expected:
        raise UserError(f"{description} is damaged: its {algorithm} hash is {actual}, not {expected}. Fetch it again.")


def unpack(download: Download, archive: Path, folder: Path) -> None:
    """Copy the needed files into `folder`. Only a member's last name is used, so none can land outside it."""
    if not download.members:
        shutil.copyfile(archive, folder / download.name)
        return
    try:
        for member, content in _regular_files(archive):
            name = PurePosixPath(member.replace("\\", "/")).name
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in download.members):
                with open(folder / name, "wb") as file:
                    shutil.copyfileobj(content, file)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise UserError(f"{archive} is damaged ({error}). Fetch it again.") from None


def _regular_files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((info.filename, zipped.open(info)) for info in zipped.infolist() if not info.is_dir())
    else:
        with tarfile.open(archive) as tar:
            yield from ((info.name, file) for info in tar if info.isfile() and (file := tar.extractfile(info)))
