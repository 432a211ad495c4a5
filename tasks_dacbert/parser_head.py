"""A parser's head, on any encoder, and the best tree under its scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig
from transformers.utils import ModelOutput

from modeling_dacbert.losses_dacbert import per_label, summed_cross_entropy
from modeling_dacbert.roles_dacbert import EncoderWithHead, gather

INSIDE, PART, TOKEN, SENTENCE = BORDERS = range(4)  # what a slot begins: no word, a token's further word, and so on
COLUMNS = ("deprel", "upos", "feats", "lemma")  # a word's classes, by CoNLL-U's names
SHAPES, FEATURE_ROWS = 16, 2048  # of one table, whose other rows are for hashes of a slot's letters
WIDTH, ARC_WIDTH = 256, 128
NEIGHBOURS, CONVOLUTIONS = 3, 2  # slots on each side that a convolution reads, and how many follow each other
MAX_DISTANCE = 32  # in slots; all that are further on one side share a score
DROPOUT, FEATURE_DROPOUT = 0.2, 0.2
IMPOSSIBLE = -1e4


@dataclass
class ParserOutput(ModelOutput):
    """
    Args:
        logits: `(batch, slots, classes)`: those of `BORDERS`, then of each of `COLUMNS`.
        heads: `(batch, slots, slots)`: each slot's score for each other as its head, and for itself as the root.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    heads: Tensor | None = None


class Neighbours(nn.Module):
    """A convolution over slots. It gives a shallow encoder the near context, and that of the letters and capitals."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(WIDTH, WIDTH, 2 * NEIGHBOURS + 1, padding=NEIGHBOURS, groups=WIDTH)
        self.norm, self.output = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, hidden: Tensor, is_slot: Tensor) -> Tensor:
        return hidden + self.output(nn.functional.gelu(self.norm(self.convolution((hidden * is_slot).mT).mT)))


class ParserHead(nn.Module):
    def __init__(self, width: int, sizes: list[int]) -> None:
        super().__init__()
        self.features = nn.Embedding(FEATURE_ROWS, WIDTH)
        self.hidden = nn.Linear(width, WIDTH)
        self.neighbours, self.norm = nn.ModuleList(Neighbours() for _ in range(CONVOLUTIONS)), nn.LayerNorm(WIDTH)
        self.projection = nn.Linear(width + WIDTH, 4 * ARC_WIDTH)
        self.distance = nn.Embedding(2 * MAX_DISTANCE + 1, 1)
        self.borders, self.relation = nn.Linear(WIDTH, len(BORDERS)), nn.Linear(ARC_WIDTH, sizes[0])
        self.tags = nn.Linear(WIDTH, sum(sizes[1:]))
        self.dropout, self.feature_dropout = nn.Dropout(DROPOUT), nn.Dropout(FEATURE_DROPOUT)

    def forward(self, states: Tensor, slots: Tensor, true_heads: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the heads' scores, and those scores with only the words of the slot's own sentence possible."""
        lowest, highest, piece, shape = slots[..., :4].unbind(dim=-1)
        states = self.dropout(gather(states, piece))
        is_kept = self.feature_dropout(torch.ones_like(slots[..., 4:, None], dtype=states.dtype))
        letters = self.features(slots[..., 4:]) * is_kept
        hidden = nn.functional.gelu(self.hidden(states) + self.features(shape) + letters.sum(dim=-2))
        for layer in self.neighbours:
            hidden = layer(hidden, slots[..., 4:5] > 0)  # padding has no hash
        hidden = self.norm(hidden)
        query, key, as_dependent, as_head = self.projection(torch.cat([states, hidden], dim=-1)).chunk(4, dim=-1)

        places = torch.arange(slots.shape[1], device=slots.device)
        distances = places - places[:, None]
        of_distance = self.distance(distances.clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE).squeeze(-1)
        scores = query @ key.mT * ARC_WIDTH**-0.5 + of_distance  # (batch, slots, slots)
        border_logits = self.borders(hidden)
        borders = torch.minimum(torch.maximum(border_logits.argmax(dim=-1), lowest), highest)
        sentence = (borders == SENTENCE).long().cumsum(dim=1)
        possible = scores.where((borders > INSIDE)[:, None] & (sentence[:, None] == sentence[..., None]), IMPOSSIBLE)

        # A relation is to the best head but the root, so that a word has one even if the tree has another root.
        heads = possible.where(distances != 0, IMPOSSIBLE).argmax(dim=-1) if true_heads is None else true_heads
        of_head = gather(as_head, heads)
        relations = self.relation(nn.functional.gelu(as_dependent + of_head + as_dependent * of_head))
        return torch.cat([border_logits, relations, self.tags(hidden)], dim=-1), scores, possible

    @torch.no_grad()
    def take_over(self, weights: dict[str, Tensor], relations: list[str], own: list[str]) -> None:
        """Start from the tree head of pretraining, which has the same form but is narrower and reads no letters."""
        narrow, width = weights["relation.weight"].shape[1], weights["projection.weight"].shape[1]
        for part, scale in enumerate([(ARC_WIDTH / narrow) ** 0.5, 1, 1, 1]):
            rows, theirs = slice(part * ARC_WIDTH, part * ARC_WIDTH + narrow), slice(part * narrow, (part + 1) * narrow)
            self.projection.weight[rows, :width] = scale * weights["projection.weight"][theirs]
            self.projection.weight[rows, width:] = 0
            self.projection.bias[rows] = scale * weights["projection.bias"][theirs]
        self.distance.weight.copy_(weights["distance.weight"])
        for row, name in enumerate(own):
            if name in relations:
                self.relation.weight[row, :narrow] = weights["relation.weight"][relations.index(name)]
                self.relation.bias[row] = weights["relation.bias"][relations.index(name)]


