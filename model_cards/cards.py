"""A folder's card, from its config and the record of its own run. It states nothing that the run did not measure."""

import html
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCardData, EvalResult, ModelCardData, RepoCard
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup
from pydantic import BaseModel, Field, ValidationError

from base_dacbert.checkpoints.contents import KEPT_HEADS, parser_package, read_json, read_trainer_state
from base_dacbert.checkpoints.finetuning_records import FINETUNING_RECORD, FinetuningRecord
from base_dacbert.checkpoints.run_record import RUN_RECORD, PreparedRecord, RunRecord
from base_dacbert.encoder import Encoder, is_stock
from base_dacbert.errors import InputError, counted, duration, first_line
from base_dacbert.files.storage import atomically, digest
from base_dacbert.pooling import MODULES_FILE
from preprocessing.text import read_lines
from tasks_dacbert.kinds import kind_of_model
from tasks_dacbert.task import CardText

from .curves import CURVES_NAME, FEWEST_ROWS, scored_rows

logger = logging.getLogger(__name__)

CARD_NAME = "README.md"
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
LOCAL_NAME = '"."  # this folder'  # in the snippet, until the checkpoint has a name on the Hub
_SEAL = re.compile(r"\n<!-- dacbert card (?P<text>\w+) for (?P<subject>\w+) -->\n")
_OF_TOKENS = re.compile(r"(leak_free_)?(loss|accuracy)(_[A-Z]+)?")  # a score on masked tokens, perhaps a submodel's
# What Markdown would act on within a line. An underscore between letters is plain, and `://` or `www.` starts a link.
_ACTIVE = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|(?<=\w)@")

OwnRecord = RunRecord | FinetuningRecord | None

# The heads that no kind of task has, by the end of their class's name. Any other model is a bare encoder.
_HEADS = {
    "ForMaskedLM": ("a masked language model", "AutoModelForMaskedLM", "fill-mask"),
    "ForPreTraining": ("an encoder with its family's heads for pretraining", "AutoModel", "feature-extraction"),
    "ForChunking": ("a learned chunker on its own, with no encoder", "AutoModel", None),
    "ForChunkMaskedLM": ("the agreement submodels after stage 1, with no encoder", "AutoModel", None),
    "ForQuestionAnswering": ("a model that finds an answer", "AutoModelForQuestionAnswering", "question-answering"),
    "ForMultipleChoice": ("a model that picks one of several texts", "AutoModelForMultipleChoice", None),
}
_NO_HEAD = ("an encoder with no head", "AutoModel", "feature-extraction")


@dataclass(frozen=True)
class Card:
    """The last line of one that we wrote shows whether a person has changed it, and which weights it describes."""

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


@dataclass(frozen=True)
class CardOptions:
    """What a folder cannot say about itself. Where one is not given, the run's own flag holds."""

    repo_id: str | None = None
    revision: str | None = None
    license: str | None = None
    base_model: str | None = None


class _Chunker(BaseModel):
    teacher: str | None = None
    is_added: bool = False
    f1: dict[str, float] = {}


class _Facts(BaseModel):
    """What a card reads of any model's config and tokenizer."""

    model_type: str
    architectures: list[str] = Field(min_length=1)
    id2label: dict[str, str] = {}
    started_from: str | None = None
    pretrained_with: str | None = None  # marks a stock model that a run of ours made from scratch
    chunker: _Chunker | None = None
    parser: str | None = None
    trained_with_parser: str | None = None


def read_facts(folder: Path) -> tuple[dict[str, Any], _Facts]:
    """The config, which for our own models is checked and has all its defaults, and the facts."""
    config, tokenizer = (read_json(folder / name) for name in ("config.json", "tokenizer_config.json"))
    try:
        facts = _Facts.model_validate(tokenizer | config)
    except ValidationError as error:
        raise InputError(f"the config or tokenizer of {folder} is damaged at {error.errors()[0]['loc'][0]}") from error
    return config if is_stock(config) else Encoder.open(str(folder), any_stage=True).config.to_dict() | config, facts


def own_record(folder: Path, weights: str) -> OwnRecord:
    """The record of the run that made these weights, not of one whose weights have since been saved over."""
    records = (FinetuningRecord.read_if_there(folder / FINETUNING_RECORD), RunRecord.read_if_there(folder / RUN_RECORD))
    return next((record for record in records if record and record.weights == weights), None)


