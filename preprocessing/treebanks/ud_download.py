"""Fetch a Universal Dependencies treebank by name, from the project's tagged releases on GitHub."""

import io
import logging
import os
import re
import tarfile
import urllib.error
import urllib.request
import zlib
from http.client import HTTPException
from pathlib import Path, PurePosixPath

from filelock import FileLock

from base_dacbert.errors import InputError, first_line
from base_dacbert.files.saved_files import changed_file, checksums_below, read_list, write_list
from base_dacbert.files.storage import atomically, remove
from base_dacbert.files.unpacking import require_modest_expansion

logger = logging.getLogger(__name__)

UD_NAME = re.compile(r"(UD_[A-Za-z_]+-\w+)(?:@r?([0-9]+\.[0-9]+))?")
DEFAULT_RELEASE = "2.16"  # fixed, so that a command gives the same figures next year
GITHUB = "https://github.com/UniversalDependencies"
TIMEOUT_SECONDS = 60


def download_treebank(name: str, release: str | None, cache: Path) -> Path:
    """The folder in the cache that holds the release's CoNLL-U files."""
    release = release or DEFAULT_RELEASE
    folder = cache / "treebanks" / f"{name}-{release}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir() or (read_list(folder) and changed_file(folder)):  # the first release wrote no list
            url = f"{os.environ.get('DACBERT_UD_URL', GITHUB).rstrip('/')}/{name}/archive/r{release}.tar.gz"
            logger.info(f"Downloading {url}")
            with atomically(folder) as scratch:
                _unpack(url, scratch)
                write_list(scratch, checksums_below(scratch))
                remove(folder)
    return folder


def _unpack(url: str, folder: Path) -> None:
    folder.mkdir()
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = io.BytesIO(response.read())
        with tarfile.open(fileobj=content, mode="r:gz") as archive:
            for member in archive:
                require_modest_expansion(url, content.getbuffer().nbytes, member.offset_data + member.size)
                path = PurePosixPath(member.name)  # deeper files are drafts, under not-to-release/
                if member.isfile() and path.suffix == ".conllu" and len(path.parts) == 2:
                    (folder / path.name).write_bytes(archive.extractfile(member).read())  # type: ignore[union-attr]
    except urllib.error.HTTPError as error:
        hint = ". Check the name, and choose a release that has it, as in UD_English-PUD@2.10"
        raise InputError(f"cannot download {url}: HTTP {error.code}{hint if error.code == 404 else ''}") from error
    except (OSError, EOFError, ValueError, HTTPException, tarfile.TarError, zlib.error) as error:
        raise InputError(f"cannot download {url}: {first_line(error)}. Fetch it yourself and name its files") from error
    if not any(folder.iterdir()):
        raise InputError(f"{url} holds no CoNLL-U file")
