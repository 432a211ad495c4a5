"""Each command's `--help` is a page of text here, so that showing it imports nothing heavy."""

from pathlib import Path

FOOTER = "--help_all lists every flag."


def help_page(command: str) -> str:
    page = Path(__file__).with_name(f"{command}.txt").read_text(encoding="utf-8")
    return f"{page}\n{FOOTER}\n"
