"""A folder's card, from its config and the record of its own run. It states nothing that the run did not measure."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCardData, EvalResult, ModelCardData

from preprocessing.storage import digest
from preprocessing.text_files import read_lines

from .curves import CURVES_NAME
from .hub import HUB_NAME
from .markdown import render
from .records import read_finetuning, read_run, read_trainer_state

logger = logging.getLogger(__name__)

CARD_NAME = "README.md"
_SEAL = re.compile(r"\n<!-- dacbert card (\w+) -->\s*$")


@dataclass(frozen=True)
class Head:
    purpose: str
    auto_class: str
    task: str | None  # the Hub's name for it


HEADS = {
    "DacbertModel": Head("an encoder with no head", "AutoModel", "feature-extraction"),
    "DacbertForMaskedLM": Head("a masked language model", "AutoModelForMaskedLM", "fill-mask"),
    "DacbertForChunkMaskedLM": Head("the agreement submodels after stage 1, with no encoder", "AutoModel", None),
    "DacbertForSequenceClassification": Head(
        "a model that labels or scores a text", "AutoModelForSequenceClassification", "text-classification"
    ),
    "DacbertForTokenClassification": Head(
        "a model that labels tokens", "AutoModelForTokenClassification", "token-classification"
    ),
    "DacbertForQuestionAnswering": Head(
        "a model that finds an answer in a text", "AutoModelForQuestionAnswering", "question-answering"
    ),
    "DacbertForMultipleChoice": Head("a model that picks one of several texts", "AutoModelForMultipleChoice", None),
}


@dataclass(frozen=True)
class CardOptions:
    """What a folder cannot say about itself. Where one is not given, the run's own flag holds."""

    repo_id: str | None = None
    revision: str | None = None
    license: str | None = None
    base_model: str | None = None


def model_card(folder: Path, options: CardOptions, with_curves: bool) -> str:
    config, tokenizer = (_read_json(folder / name) for name in ("config.json", "tokenizer_config.json"))
    architecture, tuning = config["architectures"][0], read_finetuning(folder)
    head = HEADS.get(architecture, HEADS["DacbertForSequenceClassification" if tuning else "DacbertModel"])
    run = read_run(folder) if architecture.endswith("MaskedLM") else None
    record = run or tuning or {"flags": {}, "started_from": config.get("finetuned_from")}
    base_model = options.base_model or record["flags"].get("base_model") or record["started_from"]
    results = _pretraining_results(run) if run else _finetuning_results(tuning) if tuning else []
    name = (
        options.repo_id.rpartition("/")[2] if options.repo_id else tuning["name"] if tuning else folder.resolve().name
    )
    is_ours = config["model_type"] == "dacbert"
    metadata = ModelCardData(
        language="en" if is_ours else None,
        license=options.license or record["flags"].get("license"),
        library_name="transformers",
        pipeline_tag=head.task,
        tags=["dacbert"] * is_ours + ["crammed-bert"] * (config.get("agreement_types") == []) or None,
        datasets=(_hub_names(record["data"]) or None) if "data" in record else None,
        base_model=base_model if base_model and HUB_NAME.fullmatch(base_model) else None,
        model_name=name if results else None,
        eval_results=results or None,
    )
    last_word = tokenizer["mask_token"] if head.task == "fill-mask" else "bar"
    example = json.dumps(f"Davis had seen Mason in the {last_word}.")
    body = render(
        "model.md",
        name=name,
        config=config,
        head=head,
        is_ours=is_ours,
        is_stage1=architecture == "DacbertForChunkMaskedLM",
        parser=tokenizer.get("trained_with_parser"),
        example=f'{{"text": {example}, "text_pair": "Mason was in a bar."}}'
        if tuning and tuning["is_pair"]
        else example,
        checkpoint=json.dumps(options.repo_id or "."),
        revision=options.revision and json.dumps(options.revision),
        base_model=base_model,
        run=run,
        tuning=tuning,
        trainer_results=_trainer_results(folder),
        curves=CURVES_NAME if with_curves else None,
    )
    return _sealed(metadata.to_yaml(), body)


def dataset_card(record: dict[str, Any], options: CardOptions) -> str:
    files = [{"split": split, "path": f"{split}/*.arrow"} for split in record["rows"]]
    metadata = DatasetCardData(
        language="en",
        license=options.license,
        task_categories=["fill-mask"],
        tags=["dacbert"],
        configs=[{"config_name": "default", "data_files": files}],
    )
    return _sealed(metadata.to_yaml(), render("dataset.md", data=record, repo_id=options.repo_id))


def write_model_card(folder: Path) -> None:
    if edited_card(folder) is not None:
        logger.warning(f"{folder / CARD_NAME} is your own, so it is kept in place of a card for this run.")
    else:
        card = model_card(folder, CardOptions(), with_curves=(folder / CURVES_NAME).exists())
        (folder / CARD_NAME).write_text(card, encoding="utf-8")


def edited_card(folder: Path) -> str | None:
    """The folder's card, if a person wrote or changed it."""
    if not (folder / CARD_NAME).exists():
        return None
    text = "".join(f"{line}\n" for line in read_lines(folder / CARD_NAME))
    seal = _SEAL.search(text)
    return None if seal and seal[1] == digest(text[: seal.start()]) else text


def _sealed(metadata: str, body: str) -> str:
    """With a checksum, by which `edited_card` tells our cards from a user's."""
    text = f"---\n{metadata}\n---\n\n{body}"
    return f"{text}\n<!-- dacbert card {digest(text)} -->\n"


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _hub_names(data: dict[str, Any]) -> list[str]:
    names = (name.partition(":")[0] for name in data["datasets"])
    return list(dict.fromkeys(filter(HUB_NAME.fullmatch, names)))


def _pretraining_results(run: dict[str, Any]) -> list[EvalResult]:
    number, stage = max(run["stages"].items())
    where = "within chunks" if number == "1" else "chunks from the unmasked text" * run["chunks_from_unmasked_text"]
    results = []
    for key, value in stage["validation"].items():
        metric, _, submodel = key.partition("_")
        notes = ", ".join(filter(None, (submodel, where)))
        results.append(
            EvalResult(
                task_type="fill-mask",
                dataset_type=next(iter(_hub_names(run["data"])), "custom"),
                dataset_name="Held-out part of the pretraining text",
                dataset_split="validation",
                metric_type=metric,
                metric_name=f"Masked-token {metric}" + f" ({notes})" * bool(notes),
                metric_value=round(value, 4),
            )
        )
    return results


def _finetuning_results(tuning: dict[str, Any]) -> list[EvalResult]:
    return [
        EvalResult(
            task_type="text-classification",
            dataset_type="nyu-mll/glue" if tuning["is_glue"] else "custom",
            dataset_name=split + " (subset)" * tuning["splits"][split]["is_subset"],
            dataset_config=tuning["task"] if tuning["is_glue"] else None,
            dataset_split="validation",
            metric_type=tuning["metric"],
            metric_value=round(score, 4),
        )
        for split, score in tuning["run"]["scores"].items()
    ]


def _trainer_results(folder: Path) -> dict[str, float] | None:
    """What a plain `Trainer` measured at the step that it saved here."""
    state = read_trainer_state(folder)
    if not state or (state["best_model_checkpoint"] and not folder.resolve().name.startswith("checkpoint-")):
        return None  # the folder may hold the best step's weights or the last one's
    return {
        name.removeprefix("eval_"): value
        for entry in state["log_history"]
        if entry["step"] == state["global_step"]
        for name, value in entry.items()
        if name.startswith("eval_") and isinstance(value, float) and not re.search("runtime|_per_second|_time", name)
    }
