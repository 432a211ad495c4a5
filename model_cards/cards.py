"""A folder's card, from its config and the record of its own run. It states nothing that the run did not measure."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import DatasetCardData, EvalResult, ModelCardData

from base_dacbert.checkpoints.contents import parser_package, read_json, read_trainer_state
from base_dacbert.checkpoints.finetuning_records import FINETUNING_RECORD, FinetuningRecord
from base_dacbert.checkpoints.run_record import RUN_RECORD, PreparedRecord, RunRecord
from base_dacbert.files.storage import atomically, digest
from model_cards.upload.hub import HUB_NAME

from .curves import CURVES_NAME
from .markdown import render
from .seal import CARD_NAME, Card

logger = logging.getLogger(__name__)

LOCAL_NAME = '"."  # this folder'  # in the snippet, until the checkpoint has a name on the Hub

OwnRecord = RunRecord | FinetuningRecord | None


@dataclass(frozen=True)
class Head:
    purpose: str
    auto_class: str
    task: str | None  # the Hub's name for it


HEADS = {
    "DacbertModel": Head("an encoder with no head", "AutoModel", "feature-extraction"),
    "DacbertForPreTraining": Head(
        "an encoder with its family's heads for pretraining", "AutoModel", "feature-extraction"
    ),
    "DacbertForMaskedLM": Head("a masked language model", "AutoModelForMaskedLM", "fill-mask"),
    "DacbertForChunking": Head("a learned chunker on its own, with no encoder", "AutoModel", None),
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
    "DacbertForSemanticRoles": Head("a model that finds a predicate's arguments", "EncoderForSemanticRoles", None),
}


@dataclass(frozen=True)
class CardOptions:
    """What a folder cannot say about itself. Where one is not given, the run's own flag holds."""

    repo_id: str | None = None
    revision: str | None = None
    license: str | None = None
    base_model: str | None = None


def own_record(folder: Path, weights: str) -> OwnRecord:
    """The record of the run that made these weights, not of one whose weights have since been saved over."""
    records = (FinetuningRecord.read_if_there(folder / FINETUNING_RECORD), RunRecord.read_if_there(folder / RUN_RECORD))
    return next((record for record in records if record and record.weights == weights), None)


def model_card(folder: Path, weights: str, options: CardOptions, with_curves: bool, record: OwnRecord = None) -> Card:
    config, tokenizer = (read_json(folder / name) for name in ("config.json", "tokenizer_config.json"))
    record = record or own_record(folder, weights)
    run = record if isinstance(record, RunRecord) else None
    tuning = record if isinstance(record, FinetuningRecord) else None
    architecture, is_ours = config["architectures"][0], config["model_type"] == "dacbert"
    head = HEADS.get(re.sub(r".*(?=For[A-Z])", "Dacbert", architecture, count=1), HEADS["DacbertModel"])
    name = (options.repo_id or (tuning.name if tuning else folder.resolve().name)).rpartition("/")[2]
    started_from = (record.flags.base_model or record.started_from) if record else config.get("started_from")
    base_model = options.base_model or started_from

    of_run = run.data.language if run else None
    language = config.get("language", "en") if is_ours else of_run  # checkpoints without the field are English
    embeds_sentences = (folder / "modules.json").exists()
    body = render(
        "model.md",
        name=name,
        config=config,
        head=head,
        is_ours=is_ours,
        language=language,
        embeds_sentences=embeds_sentences,
        is_stage0=architecture == "DacbertForChunking",
        is_stage1=architecture == "DacbertForChunkMaskedLM",
        has_roles=architecture == "EncoderForSemanticRoles",
        has_parser=bool(tokenizer.get("parser")),
        parser=tokenizer.get("trained_with_parser"),
        parser_package=re.sub(r"\W", "_", parser_package(tokenizer) or ""),
        example=_example(head, bool(tuning and tuning.is_pair)),
        checkpoint=json.dumps(options.repo_id) if options.repo_id else LOCAL_NAME,
        repo_id=options.repo_id,
        revision=options.revision and json.dumps(options.revision),
        base_model=base_model,
        run=run,
        tuning=tuning,
        trainer_results=_trainer_results(folder),
        curves=CURVES_NAME if with_curves else None,
    )
    tags = ["dacbert"] if config.get("agreement_types") else ["dacbert", "crammed-bert"]
    results = _finetuning_results(tuning, head.task or "semantic-role-labeling") if tuning else []
    if run and run.last_stage.predicts_tokens and head.task in ("fill-mask", None):
        results = _pretraining_results(run)
    metadata = ModelCardData(
        language=language,
        license=options.license or (record.flags.license if record else None),
        library_name="sentence-transformers" if embeds_sentences else "transformers",
        pipeline_tag="sentence-similarity" if embeds_sentences else head.task,
        tags=tags if is_ours else None,
        datasets=(_hub_names(run.data) or None) if run else None,
        base_model=base_model if base_model and HUB_NAME.fullmatch(base_model) else None,
        model_name=name if results else None,
        eval_results=results or None,
    )
    return Card.sealed(metadata.to_yaml(), body, weights)


