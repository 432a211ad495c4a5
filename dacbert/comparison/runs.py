"""Run a comparison's arms as the ordinary commands would. Each finished arm and seed leaves one small result file."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from filelock import FileLock, Timeout
from transformers.hf_argparser import HfArg

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.devices import refuse_launcher
from base_dacbert.encoder import reads_chunks
from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_writable
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.storage import digest
from base_dacbert.settings import Flags
from dacbert.watched_run import pretrain_and_watch
from preprocessing.rows.vocabulary import load_tokenizer, tokenization_rules
from training_dacbert.pretraining.chunker import ChunkSource
from training_dacbert.pretraining.models import build_config, check_attention
from training_dacbert.pretraining.resuming import difference_in_flags
from training_dacbert.pretraining.settings import pretraining_settings

from .plan import Plan, portable
from .report import LOSS, Begun, Contents, Point, Result, check_comparable, difference_in_contents, write_report
from .scoring import read_contents, score_model

logger = logging.getLogger(__name__)

_NOT_FOR_THE_CHUNKER = ("budget", "max_steps", "chunker", "stage")


@dataclass
class CompareArguments:
    file: Path = HfArg(help="A YAML file of the variants, which are called arms, and of the flags that they share.")
    output_dir: Path = HfArg(help="For the runs, their results and the report.")
    arms: list[str] = HfArg(default_factory=list, help="Run only these arms.")
    seeds: list[int] = HfArg(default_factory=list, help="Run only these seeds.")
    report_only: bool = HfArg(default=False, help="Train nothing, and report the finished runs.")
    overwrite_output_dir: bool = HfArg(default=False, help="Also replace a report that you have changed.")


def run_compare(args: CompareArguments) -> None:
    """Complete the runs of the chosen arms and seeds, by default all, and report on every result that there is."""
    refuse_launcher()
    plan = Plan.read(args.file)
    for flag, chosen, known in (("arms", args.arms, plan.arms), ("seeds", args.seeds, plan.seeds)):
        if unknown := [value for value in chosen if value not in known]:
            raise InputError(f"--{flag} {unknown[0]} is not in {args.file}, which has {', '.join(map(str, known))}")
    folder = OutputFolder(args.output_dir, "compare", args.overwrite_output_dir)
    check_writable(folder.path)
    comparison, lock = Comparison(plan, folder.path), FileLock(folder.path / ".locks" / ".report")
    with lock:
        folder.check()
    if not args.report_only:
        comparison.complete(args.arms or list(plan.arms), args.seeds or plan.seeds)
    with lock:
        done = comparison.results()
        results = [result for result in done.values() if result]
        check_comparable(results, folder.path)
        missing = [f"{arm}-{seed}" for (arm, seed), result in done.items() if not result]
        write_report(results, next(iter(plan.arms)), missing, folder)


class Comparison:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.folder = plan, folder
        self.chunker = self.plan.pretrain.get("chunker_name_or_path", [str(self.folder / "chunker")])[0]
        self.has_chunker = any(map(self.plan.reads_chunks, self.plan.arms))

    def complete(self, arms: list[str], seeds: list[int]) -> None:
        done = self.results()
        jobs = [(arm, seed) for seed in seeds for arm in arms if not done[arm, seed]]
        self._check(list(dict.fromkeys(arm for arm, _ in jobs)))
        contents = self._contents() if jobs else self._contents_if_there()
        for job, result in done.items():
            if result and (difference := difference_in_contents(result.contents, contents)):
                raise InputError(
                    f"{self._result_path(*job)} was made with {difference}. "
                    "Undo the edit, choose another --output_dir, or give --report_only"
                )
        for job in jobs:
            self._complete(*job, contents)

    def _check(self, arms: list[str]) -> None:
        """Each arm's flags, before any training."""
        for arm in arms:
            try:
                settings = pretraining_settings(self.pretraining_flags(arm, self.plan.seeds[0]))
                model_args, training = settings.model, settings.training
                config = build_config(model_args)
                if not reads_chunks(config) and "chunker" in self.plan.pretrain:
                    raise InputError("it reads no chunks. Move `chunker` from `pretrain:` to the arms that do")
                if not reads_chunks(config) or "chunker_name_or_path" in self.plan.pretrain:  # else none is there yet
                    ChunkSource.choose(model_args, config, training.stage)
                check_attention(model_args, training)
                if training.max_steps and (own := [flag for flag in self.plan.arms[arm] if flag.startswith("stage1_")]):
                    raise InputError(f"{own[0]} adds to a budget in steps. Put it in `pretrain:`, or budget in time")
            except InputError as error:
                raise InputError(f"the arm {arm}: {error}") from error

    def _contents(self) -> Contents:
        return read_contents(self.plan, pretraining_settings(self.pretraining_flags(next(iter(self.plan.arms)), 0)))

    def _contents_if_there(self) -> Contents:
        """A report needs none of the files."""
        try:
            return self._contents()
        except InputError as error:
            logger.warning(f"The results are not checked against the files that they were made from: {error}")
            return {}

    def results(self) -> dict[tuple[str, int], Result | None]:
        return {job: self._result(*job) for job in product(self.plan.arms, self.plan.seeds)}

    def _result(self, arm: str, seed: int) -> Result | None:
        path = self._result_path(arm, seed)
        result = Result.read_if_there(path)
        if result and result.settings != self._settings(arm):
            raise InputError(f"{path} was made with other flags. Rename the arm, or choose another --output_dir")
        return result

    def _complete(self, arm: str, seed: int, contents: Contents) -> None:
        """Unless it is done, or another process is at it."""
        with suppress(Timeout), FileLock(self.folder / ".locks" / f"{arm}-{seed}", timeout=0):
            if not self._result(arm, seed):
                self._require_unedited(arm, seed, contents)
                self._distil()
                logger.info(f"\nArm {arm}, seed {seed}")
                result = self._run(arm, seed, contents)
                self._require_unedited(arm, seed, self._contents())
                result.write(self._result_path(arm, seed))

    def _require_unedited(self, arm: str, seed: int, contents: Contents) -> None:
        """Since the run began. The first call notes what it begins with."""
        path = self._run_folder(arm, seed) / "begun.json"
        if not (begun := Begun.read_if_there(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            Begun(contents=contents).write(path)
        elif difference := difference_in_contents(begun.contents, contents):
            raise InputError(
                f"a file was edited after {path.parent} was begun, and now gives {difference}. "
                "Delete that folder, or choose another --output_dir"
            )

    def _distil(self) -> None:
        if self.has_chunker and "chunker_name_or_path" not in self.plan.pretrain:
            shared = {flag: values for flag, values in self.plan.pretrain.items() if flag not in _NOT_FOR_THE_CHUNKER}
            if (self.plan.recipe | shared).get("architecture", ["dacbert"]) != ["dacbert"]:
                shared["architecture"] = ["dacbert"]
            flags = shared | self.plan.chunker | {"stage": "0", "output_dir": self.chunker}
            with FileLock(self.folder / ".locks" / ".chunker"):
                _finished(Path(self.chunker), flags)

    def pretraining_flags(self, arm: str, seed: int) -> Flags:
        folder = self._run_folder(arm, seed) / "model"
        flags = self.plan.flags_of(arm) | {"seed": [str(seed)], "output_dir": [str(folder)]}
        flags.pop("chunker_name_or_path", None)
        if self.has_chunker:  # it fixes the vocabulary
            for flag in ("vocab_size", "tokenizer_name", "chunker_sample_words"):
                flags.pop(flag, None)
            if self.plan.reads_chunks(arm):
                flags = {"chunker": ["learned"]} | flags | {"chunker_name_or_path": [self.chunker]}
            elif "prepared_dir" not in flags:
                flags["tokenizer_name"] = [self.chunker]
        return flags

    def _run(self, arm: str, seed: int, contents: Contents) -> Result:
        folder = self._run_folder(arm, seed)
        record = _finished(folder / "model", self.pretraining_flags(arm, seed))
        last, loss = record.last_stage, "leak_free_loss" if record.chunk_source == "spacy" else "loss"
        scores = score_model(self.plan, folder / "model", seed)
        before = record.seconds - last.seconds
        vocabulary = tokenization_rules(load_tokenizer(str(folder / "model")))
        return Result(
            arm=arm,
            seed=seed,
            settings=self._settings(arm),
            contents=contents,
            data_fingerprint=digest(vocabulary, record.data.rows.model_dump()),
            chunker_weights=record.chunker_weights,
            is_timed=bool(record.flags.budget),
            hardware=record.hardware.model_dump(),
            parameters=last.parameters,
            tokens=sum(stage.tokens for stage in record.stages.values()),
            seconds=before + last.seconds,
            validation=last.validation,
            scores={LOSS: last.validation.get(loss)} | scores.values,
            subsets=scores.subsets,
            curve=[
                Point(tokens=int(e["tokens"]), seconds=before + e["seconds"], leak_free_loss=e[f"eval_{loss}"])
                for e in last.history
                if f"eval_{loss}" in e
            ],
        )

    def _settings(self, arm: str) -> dict[str, list[str] | None]:
        """What must agree for results to stand together, beside their `contents`."""
        sections = {"pretrain": self.plan.flags_of(arm), "blimp": self.plan.blimp, "glue": self.plan.glue}
        sections["chunker"] = self.plan.chunker if self.plan.reads_chunks(arm) else None
        if self.plan.probe is not None:  # a result from before these sections has no entry for them
            sections["probe"] = self.plan.probe
        sections |= {f"finetune, {name}": flags for name, flags in self.plan.finetune.items()}
        return {name: None if flags is None else portable(name, flags) for name, flags in sections.items()}

    def _run_folder(self, arm: str, seed: int) -> Path:
        return self.folder / "runs" / f"{arm}-{seed}"

    def _result_path(self, arm: str, seed: int) -> Path:
        return self.folder / "results" / f"{arm}-{seed}.json"


def _finished(folder: Path, flags: Flags) -> RunRecord:
    """The record of the run with these flags, which is begun or resumed if need be."""
    record, settings = RunRecord.read_if_there(folder / RUN_RECORD), pretraining_settings(flags)
    if not (record and record.finished):
        pretrain_and_watch(settings)
        return RunRecord.read(folder / RUN_RECORD)
    if difference := difference_in_flags(record.flags, settings):
        raise InputError(f"{folder} holds a run with {difference}. Delete it, or choose another --output_dir")
    return record
