"""A learned chunker's exact-span F1 and speed beside its teacher, with a second parser's agreement as the yardstick.

    python -m benchmarks.chunker CHECKPOINT --corpus TEXT --glue_dir GLUE --other_parser en_core_web_md

The corpus must be the one it was distilled on, so that the same documents are held out.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from base_dacbert.checkpoints.run_record import RUN_RECORD, RunRecord
from base_dacbert.files.storage import cache_root
from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, cut_chunks
from modeling_dacbert.chunker_dacbert import DacbertChunker
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER, load_parser
from preprocessing.corpus.shards import read_corpus
from preprocessing.corpus.sources import find_sources
from preprocessing.rows.packing import pack_rows
from tasks_dacbert.glue import GLUE_TASKS, load_glue_task
from training_dacbert.pretraining.batches import Masker
from training_dacbert.pretraining.chunker import load_chunker

from .steps import ROW_LENGTH
from .timing import HEADER, Result, race

GLUE_ROWS = 500  # of each dev set


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("--corpus", nargs="+", required=True)
    parser.add_argument("--glue_dir", type=Path, required=True)
    parser.add_argument("--other_parser", required=True)
    parser.add_argument("--rounds", type=int, default=3, help="Of the timing; 0 leaves it out.")
    args = parser.parse_args()
    torch.set_num_threads(1)
    chunker = load_chunker(args.checkpoint).chunker
    teacher, other = (
        DacbertTokenizer.from_pretrained(args.checkpoint, parser=name, trained_with_parser=None)
        for name in (DEFAULT_PARSER, args.other_parser)
    )
    held_out = dict(RunRecord.read(Path(args.checkpoint, RUN_RECORD)).flags)["validation_split_percentage"] / 100
    corpus = read_corpus(find_sources(args.corpus, []), cache_root(None), held_out)
    documents = [text for shard in corpus.shards for text in shard.documents() if corpus.split_of(text) == "validation"]

    print(f"| against {DEFAULT_PARSER} | all | {' | '.join(AGREEMENT_TYPES)} |\n|{' --- |' * 6}")
    ids, gold = _packed(teacher, documents)
    masked = Masker(teacher, 0.15)(ids, [[row] for row in range(len(ids))])["input_ids"]
    _report("held-out rows: the chunker", _predict(chunker, ids), gold)
    _report("the same with 15% predicted", _predict(chunker, masked), gold)
    _report("held-out rows: the other parser", _packed(other, documents)[1], gold)

    tasks = (load_glue_task(name, args.glue_dir, "", with_test=False) for name in GLUE_TASKS)
    dev_rows = (row for task in tasks for dev in task.dev.values() for row in dev.texts[:GLUE_ROWS])
    texts = [row if len(row) > 1 else row[0] for row in dev_rows]
    encoded, by_other = (tokenizer(texts, truncation=True, max_length=ROW_LENGTH) for tokenizer in (teacher, other))
    order = sorted(range(len(texts)), key=lambda row: len(encoded["input_ids"][row]))
    groups = groupby((encoded["input_ids"][row] for row in order), len)
    predicted = np.concatenate([_predict(chunker, np.array(list(rows))) for _, rows in groups])
    gold, second = (np.concatenate([one["chunk_lengths"][row] for row in order]) for one in (encoded, by_other))
    _report(f"{len(texts):,} GLUE dev rows: the chunker", predicted, gold)
    _report(f"{len(texts):,} GLUE dev rows: the other parser", second, gold)

    if args.rounds:
        parse = partial(load_parser(DEFAULT_PARSER).spans, documents)
        seconds = race({"parser": [parse], "ours": [partial(_predict, chunker, ids)]}, args.rounds, warm_up=0)
        note = f"{ids.size / np.median(seconds['ours']):,.0f} pieces/s"
        ratio = (seconds["parser"] / seconds["ours"])[:, 0]
        print("", HEADER, Result("speed on one core, over the parser's", ratio, "at least 2", note), sep="\n")


def _packed(tokenizer: DacbertTokenizer, documents: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    encoded = tokenizer(documents, verbose=False)
    ids, lengths = (np.concatenate([row[1:] for row in encoded[name]]) for name in ("input_ids", "chunk_lengths"))
    return pack_rows(ids, ROW_LENGTH, tokenizer.cls_token_id), cut_chunks(pack_rows(lengths, ROW_LENGTH, 0))


def _predict(chunker: DacbertChunker, ids: np.ndarray) -> np.ndarray:
    return torch.cat([chunker.predict(rows).flatten(0, 1) for rows in torch.from_numpy(ids).split(32)]).numpy()


def _report(name: str, predicted: np.ndarray, gold: np.ndarray) -> None:
    predicted, gold = (lengths.reshape(-1, len(AGREEMENT_TYPES)) for lengths in (predicted, gold))
    right = 2 * ((predicted == gold) & (gold > 0)).sum(axis=0)
    total = np.count_nonzero(predicted, axis=0) + np.count_nonzero(gold, axis=0)
    cells = " | ".join(f"{f1:.3f}" for f1 in (right.sum() / total.sum(), *right / total))
    print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
