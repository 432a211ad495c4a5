"""Install spaCy's English parser, which is not on PyPI: `python -m dacbert.get_parser`."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PARSER = "en_core_web_sm"
CONDA_PACKAGE = f"spacy-model-{PARSER}"
PARSER_SERIES = "3.8"  # a spaCy model fits the spaCy release of the same series
TIMEOUT_SECONDS = 300


def ensure_parser() -> None:
    """Try spaCy's own download, then conda-forge, and otherwise say what to run."""
    if importlib.util.find_spec(PARSER):
        return
    download = [sys.executable, "-m", "spacy", "download", PARSER]
    if not _succeeds(download) and not any(map(_copy_from_conda_forge, ("micromamba", "mamba", "conda"))):
        raise OSError(
            f"could not get the parser {PARSER}. Where GitHub can be reached, run `{' '.join(download)}`; "
            f"in a conda environment, `conda install -c conda-forge {CONDA_PACKAGE}`"
        )
    importlib.invalidate_caches()


def _copy_from_conda_forge(tool: str) -> bool:
    """The package is pure data, so it can be unpacked anywhere and copied into this environment."""
    if not shutil.which(tool):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, "parser")
        options = ["--yes", "--no-deps", "--override-channels", "--channel", "conda-forge", "--prefix", str(prefix)]
        if not _succeeds([tool, "create", *options, f"{CONDA_PACKAGE}={PARSER_SERIES}"]):
            return False
        for metadata in prefix.rglob(f"{PARSER}-*.dist-info"):
            for folder in (metadata, metadata.with_name(PARSER)):
                shutil.copytree(folder, Path(sysconfig.get_path("purelib"), folder.name), dirs_exist_ok=True)
            return True
    return False


def _succeeds(command: list[str]) -> bool:
    print(f"Getting the parser: {' '.join(command)}", flush=True)
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        print(f"  gave up after {TIMEOUT_SECONDS} seconds")
        return False
    if result.returncode:
        reason = (result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2]
        print(f"  failed: {reason[:200]}")
    return result.returncode == 0


if __name__ == "__main__":
    try:
        ensure_parser()
    except OSError as error:
        sys.exit(f"error: {error}")
