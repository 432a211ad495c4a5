"""One run of a sweep: an encoder, a task, a seed and a rate."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import datasets
import numpy as np
import torch
from filelock import FileLock
from transformers import (
    PreTrainedConfig,
    PreTrainedModel,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    set_seed,
)
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS, sdpa_mask

from base_dacbert.checkpoints.finding import short_labels
from base_dacbert.checkpoints.finetuning_records import ModelFacts, Run, RunKey, Scores, Settings
from base_dacbert.cpu_products import quickest_attention
from base_dacbert.encoder import Encoder, is_stock, parser_of, submodels_of
from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFolder
from base_dacbert.files.storage import digest
from inference_dacbert.runner import Collator, NotFinite, Runner, count_cut, cut_notice
from modeling_dacbert.chunk_layout_dacbert import lay_out_chunks
from modeling_dacbert.chunker_dacbert import DacbertChunker
from modeling_dacbert.parsing_dacbert import load_parser
from modeling_dacbert.remote_code_dacbert import public_name
from preprocessing.rows.parsing import parser_key
from preprocessing.rows.vocabulary import tokenization_rules
from tasks_dacbert.task import OWN_TASK, Inputs, Kind, Outputs, RowMaker, Split, Task
from training_dacbert.hardware import describe_machine

from .arguments import FinetuningArguments, OwnTaskArguments
from .callbacks import BestEpoch, Progress
from .reports import split_name

logger = logging.getLogger(__name__)

OPEN_LENGTH = 512  # the limit of a model that computes its positions, unless it was trained on more
CHUNKER_ROWS, ROWS_AT_ONCE = 64, 1000
LENGTH_NOISE = 0.1  # so that rows of one length are not always together
FEWEST_WATCHED = 300
ROWS_PER_WORKER = 2000  # fewer are not worth a process


@dataclass(frozen=True)
class Candidate:
    """An encoder in one of its variants: a row of the sweep's table."""

    label: str  # in tables, and as the name of its folder
    variant: str
    encoder: Encoder
    tokenizer: Any

    @property
    def submodels(self) -> list[str]:
        return submodels_of(self.encoder.config)

    def describe(self) -> ModelFacts:
        name = public_name(self.encoder.name)
        return ModelFacts(name=name, variant=self.variant, fingerprint=self.encoder.fingerprint)

    def row_maker(self, task: Task, length: int | None) -> RowMaker:
        """Batches are padded only as far as they need, so a high limit costs nothing where the texts are short."""
        limit = self.encoder.position_limit or max(OPEN_LENGTH, self.encoder.usual_length, length or 0)
        reads_all, length = not length, min(length or task.kind.usual_length(task, self.tokenizer) or limit, limit)
        # A pipeline cuts there. It then reads as much as `predict`, which loses no word of a tagger's.
        self.tokenizer.model_max_length = limit if task.kind.HAS_WORDS else length
        return RowMaker(self.tokenizer, length, reads_all)

    def new_model(self, kind: Kind) -> PreTrainedModel:
        """The weights that the checkpoint did not give are marked `is_new`."""
        model = kind.new_model(partial(self._with_head, kind))
        for weight in set(model.parameters()) - set(model.base_model.parameters()):
            weight.is_new = getattr(weight, "is_new", True)
        return model

    def _with_head(self, kind: Kind, auto_class: Any) -> PreTrainedModel:
        """The layer that gives the labels is new, even if the checkpoint has one that would fit."""
        config = copy.deepcopy(self.encoder.config)
        config.id2label = dict(enumerate(kind.labels or ["score"]))
        config.label2id = {label: number for number, label in config.id2label.items()}
        config.problem_type = kind.problem_type
        model = self.encoder.untrained(auto_class, config)
        if self.variant == "untrained":
            return model
        stored, lacking = self.encoder.load_noting_new(auto_class, config=config, ignore_mismatched_sizes=True)
        wider = copy.deepcopy(config)
        wider.num_labels += 1  # which changes the shape of the labels' own weights, and of no others
        with torch.device("meta"), torch.random.fork_rng(devices=[]):
            other = auto_class.from_config(wider, trust_remote_code=self.encoder.trust_remote_code).state_dict()
        kept = {
            name: w for name, w in stored.state_dict().items() if name not in lacking and w.shape == other[name].shape
        }
        model.base_model.load_state_dict(stored.base_model.state_dict())
        model.load_state_dict(kept, strict=False)  # such as ModernBERT's pretrained `head.dense`
        of_encoder = set(model.base_model.parameters())
        for name, weight in model.named_parameters():
            weight.is_new = name not in kept and weight not in of_encoder
        return model


