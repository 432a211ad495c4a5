"""A comparison's YAML file: the arms, what they share, and how each is evaluated."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path

import yaml

from base_dacbert.errors import InputError
from base_dacbert.flags.yaml_files import Flags, as_arguments, read_flags, read_mapping
from preprocessing.arguments import DataArguments
from training_dacbert.recipes import read_recipe

_OURS = {
    "output_dir",
    "dry_run",
    "seed",
    "overwrite_output_dir",
    "model_name_or_path",
    "resume_from_checkpoint",
    "push_to_hub",
}
_SHARED = {field.name for field in fields(DataArguments) if field.name != "syntax_sample_words"} | {
    *("recipe", "prepared_dir", "chunker_name_or_path", "budget", "max_steps", "total_batch_size"),
    *("per_device_train_batch_size", "batch_ramp_share", "max_eval_samples"),
}
_PATHS = (
    "train_file",
    "treebank",
    "probe_treebank",
    "prepared_dir",
    "data_dir",
    "chunker_name_or_path",
    "tokenizer_name",
    "recipe",
)
_OF_THE_MACHINE = ("cache_dir", "preprocessing_num_workers", "dataloader_num_workers", "use_cpu")


@dataclass(frozen=True)
class Plan:
    """Each section holds flags of the command of its name. `chunker` holds those of the one run that distils it."""

    seeds: list[int]
    arms: dict[str, Flags]  # the first is the baseline
    pretrain: Flags
    chunker: Flags = field(default_factory=dict)
    blimp: Flags | None = None
    glue: Flags | None = None
    probe: Flags | None = None
    finetune: dict[str, Flags] = field(default_factory=dict)  # by the task's name

    @classmethod
    def read(cls, path: Path) -> "Plan":
        nodes = read_mapping(path)
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in nodes if name not in known]:
            raise InputError(f"{path} has a section {unknown[0]!r}. It takes {', '.join(known)}")
        if not isinstance(nodes.get("arms"), yaml.MappingNode) or "pretrain" not in nodes:
            raise InputError(f"{path} needs `pretrain:` with the shared flags, and `arms:` with each arm's own")
        sections = {name: read_flags(path, nodes[name]) for name in nodes.keys() - {"seeds", "arms", "finetune"}}
        tasks = _tasks(path, nodes["finetune"]) if "finetune" in nodes else {}
        arms = {name: read_flags(path, node) for name, node in read_mapping(path, nodes["arms"]).items()}
        _check_names(path, "arm", list(arms))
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
        seeds = _seeds(path, nodes["seeds"]) if "seeds" in nodes else [1, 2, 3]
        return cls(seeds, arms, finetune=tasks, **sections)

    def flags_of(self, arm: str) -> Flags:
        return self.pretrain | self.arms[arm]

    def reads_chunks(self, arm: str) -> bool:
        flags = self.recipe | self.flags_of(arm)
        return flags.get("architecture") != ["crammed"] and flags.get("chunk_control") != ["windows"]

    @cached_property
    def recipe(self) -> Flags:
        """Its flags. A report can be made without its file."""
        with suppress(InputError, LookupError):
            return read_recipe(self.pretrain["recipe"][0])
        return {}


def portable(section: str, flags: Flags) -> list[str]:
    """The flags as any machine would have them. Paths go by their last name."""
    # Stored results have the whole paths of glue's dev and test files.
    paths = _PATHS if section == "glue" else (*_PATHS, "validation_file", "test_file")
    named = {flag: [Path(v).name if flag in paths and "/" in v else v for v in flags[flag]] for flag in flags}
    return as_arguments({flag: named[flag] for flag in sorted(named) if flag not in _OF_THE_MACHINE})


def _tasks(path: Path, node: yaml.Node) -> dict[str, Flags]:
    """Named tasks, or the flags of a single one."""
    nodes = read_mapping(path, node)
    if not any(isinstance(value, yaml.MappingNode) for value in nodes.values()):
        return {"finetune": read_flags(path, node)}
    _check_names(path, "task", list(nodes))
    return {name: read_flags(path, flags) for name, flags in nodes.items()}


def _check_names(path: Path, kind: str, names: list[str]) -> None:
    """Each is a folder's name too."""
    for name in names:
        if not re.fullmatch(r"\w[\w.+-]{0,60}", name) or list(map(str.lower, names)).count(name.lower()) > 1:
            raise InputError(f"{path}: the {kind} {name!r} needs a name of its own, in letters, digits and - _ . +")


def _seeds(path: Path, node: yaml.Node) -> list[int]:
    values = [str(item.value) for item in (node.value if isinstance(node, yaml.SequenceNode) else [node])]
    if not values or not all(re.fullmatch("[0-9]{1,9}", value) for value in values):
        raise InputError(f"{path}, line {node.start_mark.line + 1}: seeds must be a list of numbers, such as [1, 2, 3]")
    return list(dict.fromkeys(map(int, values)))
