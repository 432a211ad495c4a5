"""The rows of a run: in its checkpoint's vocabulary and parsed as far as it needs, or made up, for timing it."""

from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from transformers import BertTokenizer

from base_dacbert.checkpoints.run_record import (
    RUN_RECORD,
    ChunkStatistics,
    PreparedRecord,
    RowCounts,
    RunRecord,
    TreeSample,
)
from base_dacbert.encoder import Encoder, parser_of
from base_dacbert.errors import InputError
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, MAX_CHUNK_LENGTHS, cut_chunks
from preprocessing.arguments import DataArguments
from preprocessing.rows.estimate import Estimate, estimate, estimate_of_prepared
from preprocessing.rows.packing import TREE_FIELDS, within_rows
from preprocessing.rows.prepare import prepare
from preprocessing.rows.prepared import PreparedData
from preprocessing.rows.vocabulary import SPECIAL_TOKENS, as_dacbert_tokenizer, load_tokenizer, tokenization_rules

from .arguments import Settings
from .chunker import ChunkSource

# Of the made-up rows.
CHUNKS_PER_TOKEN, MEAN_LENGTHS = (0.057, 0.029, 0.078, 0.031), (5.1, 4.5, 4.0, 6.2)  # as in docs/results.md
ZIPF_EXPONENT = 1.2
TREE_LABELS = 48  # about as many relations, and as many classes, as English has


def estimate_data(settings: Settings, source: ChunkSource) -> Estimate:
    if not (prepared_dir := settings.training.prepared_dir):
        return estimate(
            in_terms_of(settings.model.model_name_or_path or source.chunker, settings.data),
            source.to_parse,
            with_trees=settings.needs_trees,
            warns=settings.training.dry_run,
        )
    if given := settings.data.given():
        raise InputError(f"--{given[0]} has no effect with --prepared_dir, whose rows are already made")
    prepared = estimate_of_prepared(prepared_dir)
    if settings.needs_trees and not prepared.tree_rows:
        raise InputError(
            f"{prepared_dir} has no trees for --syntax_loss. Prepare it with that flag, or give --syntax_loss 0"
        )
    return prepared


def load_data(settings: Settings, source: ChunkSource) -> PreparedData:
    """With the parser's chunks in its rows only if training is to read those."""
    checkpoint, prepared_dir = settings.model.model_name_or_path or source.chunker, settings.training.prepared_dir
    if not prepared_dir:
        return prepare(in_terms_of(checkpoint, settings.data), source.to_parse, with_trees=settings.needs_trees)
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
        args = replace(args, language=_language_of(checkpoint))
    parser = args.parser or parser_of(tokenizer)
    return replace(args, tokenizer_name=checkpoint, parser=parser)


def _language_of(checkpoint: str) -> str | None:
    """English is the default, and stored runs have it unsaid in their data's fingerprint."""
    record = RunRecord.read_if_there(Path(checkpoint, RUN_RECORD))
    config = Encoder.open(checkpoint, any_stage=True).config
    language = getattr(config, "language", record.data.language if record else None)
    return None if language == "en" else language


def made_up_data(
    vocab_size: int, row_length: int, counts: RowCounts, held: int = 512, tree_rows: RowCounts | None = None
) -> PreparedData:
    """With the statistics of English prose. It holds `held` rows, in memory, but its record says `counts`."""
    random, shape, special = np.random.default_rng(0), (held, row_length, len(AGREEMENT_TYPES)), len(SPECIAL_TOKENS)
    ids = special + random.zipf(ZIPF_EXPONENT, shape[:2]) % (vocab_size - special)
    lengths = 1 + random.geometric(1 / (np.array(MEAN_LENGTHS) - 1), shape)
    lengths = cut_chunks(np.where(random.random(shape) < CHUNKS_PER_TOKEN, lengths, 0))
    columns: dict[str, np.ndarray] = {"input_ids": ids.astype(np.int32), "chunk_lengths": lengths.astype(np.uint8)}
    rows = _as_rows(columns)

    pieces = [*SPECIAL_TOKENS, *map(str, range(vocab_size - special))]
    vocabulary = BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    tokenizer = as_dacbert_tokenizer(vocabulary, parser=None, model_max_length=row_length)
    tokens = (counts.train + counts.validation) * row_length
    chunks = {
        name: ChunkStatistics(
            count=round(rate * tokens), limit=limit, within_limit=None, coverage=0, chunk_tokens_per_token=rate * mean
        )
        for name, rate, mean, limit in zip(
            AGREEMENT_TYPES, CHUNKS_PER_TOKEN, MEAN_LENGTHS, MAX_CHUNK_LENGTHS, strict=True
        )
    }
    no_text: dict[str, object] = {"files": [], "datasets": [], "parser": None, "seconds": {}, "parsing_core_seconds": 0}
    no_text |= dict.fromkeys(("words", "documents", "validation_documents", "unpacked_tokens"), 0)
    facts = {"fingerprint": "made-up", "row_length": row_length, "rows": counts, "chunks": chunks}
    splits = datasets.DatasetDict(train=rows, validation=rows)
    data = PreparedData(Path(), PreparedRecord.model_validate(no_text | facts), tokenizer, rows, rows, splits)
    if not tree_rows:
        return data
    labels = list(map(str, range(TREE_LABELS)))
    data.record.trees = TreeSample(
        source="made-up", words=0, rows=tree_rows, targets_per_row=row_length, relations=labels, classes=labels
    )
    trees = random.integers((-4, 1, 1), (5, TREE_LABELS, TREE_LABELS), (held, row_length, len(TREE_FIELDS)))
    rows = _as_rows(columns | {"trees": within_rows(trees)})
    return replace(data, trees=datasets.DatasetDict(train=rows, validation=rows))


def _as_rows(columns: dict[str, np.ndarray]) -> datasets.Dataset:
    table = {name: pa.FixedSizeListArray.from_arrays(rows.ravel(), rows[0].size) for name, rows in columns.items()}
    return datasets.Dataset(pa.table(table), fingerprint="made-up").with_format("arrow")
