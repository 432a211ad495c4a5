"""Score an arm's model in each way that the plan asks for, through the ordinary commands."""

from dataclasses import dataclass, field
from pathlib import Path

from analysis.blimp.run import OVERALL, run_blimp
from analysis.probes.splits import split_treebank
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


def check_scoring(plan: Plan) -> None:
    """Read all flags and data, so that none fails after the training."""
    if plan.blimp is not None:
        blimp.parse([*as_arguments(plan.blimp), "--model_name_or_path=any"]).load_pairs()
    if plan.glue is not None:
        glue.parse(_flags(plan.glue, "any", "any"))[0].load_tasks(with_test=False)
    for flags in plan.finetune.values():
        finetune.parse(_flags(flags, "any", "any"))[0].load_tasks(with_test=False)
    if plan.probe is not None:
        args, options = probe.parse(_flags(plan.probe, "any", "any"))
        for treebank in options.reader().read(args.treebank, needs_trees=True):
            split_treebank(treebank, args.max_train_samples, args.max_eval_samples)


def score_model(plan: Plan, model: Path, seed: int) -> Scores:
    """The fine-tuned models are kept beside `model`."""
    scores = Scores()
    if plan.blimp is not None:
        table = run_blimp(blimp.parse([*as_arguments(plan.blimp), f"--model_name_or_path={model}"]))
        scores.add(BLIMP, table.loc[OVERALL].item(), "max_pairs" in plan.blimp)
    if plan.probe is not None:
        study = study_probes(*probe.parse([*_flags(plan.probe, model, "unused"), "--last_only", "--no_control"]))
        for row in study.best[study.best["model"].isin(study.models)].itertuples():
            scores.add(f"{row.probe.upper()} on {row.treebank}", row.score, is_subset=False)
    if plan.glue is not None:
        glue.run([*_flags(plan.glue, model, folder := model.parent / "glue"), f"--seed={seed}"])
        _add_sweep(scores, folder, seed)
    for name, flags in plan.finetune.items():
        finetune.run([*_flags(flags, model, folder := model.parent / "finetune" / name), f"--seed={seed}"])
        _add_sweep(scores, folder, seed, name)
    return scores


def _flags(flags: Flags, model: Path | str, output_dir: Path | str) -> list[str]:
    return [*as_arguments(flags), f"--model_name_or_path={model}", f"--output_dir={output_dir}"]


def _add_sweep(scores: Scores, folder: Path, seed: int, name: str | None = None) -> None:
    """Each dev set's score, under its own name or under the task's with its metric."""
    results = Results.read(folder / SWEEP_RECORD)
    rates = list(dict.fromkeys(run.learning_rate for run in results.runs))
    for task, facts in results.tasks.items():
        (run,) = results.at_best_rate(results.runs[0].model, task, rates, [seed])
        is_subset = any(split.is_subset for split in facts.splits.values())
        for dev_set, value in run.scores.items():
            scores.add(f"{name} ({facts.metric})" if name else dev_set, value, is_subset)
