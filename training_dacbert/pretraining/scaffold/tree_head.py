"""The syntax loss: from an encoder's last states, predict each word's head, its relation to it, and its class."""

import torch
from torch import Tensor, nn

from modeling_dacbert.losses_dacbert import IGNORE_INDEX, summed_cross_entropy
from preprocessing.rows.tree_targets import RELATION, TO_HEAD, WORD_CLASS

WIDTH = 64  # of the vectors that are compared. A wider head would do work that is meant for the encoder
MAX_DISTANCE = 32  # in tokens; all that are further on one side share a score


class TreeHead(nn.Module):
    def __init__(self, hidden_size: int, relations: int, classes: int) -> None:
        super().__init__()
        self.sizes = [WIDTH, WIDTH, WIDTH, WIDTH, classes]
        self.projection = nn.Linear(hidden_size, sum(self.sizes))
        self.distance = nn.Embedding(2 * MAX_DISTANCE + 1, 1)
        self.relation = nn.Linear(WIDTH, relations)
        nn.init.zeros_(self.distance.weight)

    def forward(self, states: Tensor, trees: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, summed over the words, and three counts: right heads, right heads with right relations, and words.

        Args:
            states: `(rows, tokens, hidden_size)`.
            trees: `(rows, tokens, 3)`, as in preprocessing/rows/tree_targets.py.
        """
        query, key, as_dependent, as_head, class_logits = self.projection(states).split(self.sizes, dim=-1)
        places = torch.arange(states.shape[1], device=states.device)
        heads, is_word = places + trees[..., TO_HEAD], trees[..., RELATION] > 0

        distances = (places - places[:, None]).clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        head_logits = query @ key.mT * WIDTH**-0.5 + self.distance(distances).squeeze(-1)  # (rows, tokens, tokens)
        of_true_head = as_head.gather(1, heads[..., None].expand_as(as_head))
        relation_logits = self.relation(nn.functional.gelu(as_dependent + of_true_head + as_dependent * of_true_head))

        relations, classes = trees[..., RELATION] - 1, trees[..., WORD_CLASS] - 1
        pairs = ((head_logits, heads), (relation_logits, relations), (class_logits, classes))
        loss = sum(summed_cross_entropy(logits, wanted.where(is_word, IGNORE_INDEX)) for logits, wanted in pairs)
        if self.training:  # finding the best is slow on a CPU, and validation gives the scores
            return torch.as_tensor(loss), heads.new_zeros(3)
        is_attached = is_word & (head_logits.argmax(dim=-1) == heads)
        is_labelled = is_attached & (relation_logits.argmax(dim=-1) == relations)
        return torch.as_tensor(loss), torch.stack([is_attached.sum(), is_labelled.sum(), is_word.sum()])