def find_candidates(args: FinetuningArguments, task_args: OwnTaskArguments, kind: Kind) -> list[Candidate]:
    """Each is opened whole, so that a wrong name or damaged weights fail now, and not after hours or a deletion."""
    candidates = []
    for source, name in short_labels(args.model_name_or_path).items():
        opened = Encoder.open(source, args.trust_remote_code, parser=task_args.parser)
        opened.length(task_args.max_seq_length)  # which refuses one that is too long
        for variant in dict.fromkeys(args.variants):
            base = opened.with_tree_masks(task_args.parser) if variant == "syntax" else opened
            if base:
                encoder = base.for_finetuning(args.dropout, variant == "untrained", args.num_hidden_layers)
                encoder.load_parser()
                label = name if variant == "pretrained" else f"{name}-{variant}"
                candidates.append(Candidate(label, variant, encoder, kind.tokenizer(encoder)))
                candidates[-1].new_model(kind)

    if "syntax" in args.variants and not any(candidate.variant == "syntax" for candidate in candidates):
        raise InputError("--variants syntax needs a Crammed BERT checkpoint among the models")
    if args.ablate and not any(candidate.submodels for candidate in candidates):
        raise InputError("--ablate needs a DACBERT checkpoint among the models")
    if args.ablate and any(one.submodels and one.encoder.config.chunk_control == "windows" for one in candidates):
        raise InputError("--ablate removes a type's chunks, and a model with fixed windows has none")
    if len({candidate.label for candidate in candidates}) < len(candidates):
        raise InputError("two models would have the same name in the table. Rename one's folder")
    return candidates