class EncoderForParsing(EncoderWithHead):
    EMBEDDING_SPREAD = 0.1  # so that the letters and the distance count for little at first

    def add_head(self, config: PreTrainedConfig) -> None:
        self.sizes = [len(config.treebank["classes"][column]) for column in COLUMNS]
        self.parser_head = ParserHead(config.hidden_size, self.sizes)

    def forward(
        self,
        input_ids: Tensor,
        slots: Tensor,
        attention_mask: Tensor | None = None,
        chunk_lengths: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> ParserOutput:
        """
        Args:
            slots: `(batch, slots, 6)`: the lowest and the highest of `BORDERS` that a slot may be, its piece, its
                shape, and two hashes of its letters.
            labels: `(batch, slots, 6)`: its border, its head's slot, and its class in each of `COLUMNS`.
        """
        kwargs |= {} if chunk_lengths is None else {"chunk_lengths": chunk_lengths}
        states = self.base_model(input_ids=input_ids, attention_mask=attention_mask, **kwargs)[0]
        logits, scores, possible = self.parser_head(
            states, slots, None if labels is None else labels[..., 1].clamp(min=0)
        )
        if labels is None:
            return ParserOutput(logits=logits, heads=scores)
        borders, *classes = logits.split([len(BORDERS), *self.sizes], dim=-1)
        loss = torch.stack(list(map(summed_cross_entropy, [borders, possible, *classes], labels.unbind(dim=-1)))).sum()
        return ParserOutput(labels.shape[-1] * per_label(loss, labels, num_items_in_batch), logits, scores)


def best_tree(scores: np.ndarray) -> np.ndarray:
    """Each word's head in the best tree with one root. `scores` is `(dependents, heads)`; a root is its own."""
    heads = ancestors = scores.argmax(axis=1)
    for _ in range(len(scores).bit_length()):
        ancestors = ancestors[ancestors]
    if (ancestors == ancestors[0]).all() and heads[ancestors[0]] == ancestors[0]:
        return heads

    # Chu, Liu and Edmonds. Cycles are merged until one group is left, and only then is a root chosen, so there is one.
    # An arc is a head's score and its dependent. Each group has its best from each word, and last its best as the root.
    arcs = [[(score, word) for score in [*row, row[word]]] for word, row in enumerate(scores.tolist())]
    group, entries, merged_into, path = list(range(len(arcs))), {}, dict[int, int](), [0]
    while outside := [(arcs[path[-1]][head], head) for head, own in enumerate(group) if own != path[-1]]:
        (best, word), head = max(outside)
        entries[path[-1]], arcs[path[-1]] = (word, head), [(score - best, word) for score, word in arcs[path[-1]]]
        if group[head] not in path:
            path.append(group[head])
            continue
        cycle, path = path[path.index(group[head]) :], [*path[: path.index(group[head])], len(arcs)]
        merged_into |= dict.fromkeys(cycle, len(arcs))
        group = [merged_into.get(own, own) for own in group]
        arcs.append(list(map(max, *(arcs[part] for part in cycle))))
    entries[path[-1]], is_entered = (arcs[path[-1]][-1][1],) * 2, set()
    # The arc into a group replaces those of the groups within that it enters.
    for part in sorted(entries, reverse=True):
        if part not in is_entered:
            word, heads[word] = entries[part]
            while word != part:
                is_entered.add(word)
                word = merged_into[word]
    return heads
