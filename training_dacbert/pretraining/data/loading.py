"""The rows that a run trains on: in its checkpoint's or chunker's vocabulary, and parsed as far as it needs."""

import dataclasses
from pathlib import Path

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.errors import InputError
from modeling_dacbert import DacbertConfig
from preprocessing.arguments import DataArguments
from preprocessing.rows.estimate import Estimate, estimate, estimate_of_prepared
from preprocessing.rows.prepare import prepare
from preprocessing.rows.prepared import PreparedData
from preprocessing.rows.vocabulary import load_tokenizer, tokenization_rules
from training_dacbert.pretraining.arguments import Settings
from training_dacbert.pretraining.chunk_source import ChunkSource
from training_dacbert.pretraining.models import is_stock


def estimate_data(settings: Settings, source: ChunkSource, with_trees: bool) -> Estimate:
    if not (prepared_dir := settings.training.prepared_dir):
        return estimate(
            in_terms_of(settings.model.model_name_or_path or source.chunker, settings.data),
            source.to_parse,
            with_trees=with_trees,
            warns=settings.training.dry_run,
        )
    if given := settings.data.given():
        raise InputError(f"--{given[0]} has no effect with --prepared_dir, whose rows are already made")
    prepared = estimate_of_prepared(prepared_dir)
    if with_trees and not prepared.tree_rows:
        raise InputError(f"{prepared_dir} has no trees for --syntax_loss. Prepare it with that flag")
    return prepared


def load_data(settings: Settings, source: ChunkSource, with_trees: bool) -> PreparedData:
    """With the parser's chunks in its rows only if training is to read those."""
    checkpoint, prepared_dir = settings.model.model_name_or_path or source.chunker, settings.training.prepared_dir
    if not prepared_dir:
        return prepare(in_terms_of(checkpoint, settings.data), source.to_parse, with_trees=with_trees)
    data = PreparedData.find(prepared_dir)
    if checkpoint and tokenization_rules(load_tokenizer(checkpoint)) != tokenization_rules(data.tokenizer):
        raise InputError(
            f"{prepared_dir} has another vocabulary than {checkpoint}. "
            "Prepare with --model_name_or_path or --chunker_name_or_path"
        )
    if source.kind == "spacy" and not data.has_chunks:
        purpose = "--chunker learned" if data.parsed else "Crammed BERT"
        raise InputError(f"{prepared_dir} was prepared for {purpose} and has no chunks")
    if source.distils and not data.parsed:
        raise InputError(f"{prepared_dir} has no parsed rows to distil on. Prepare with --chunker learned")
    return data if source.kind == "spacy" else data.without_chunks()


def in_terms_of(checkpoint: str | None, args: DataArguments) -> DataArguments:
    """With the checkpoint's tokenizer and, unless others are asked for, its parser and its language."""
    if not checkpoint:
        return args
    given, tokenizer = args.given(), load_tokenizer(checkpoint)
    named = args.tokenizer_name and tokenization_rules(load_tokenizer(args.tokenizer_name))
    of_a_new_one = [flag for flag in given if flag in ("vocab_size", "cased")]
    if named not in (None, tokenization_rules(tokenizer)) or of_a_new_one:
        flag = of_a_new_one[0] if of_a_new_one else "tokenizer_name"
        raise InputError(f"--{flag} has no effect with {checkpoint}, which brings its own vocabulary")
    if not args.language and not args.parser:
        args = dataclasses.replace(args, language=_language_of(checkpoint))
    parser = args.parser or getattr(tokenizer, "parser", None)
    return dataclasses.replace(args, tokenizer_name=checkpoint, parser=parser)


def _language_of(checkpoint: str) -> str | None:
    """English is the default, and stored runs have it unsaid in their data's fingerprint."""
    if is_stock(checkpoint):
        record = RunRecord.read_if_there(Path(checkpoint, RUN_RECORD))
        language = record.data.language if record else None
    else:
        language = DacbertConfig.from_pretrained(checkpoint).language
    return None if language == "en" else language