class Subject:
    """A model on a task, with the task's rows as that model's inputs."""

    def __init__(self, candidate: Candidate, task: Task, maker: RowMaker, task_args: OwnTaskArguments) -> None:
        self.candidate, self.task, self.maker, self.task_args = candidate, task, maker, task_args
        self.dev = {name: self._encoded(replace(split, labels=[])).to_list() for name, split in task.dev.items()}
        self.train = self._encoded(task.train)
        notes = self.train.select_columns([name for name in ("_text", "_is_cut") if name in self.train.column_names])
        splits = {split_name(next(iter(task.dev)), is_train=True): (task.train, notes.to_list())}
        splits |= {split_name(name, is_train=False): (task.dev[name], rows) for name, rows in self.dev.items()}
        self.cuts = [
            f"{name}: {cut_notice(cut, len(split), task.kind.WHEN_CUT, maker.max_length)}"
            for name, (split, rows) in splits.items()
            if (cut := count_cut(rows))
        ]
        for notice in self.cuts:
            logger.warning(f"{candidate.label}, {notice}")

    @cached_property
    def watched(self) -> tuple[Split, list[Inputs]]:
        """The dev rows that are scored after each epoch. There are few enough not to slow the run much."""
        name, dev = next(iter(self.task.dev.items()))
        sample = dev.sample(max(FEWEST_WATCHED, len(self.task.train) // 2))
        return sample, self.dev[name] if sample is dev else self._encoded(replace(sample, labels=[])).to_list()

    def _encoded(self, split: Split) -> datasets.Dataset:
        """Texts that must be parsed are parsed once, and cached for every seed, rate, variant and later sweep."""
        kind, maker, encoder = self.task.kind, self.maker, self.candidate.encoder
        parser = parser_of(maker.tokenizer)
        chunker = encoder.chunker.chunker if self.candidate.submodels and encoder.has_chunker and not parser else None

        def encode(batch: Mapping[str, list[int]]) -> dict[str, list[Any]]:
            part = slice(batch["_text"][0], batch["_text"][-1] + 1)
            rows = kind.encode(split.texts[part], split.labels[part], maker)
            for row in rows:
                row["_text"] += part.start
            if chunker:  # once, and where the ablation can take a type's chunks out
                _add_learned_chunks(rows, chunker)
            return {name: [row[name] for row in rows] for name in (rows[0] if rows else ["_text"])}

        places = datasets.Dataset.from_dict({"_text": range(len(split))})
        mapped = partial(places.map, encode, batched=True, batch_size=ROWS_AT_ONCE, remove_columns=["_text"])
        if parser:
            rules = tokenization_rules(maker.tokenizer), maker.tokenizer.truncation_side, maker.tokenizer.parse_field
            of_task = type(kind).__name__, kind.labels, kind.metric, split.texts, split.labels
            key = digest(*of_task, *rules, maker.max_length, maker.reads_all, parser_key(load_parser(parser)))
            folder = OutputFolder(self.task_args.cache_path / "finetuning" / key)
            folder.path.mkdir(parents=True, exist_ok=True)
            workers = min(self.task_args.workers, len(split) // ROWS_PER_WORKER)
            with FileLock(folder.path / "lock"):
                for path in folder.path.glob("*.arrow") if folder.changed_file() else ():
                    path.unlink()
                name, processes = str(folder.path / "rows.arrow"), workers if workers > 1 else None
                rows = mapped(num_proc=processes, cache_file_name=name, new_fingerprint=key, desc="Parsing")
                folder.adopt(folder.path.glob("*.arrow"))
        else:
            rows = mapped(new_fingerprint="encoded", desc="Tokenising")
        if not len(rows):
            raise InputError(f"{split.source}: the rows in use have nothing to label")
        return rows


def _add_learned_chunks(rows: list[Inputs], chunker: DacbertChunker) -> None:
    def length(row: Inputs) -> int:
        return len(row["input_ids"])

    for alike in (list(group) for _, group in groupby(sorted(rows, key=length), length)):
        for batch in (alike[start : start + CHUNKER_ROWS] for start in range(0, len(alike), CHUNKER_ROWS)):
            found = chunker.predict(torch.tensor([row["input_ids"] for row in batch]))
            for row, lengths in zip(batch, found.tolist(), strict=True):
                row["chunk_lengths"] = lengths


def _training_batch(collator: Collator, config: PreTrainedConfig, rows: Sequence[Inputs]) -> dict[str, Any]:
    """The chunks are laid out here, on the host. The model would have to wait for the device to do it."""
    batch = collator(rows)
    if submodels_of(config):
        lengths = batch.pop("chunk_lengths", None)
        batch["chunk_layouts"] = lay_out_chunks(config, batch["input_ids"], lengths, batch["attention_mask"])
    return batch


@contextmanager
def _without_looking_at_masks(device: torch.device) -> Iterator[None]:
    """transformers drops the mask of a batch that has no padding, and waits for the device at each step to find out."""

    def always_a_mask(*args: Any, **options: Any) -> Any:
        return sdpa_mask(*args, **options | {"allow_is_bidirectional_skip": False})

    ALL_MASK_ATTENTION_FUNCTIONS["sdpa"] = sdpa_mask if device.type == "cpu" else always_a_mask
    try:
        yield
    finally:
        del ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]


def _batches_by_length(rows: datasets.Dataset, size: int, seed: int) -> list[list[int]]:
    """Of `size` rows on average. Each has as many labels as the others, or a short sentence's would weigh more.

    They are then shuffled. `Trainer`'s own grouping goes from long rows to short, and ends a run on the shortest.
    """
    lengths, labels = np.array([(len(row["input_ids"]), np.size(row["labels"])) for row in rows]).T
    order = np.argsort(lengths * np.random.default_rng(seed).lognormal(0, LENGTH_NOISE, len(rows)))
    shares = np.linspace(0, labels.sum(), math.ceil(len(rows) / size), endpoint=False)[1:]
    return [
        part.tolist() for part in np.split(order, np.searchsorted(labels[order].cumsum(), shares, "right")) if len(part)
    ]


class FinetuningTrainer(Trainer):
    def _prepare_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """The loader has sent them to the device. `Trainer` would again, and cannot rebuild a layout of chunks."""
        return inputs

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        """The head's new weights have further to go than the encoder's."""
        optimizer, rate = super().create_optimizer(*args, **kwargs), self.args.head_learning_rate
        for group in optimizer.param_groups[:] if rate else ():
            if new := [weight for weight in group["params"] if getattr(weight, "is_new", False)]:
                group["params"] = [weight for weight in group["params"] if not getattr(weight, "is_new", False)]
                optimizer.add_param_group(group | {"params": new, "lr": max(rate, group["lr"])})
        return optimizer


def fine_tune(
    subject: Subject, args: FinetuningArguments, settings: Settings, key: RunKey
) -> tuple[PreTrainedModel, Run]:
    candidate, kind, started = subject.candidate, subject.task.kind, time.monotonic()
    set_seed(key.seed)
    model = candidate.new_model(kind)
    model.config.reads_windows = subject.maker.reads_all
    if not is_stock(model.config):
        model.base_model.set_attn_implementation(quickest_attention(args))
    args = args.for_trainer(
        **settings.model_dump(include={"num_train_epochs", "head_learning_rate"}),
        seed=key.seed,
        learning_rate=key.learning_rate,
        train_sampling_strategy="random",
        logging_strategy=args.logging_strategy if args.report_to else "epoch",  # to log is to wait for the device
        accelerator_config=replace(args.accelerator_config, non_blocking=args.dataloader_pin_memory),
    )
    rows, collate = subject.train, partial(_training_batch, Collator(candidate.tokenizer, key.removed), model.config)
    if settings.train_sampling_strategy == "group_by_length":  # each of `Trainer`'s rows is then a whole batch
        rows = _batches_by_length(rows, args.per_device_train_batch_size, key.seed)
        args.per_device_train_batch_size, collate = 1, partial(_whole_batch, collate, subject.train)
    watched = len(subject.watched[0]) if settings.keep_best_epoch else 0
    best = BestEpoch(partial(_progress, model, subject, args, key.removed), watched, settings.patience)
    callbacks = [Progress(), *([best] if settings.keep_best_epoch else [])]
    balances = bool(settings.balance_classes)
    with kind.training(model, subject.task.train, balances), _without_looking_at_masks(args.device):
        trainer = FinetuningTrainer(
            model, args, collate, rows, processing_class=candidate.tokenizer, callbacks=callbacks
        )
        trainer.remove_callback(PrinterCallback)
        trainer.remove_callback(ProgressCallback)
        trainer.train()
    measured = {"steps": trainer.state.global_step, "seconds": time.monotonic() - started, "cuts": subject.cuts}
    losses = [
        (line["epoch"], line["loss"]) for line in trainer.state.log_history if math.isfinite(line.get("loss", math.nan))
    ]
    measured |= {"curves": {"training loss": losses, "dev score": best.curve}, "kept_epoch": best.epoch}
    model = trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False).eval()
    vars(model).pop("forward", None)  # after half precision, accelerate leaves one without transformers' decorators
    run = Run(**dict(key), **measured, **_evaluate(model, subject, args, key.removed), **describe_machine(args))
    run.notes = kind.notes(model)
    if "evaluation" in args.ablate and not key.removed:
        run.scores_without = {name: _evaluate(model, subject, args, name)["scores"] for name in candidate.submodels}
    return model, run


def _whole_batch(collate: Callable[[Any], Inputs], rows: datasets.Dataset, places: list[list[int]]) -> Inputs:
    return collate([rows[place] for place in places[0]])


def _outputs(
    model: PreTrainedModel, subject: Subject, args: FinetuningArguments, removed: str | None, rows: list[Inputs]
) -> Outputs:
    kind, collator = subject.task.kind, Collator(subject.candidate.tokenizer, removed)
    runner = Runner(model.eval(), collator, list(kind.HEAD.outputs), args.per_device_eval_batch_size)
    return runner.run(rows, lambda logits, _: kind.reduce(logits))


def _progress(model: PreTrainedModel, subject: Subject, args: FinetuningArguments, removed: str | None) -> float | None:
    kind, (split, rows) = subject.task.kind, subject.watched
    try:
        guesses = kind.decode(split.texts, rows, _outputs(model, subject, args, removed, rows))
    except NotFinite:
        return None
    return kind.progress(split, [guess.label for guess in guesses])


def _evaluate(
    model: PreTrainedModel, subject: Subject, args: FinetuningArguments, removed: str | None
) -> dict[str, Any]:
    """A run's scores, errors, details and problems, from the answers that `predict` will give, in full precision."""
    kind, outputs_of = subject.task.kind, partial(_outputs, model, subject, args, removed)
    found: dict[str, Any] = {"scores": Scores.fromkeys(subject.dev), "errors": {}, "problems": {}}

    def guess(texts: list[Any]) -> list[Any]:
        rows = kind.encode(texts, [], subject.maker)
        return [one.label for one in kind.decode(texts, rows, outputs_of(rows))]

    for name, rows in subject.dev.items():
        try:
            outputs, split = outputs_of(rows), subject.task.dev[name]
        except NotFinite:
            found["problems"][name] = "diverged"
            continue
        if args.CALIBRATES and not removed:
            outputs = kind.calibrate(model, split, rows, outputs)
        guessed = [one.label for one in kind.decode(split.texts, rows, outputs)]
        found["scores"][name] = kind.score(split, guessed)
        if (error := kind.error(split, guessed)) is not None:
            found["errors"][name] = error
        if kind.is_constant(guessed):
            found["problems"][name] = "gave every row the same answer"
        if name == OWN_TASK:
            found["details"] = kind.details(split, guessed, guess)
    return found