def dataset_card(record: PreparedRecord, options: CardOptions) -> Card:
    files = [{"split": split, "path": f"{split}/*.arrow"} for split in ("train", "validation")]
    metadata = DatasetCardData(
        language=record.language or ("en" if record.format_version == 1 else None),
        license=options.license,
        task_categories=["fill-mask"],
        tags=["dacbert"],
        configs=[{"config_name": "default", "data_files": files}],
    )
    return Card.sealed(
        metadata.to_yaml(), render("dataset.md", data=record, repo_id=options.repo_id), record.fingerprint
    )


def write_model_card(folder: Path, weights: str, record: OwnRecord = None) -> None:
    """Nothing that a person wrote is lost, and no card stays beside weights that it was not made for."""
    path = folder / CARD_NAME
    if (old := Card.read(path)) and old.is_edited:
        if old.describes(weights):
            logger.warning(f"{path} is your own, so it is kept in place of a card for this run.")
            return
        kept = path.replace(path.with_stem(f"README-{digest(old.text)[:8]}"))
        logger.warning(f"The card that you edited describes the earlier weights, and is now {kept}")
    card = model_card(folder, weights, CardOptions(), (folder / CURVES_NAME).exists(), record)
    with atomically(path) as scratch:
        scratch.write_text(card.text, encoding="utf-8")


def _example(head: Head, is_pair: bool) -> str:
    """The argument of the snippet's pipeline, as Python. Many a tokenizer's config does not name its mask token."""
    if head.task == "fill-mask":
        return 'f"Davis had seen Mason in the {predict.tokenizer.mask_token}."'
    text = "Davis had seen Mason in the bar."
    return json.dumps({"text": text, "text_pair": "Mason was in a bar."} if is_pair else text)


def _hub_names(data: PreparedRecord) -> list[str]:
    names = (name.partition(":")[0] for name in data.datasets)
    return list(dict.fromkeys(filter(HUB_NAME.fullmatch, names)))


def _pretraining_results(run: RunRecord) -> list[EvalResult]:
    source = {"spacy": "leaky: chunks from the unmasked text", "learned": "leak-free"}.get(run.chunk_source or "")
    scores = {name: value for name, value in run.last_stage.validation.items() if re.search("loss|accuracy", name)}
    results = []
    scope = "within chunks" if any(key.startswith("accuracy_") for key in scores) else None
    for key, value in scores.items():
        metric, _, submodel = key.removeprefix("leak_free_").partition("_")
        notes = ", ".join(filter(None, (submodel, scope, "leak-free" if key.startswith("leak_free") else source)))
        results.append(
            EvalResult(
                task_type="fill-mask",
                dataset_type=next(iter(_hub_names(run.data)), "custom"),
                dataset_name="Held-out part of the pretraining text",
                dataset_split="validation",
                metric_type=metric,
                metric_name=f"Masked-token {metric} ({notes})" if notes else f"Masked-token {metric}",
                metric_value=round(value, 4),
            )
        )
    return results


def _finetuning_results(tuning: FinetuningRecord, task_type: str) -> list[EvalResult]:
    # huggingface_hub merges the results that share a data set, config and split, whatever their names.
    hub_splits = {"MNLI-m": "validation_matched", "MNLI-mm": "validation_mismatched"}
    return [
        EvalResult(
            task_type=task_type,
            dataset_type="nyu-mll/glue" if tuning.is_glue else "custom",
            dataset_name=f"{split} (subset)" if tuning.splits[split].is_subset else split,
            dataset_config=tuning.task if tuning.is_glue else None,
            dataset_split=hub_splits.get(split, "validation"),
            metric_type=tuning.metric,
            metric_value=round(score, 4),
        )
        for split, score in tuning.run.scores.items()
        if score is not None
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
