"""Batches of rows of like length, which need little padding."""

from collections.abc import Iterator

import torch

PIECES_PER_BATCH = {"cpu": 1024, "cuda": 16_384}  # a CPU is fastest while a batch stays in its cache


def sorted_batches(widths: dict[int, int], device: torch.device, rows: int | None = None) -> Iterator[list[int]]:
    """The longest come first. Without `rows`, a batch has as many as suit the device at their width."""
    batch_pieces = PIECES_PER_BATCH.get(device.type, PIECES_PER_BATCH["cpu"])
    order = sorted(widths, key=widths.__getitem__, reverse=True)
    while order:
        size = rows or max(1, batch_pieces // widths[order[0]])
        yield order[:size]
        del order[:size]
