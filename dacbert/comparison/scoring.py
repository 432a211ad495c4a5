"""Score an arm's model in each way that the plan asks for, through the ordinary commands."""

from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from analysis.blimp.run import OVERALL, run_blimp
from analysis.probes.study import study_probes
from base_dacbert.checkpoints.finetuning_records import SWEEP_RECORD
from base_dacbert.flags.yaml_files import Flags, as_arguments
from dacbert.commands import blimp, finetune, glue, probe
from dacbert.comparison.plan import Plan
from dacbert.comparison.results import BLIMP
from training_dacbert.finetuning.results import Results


@dataclass
class Scores:
    values: dict[str, float | None] = field(default_factory=dict)
    subsets: list[str] = field(default_factory=list)  # the names of those whose data was cut to a sample

    def add(self, name: str, value: float | None, is_subset: bool) -> None:
        self.values[name] = value
        if is_subset:
            self.subsets.append(name)


@dataclass(frozen=True)
class Sweep:
    """A section of the plan that fine-tunes."""

    section: str
    command: ModuleType
    flags: Flags
    folder: Path  # below that of the arm and seed
    task: str | None = None


def sweeps(plan: Plan) -> list[Sweep]:
    of_glue = [] if plan.glue is None else [Sweep("glue", glue, plan.glue, Path("glue"))]
    return of_glue + [
        Sweep(f"finetune, {name}", finetune, flags, Path("finetune", name), name)
        for name, flags in plan.finetune.items()
    ]


def score_model(plan: Plan, model: Path, seed: int) -> Scores:
    """The fine-tuned models are kept beside `model`."""
    scores = Scores()
    if plan.blimp is not None:
        table = run_blimp(blimp.parse([*as_arguments(plan.blimp), f"--model_name_or_path={model}"]))
        scores.add(BLIMP, table.loc[OVERALL].item(), "max_pairs" in plan.blimp)
    if plan.probe is not None:
        study = study_probes(*probe.parse([*command_flags(plan.probe, model, "unused"), "--last_only", "--no_control"]))
        for row in study.best[study.best["model"].isin(study.models)].itertuples():
            scores.add(f"{row.probe.upper()} on {row.treebank}", row.score, is_subset=False)
    for sweep in sweeps(plan):
        sweep.command.run([*command_flags(sweep.flags, model, model.parent / sweep.folder), f"--seed={seed}"])
        _add_sweep(scores, model.parent / sweep.folder, seed, sweep.task)
    return scores


def command_flags(flags: Flags, model: Path | str, output_dir: Path | str) -> list[str]:
    return [*as_arguments(flags), f"--model_name_or_path={model}", f"--output_dir={output_dir}"]


def _add_sweep(scores: Scores, folder: Path, seed: int, name: str | None) -> None:
    """Each dev set's score, under its own name or under the task's with its metric."""
    results = Results.read(folder / SWEEP_RECORD)
    rates = list(dict.fromkeys(run.learning_rate for run in results.runs))
    for task, facts in results.tasks.items():
        (run,) = results.at_best_rate(results.runs[0].model, task, rates, [seed])
        is_subset = any(split.is_subset for split in facts.splits.values())
        for dev_set, value in run.scores.items():
            scores.add(f"{name} ({facts.metric})" if name else dev_set, value, is_subset)
