"""The last line of a card that we wrote. It shows whether a person has changed it, and which weights it describes."""

import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import RepoCard

from base_dacbert.errors import InputError, first_line
from base_dacbert.files.storage import digest
from base_dacbert.files.text import read_lines

CARD_NAME = "README.md"
_SEAL = re.compile(r"\n<!-- dacbert card (?P<text>\w+) for (?P<subject>\w+) -->\n")


@dataclass(frozen=True)
class Card:
    text: str

    @classmethod
    def sealed(cls, metadata: str, body: str, subject: str) -> "Card":
        text = f"---\n{metadata}\n---\n\n{body}"
        return cls(f"{text}\n<!-- dacbert card {digest(text)} for {subject} -->\n")

    @classmethod
    def read(cls, path: Path) -> "Card | None":
        return cls("".join(f"{line}\n" for line in read_lines(path))) if path.exists() else None

    @property
    def is_edited(self) -> bool:
        """Whether a person wrote or changed it."""
        seal = _SEAL.search(self.text)
        return not seal or seal["text"] != digest(_SEAL.sub("", self.text))

    def describes(self, subject: str) -> bool:
        """One that a person wrote from nothing is taken at its word."""
        seal = _SEAL.search(self.text)
        return not seal or seal["subject"] == subject

    def parsed(self) -> RepoCard:
        try:
            return RepoCard(self.text)
        except Exception as error:  # YAML's errors, or the client's
            raise InputError(f"a {CARD_NAME} has damaged metadata: {first_line(error)}") from error

    def with_metadata(self, **values: str | None) -> "Card":
        if not any(values.values()):
            return self
        card = self.parsed()
        for name, value in values.items():
            if value:
                card.data[name] = value
        return Card(str(card))