def model_card(folder: Path, weights: str, options: CardOptions, with_curves: bool, record: OwnRecord = None) -> Card:
    (config, facts), record = read_facts(folder), record or own_record(folder, weights)
    run = record if isinstance(record, RunRecord) else None
    tuning = record if isinstance(record, FinetuningRecord) else None
    architecture, is_ours = facts.architectures[0], not is_stock(config)
    kind = kind_of_model(architecture, tuning.kind if tuning else None)
    embeds_sentences = not kind and (folder / MODULES_FILE).exists()
    ending = next((ending for ending in _HEADS if architecture.endswith(ending)), "")
    head = kind.CARD if kind else CardText(*_HEADS.get(ending, _NO_HEAD), result_task="custom")
    name = (options.repo_id or (tuning.name if tuning else folder.resolve().name)).rpartition("/")[2]
    base_model = options.base_model or (
        (record.flags.base_model or record.started_from) if record else facts.started_from
    )
    language = config.get("language") or (run.data.language if run and not is_ours else None)
    rows = scored_rows(run) if run else {}
    snippet = {  # pieces of Python
        "checkpoint": json.dumps(options.repo_id) if options.repo_id else LOCAL_NAME,
        "at_revision": f", revision={json.dumps(options.revision)}" if options.revision else "",
        "trust": ", trust_remote_code=True" if "auto_map" in config else "",
        "example": _example(head, bool(tuning and tuning.is_pair)),
    }
    body = _render(
        "model.md",
        **snippet,
        usage=head.usage and _usage(head.usage, folder, **snippet, config=config, tuning=tuning),
        name=name,
        config=config,
        facts=facts,
        head=head,
        has_labels=bool(kind),
        is_ours=is_ours,
        language=language,
        embeds_sentences=embeds_sentences,
        parser_package=re.sub(r"\W", "_", parser_package(facts.parser) or ""),
        repo_id=options.repo_id,
        base_model=base_model,
        run=run,
        rows=rows,
        tuning=tuning,
        trainer_results=_trainer_results(folder),
        curves=CURVES_NAME if with_curves else None,
        tree_head=Markup(KEPT_HEADS) if (folder / KEPT_HEADS).exists() else None,
    )
    tags = ["dacbert", "crammed-bert"] if is_ours and not config["agreement_types"] else ["dacbert"]
    results = _finetuning_results(tuning, head.result_task) if tuning else []
    if (
        run
        and run.last_stage.predicts_tokens
        and head.hub_task in ("fill-mask", None)
        and rows["tokens"] >= FEWEST_ROWS
    ):
        results = _pretraining_results(run)
    metadata = ModelCardData(
        language=language,
        license=options.license or (record.flags.license if record else None),
        library_name="sentence-transformers" if embeds_sentences else "transformers",
        pipeline_tag="sentence-similarity" if embeds_sentences else head.hub_task,
        tags=tags if is_ours or facts.pretrained_with == "dacbert" else None,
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
    body = _render("dataset.md", data=record, repo_id=options.repo_id)
    return Card.sealed(metadata.to_yaml(), body, record.fingerprint)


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


def _usage(template: str, folder: Path, **values: object) -> str:
    """The lines of Python that a kind of task gives for its models."""
    pieces = read_json(path).get("model") if (path := folder / "tokenizer.json").exists() else None
    is_wordpiece = isinstance(pieces, dict) and pieces.get("type") == "WordPiece"
    return (
        Template(template, trim_blocks=True, undefined=StrictUndefined)
        .render(values, is_wordpiece=is_wordpiece)
        .strip()
    )


def _example(head: CardText, is_pair: bool) -> str:
    """The argument of the snippet's pipeline, as Python. Many a tokenizer's config does not name its mask token."""
    if head.hub_task == "fill-mask":
        return 'f"Davis had seen Mason in the {predict.tokenizer.mask_token}."'
    text = "Davis had seen Mason in the bar."
    return json.dumps({"text": text, "text_pair": "Mason was in a bar."} if is_pair else text)


def _hub_names(data: PreparedRecord) -> list[str]:
    names = (name.partition(":")[0] for name in data.datasets)
    return list(dict.fromkeys(filter(HUB_NAME.fullmatch, names)))


def _pretraining_results(run: RunRecord) -> list[EvalResult]:
    source = {"spacy": "leaky: chunks from the unmasked text", "learned": "leak-free"}.get(run.chunk_source or "")
    scores = {name: value for name, value in run.last_stage.validation.items() if _OF_TOKENS.fullmatch(name)}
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
        if score is not None and tuning.splits[split].rows >= FEWEST_ROWS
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


def as_text(value: object) -> str:
    """One line that Markdown and HTML show as it is."""
    if isinstance(value, Markup):
        return value
    return _ACTIVE.sub(r"\\\g<0>", html.escape(" ".join(str(value).split()), quote=False))


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    finalize=as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {"thousands": "{:,}".format, "percent": "{:.1%}".format, "duration": duration}
_ENVIRONMENT.globals |= {"counted": counted, "FEWEST_ROWS": FEWEST_ROWS}


def _render(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(**values).strip() + "\n"
