"""A comparison's YAML file: the arms, what they share, and how each is evaluated."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from base_dacbert.errors import InputError
from base_dacbert.settings import as_words, read_yaml
from preprocessing.arguments import DataArguments
from training_dacbert.pretraining.settings import read_recipe

Words = dict[str, list[str]]  # flags as the file has them, which is how results store them

_OURS = {"output_dir", "dry_run", "seed", "overwrite_output_dir", "model_name_or_path"}
_OURS |= {"resume_from_checkpoint", "push_to_hub"}
_SHARED = {field.name for field in fields(DataArguments) if field.name != "syntax_sample_words"} | {
    *("recipe", "prepared_dir", "chunker_name_or_path", "budget", "max_steps", "total_batch_size"),
    *("per_device_train_batch_size", "batch_ramp_share", "max_eval_samples"),
}
_PATHS = {"train_file", "treebank", "probe_treebank", "prepared_dir", "data_dir"}
_PATHS |= {"chunker_name_or_path", "tokenizer_name", "recipe"}
_OF_THE_MACHINE = ("cache_dir", "preprocessing_num_workers", "dataloader_num_workers", "use_cpu")


@dataclass(frozen=True)
class Plan:
    """Each section holds flags of the command of its name. `chunker` holds those of the one run that distils it."""

    seeds: list[int]
    arms: dict[str, Words]  # the first is the baseline
    pretrain: Words
    chunker: Words = field(default_factory=dict)
    blimp: Words | None = None
    glue: Words | None = None
    probe: Words | None = None
    finetune: dict[str, Words] = field(default_factory=dict)  # by the task's name

    @classmethod
    def read(cls, path: Path) -> "Plan":
        entries = read_yaml(path)
        if not (isinstance(entries, dict) and isinstance(entries.get("arms"), dict) and "pretrain" in entries):
            raise InputError(f"{path} needs `pretrain:` with the shared flags, and `arms:` with each arm's own")
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in entries if name not in known]:
            raise InputError(f"{path} has a section {unknown[0]!r}. It takes {', '.join(known)}")
        arms, seeds = _named(path, "arm", entries.pop("arms")), _seeds(path, entries.pop("seeds", [1, 2, 3]))
        tasks = _tasks(path, entries.pop("finetune") or {}) if "finetune" in entries else {}
        sections = {name: as_words(flags or {}, f"{path}: {name}") for name, flags in entries.items()}
        for name, flags in arms.items():
            if unfair := flags.keys() & _SHARED:
                raise InputError(
                    f"{path}: the arm {name} sets {min(unfair)}, which all arms share. Put it in `pretrain:`"
                )
        for name, flags in (*sections.items(), *arms.items(), *tasks.items()):
            if flags.get("stage", ["2"]) not in (["2"], ["all"]):
                raise InputError(f"{path}: {name} sets a stage that leaves no encoder to score. Choose all or 2")
            if taken := flags.keys() & _OURS:
                raise InputError(f"{path}: {name} sets {min(taken)}, which the comparison sets for each run")
            if extra := flags.keys() & {"variants", "ablate"}:
                raise InputError(f"{path}: {name} sets {min(extra)}, which the report has no place for")
        if "chunker" in sections and "chunker_name_or_path" in sections["pretrain"]:
            raise InputError(f"{path}: `chunker:` distils one, but chunker_name_or_path gives one. Drop either")
        return cls(seeds, arms, finetune=tasks, **sections)

    def flags_of(self, arm: str) -> Words:
        return self.pretrain | self.arms[arm]

    def reads_chunks(self, arm: str) -> bool:
        flags = self.recipe | self.flags_of(arm)
        return flags.get("architecture", ["dacbert"]) == ["dacbert"] and flags.get("chunk_control") != ["windows"]

    @cached_property
    def recipe(self) -> Words:
        """Its flags. A report can be made without its file."""
        with suppress(InputError, LookupError):
            return read_recipe(self.pretrain["recipe"][0])
        return {}


def portable(section: str, flags: Words) -> list[str]:
    """The flags as any machine would have them. Paths go by their last name."""
    # Stored results have the whole paths of glue's dev and test files.
    paths = _PATHS if section == "glue" else _PATHS | {"validation_file", "test_file"}
    named = {flag: [Path(v).name if flag in paths and "/" in v else v for v in flags[flag]] for flag in flags}
    kept = {flag: named[flag] for flag in sorted(named) if flag not in _OF_THE_MACHINE}
    spelt = ([f"--{flag}={words[0]}"] if len(words) == 1 else [f"--{flag}", *words] for flag, words in kept.items())
    return [word for of_flag in spelt for word in of_flag]


def _tasks(path: Path, entries: Any) -> dict[str, Words]:
    """Named tasks, or the flags of a single one."""
    if isinstance(entries, dict) and any(isinstance(value, dict) for value in entries.values()):
        return _named(path, "task", entries)
    return {"finetune": as_words(entries, f"{path}: finetune")}


def _named(path: Path, kind: str, entries: dict[Any, Any]) -> dict[str, Words]:
    """Each name is a folder's name too."""
    folded = [str(name).lower() for name in entries]
    for name in entries:
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w.+-]{0,60}", name) and folded.count(name.lower()) == 1):
            raise InputError(f"{path}: the {kind} {name!r} needs a name of its own, in letters, digits and - _ . +")
    return {name: as_words(flags or {}, f"{path}: the {kind} {name}") for name, flags in entries.items()}


def _seeds(path: Path, given: Any) -> list[int]:
    words = as_words({"seeds": given}, path).get("seeds")
    if not words or not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
        raise InputError(f"{path}: seeds must be a list of numbers, such as [1, 2, 3]")
    return list(dict.fromkeys(map(int, words)))
