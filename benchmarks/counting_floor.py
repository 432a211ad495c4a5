"""The validation loss of two models that see no context word. An encoder has learned something only below them.

    python -m benchmarks.counting_floor PREPARED_DIR

Both count tokens in the training rows, and apply Bayes' rule to the one token shown at the predicted place. The second
keeps separate counts for each place in a chunk, so it measures what chunks from the unmasked text give away.
"""

import argparse
from pathlib import Path

import numpy as np

from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, covered_tokens
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.rows.prepared import PreparedData, read_rows
from training_dacbert.pretraining.arguments import PretrainingArguments
from training_dacbert.pretraining.batches import KEPT_SHARE, MASKED_SHARE, Masker, validation_batches

ROWS_AT_ONCE = 4096
NUM_PLACES = 4 ** len(AGREEMENT_TYPES)
PRIOR_WEIGHT = 1000  # a place's counts start from this many tokens of the overall distribution


def places(chunk_lengths: np.ndarray) -> np.ndarray:
    """One number per token: for each type, whether it is outside, first in, last in, or inside a chunk."""
    is_last = np.zeros(chunk_lengths.shape, dtype=bool)
    row, start, column = chunk_lengths.nonzero()
    is_last[row, start + chunk_lengths[row, start, column] - 1, column] = True
    place = np.select([chunk_lengths > 0, is_last, covered_tokens(chunk_lengths)], [1, 2, 3])
    return place @ 4 ** np.arange(len(AGREEMENT_TYPES))


def counting_losses(data: PreparedData, max_rows: int) -> dict[str, float]:
    masker = Masker(data.tokenizer, rate=0)
    counts = np.zeros((NUM_PLACES, len(data.tokenizer)))
    for rows in np.array_split(np.arange(len(data.train)), len(data.train) // ROWS_AT_ONCE + 1):
        batch = read_rows(data.train, rows)
        np.add.at(counts, (places(batch["chunk_lengths"]), batch["input_ids"]), 1)
    counts[:, ~masker.is_ordinary] = 0
    overall = np.where(masker.is_ordinary, counts.sum(axis=0) + 1, 0)
    overall /= overall.sum()
    by_place = (counts + PRIOR_WEIGHT * overall) / (counts.sum(axis=1, keepdims=True) + PRIOR_WEIGHT)

    (held_out,) = validation_batches(data.validation, data.tokenizer, max_rows, max_rows)
    is_predicted = held_out["labels"].numpy() != IGNORE_INDEX
    shown, target = (held_out[name].numpy()[is_predicted] for name in ("input_ids", "labels"))
    place = places(held_out["chunk_lengths"].numpy())[is_predicted]
    by_chance = (1 - MASKED_SHARE - KEPT_SHARE) / len(masker.ordinary_ids)

    def loss(prior: np.ndarray) -> float:
        joint = prior[place, target] * np.where(shown == target, KEPT_SHARE + by_chance, by_chance)
        posterior = joint / (KEPT_SHARE * prior[place, shown] + by_chance)
        return float(-np.log(np.where(shown == masker.mask_id, prior[place, target], posterior)).mean())

    without_place = np.broadcast_to(overall, by_place.shape)
    return {"token counts": loss(without_place), "counts by place in a chunk": loss(by_place)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prepared_dir", type=Path, help="Data prepared with chunks.")
    parser.add_argument("--max_eval_samples", type=int, default=PretrainingArguments.max_eval_samples)
    args = parser.parse_args()
    data = PreparedData.load(args.prepared_dir)
    if not data.has_chunks:
        parser.error(f"{args.prepared_dir} was prepared without chunks")
    for name, loss in counting_losses(data, args.max_eval_samples).items():
        print(f"{loss:.2f}  {name}")


if __name__ == "__main__":
    main()
