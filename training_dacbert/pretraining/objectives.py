"""What an encoder learns beside the masked tokens. Each objective adds a term to the loss, and may have a head."""

import copy
import re
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from base_dacbert.checkpoints.run_record import TreeSample
from modeling_dacbert.losses_dacbert import IGNORE_INDEX, summed_cross_entropy
from preprocessing.rows.packing import RELATION, TO_HEAD, WORD_CLASS

WIDTH = 64  # of the vectors that the tree head compares. A wider head would do work that is meant for the encoder
MAX_DISTANCE = 32  # in tokens; all that are further on one side share a score
TEXT_LENGTHS = (8, 28)  # in tokens: about those of a query and of a sentence


@dataclass(frozen=True)
class Setup:
    """What an objective is built for."""

    encoder: PreTrainedModel  # with the weights that the run starts from
    tokenizer: PreTrainedTokenizerBase
    trees: TreeSample | None  # their labels, if any objective needs trees


class Encoded(NamedTuple):
    """A micro-batch. Each tensor begins with the axes `(rows, tokens)`."""

    states: Tensor  # of the last layer
    input_ids: Tensor  # after masking
    labels: Tensor  # the ids to predict, and -100 elsewhere
    trees: Tensor | None  # three numbers for each token, as in preprocessing/rows/packing.py
    encoder: PreTrainedModel  # for an objective that runs it on inputs of its own


class Objective(nn.Module):
    """Its parameters are a head that is trained with the encoder, and kept beside the result for a later run."""

    needs_trees: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """In the log, the record and the card, and of its weights."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    def build(self, setup: Setup) -> None:
        """Make the head, if there is one."""

    def forward(self, batch: Encoded) -> Tensor:
        """The term: a mean over the micro-batch, times its weight."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method that returns its term of the loss")

    def scores(self, batch: Encoded) -> dict[str, tuple[Tensor, Tensor | int]]:
        """For validation, by name: a sum, and the count that it is divided by."""
        return {self.name: (self(batch) * len(batch.states), len(batch.states))}

    def take_over(self, weights: dict[str, Tensor], trees: TreeSample | None) -> None:
        """Start from the head of an earlier run, which was taught those trees."""
        self.load_state_dict(weights, strict=False)


class TreeHead(Objective):
    """The syntax loss: predict each word's head, its relation to it, and its class."""

    needs_trees = True

    def __init__(self, weight: float) -> None:
        """`weight` is that of one word's loss, against one masked token's."""
        super().__init__()
        self.weight = weight

    def build(self, setup: Setup) -> None:
        assert setup.trees
        self.trees, self.sizes = setup.trees, [WIDTH, WIDTH, WIDTH, WIDTH, len(setup.trees.classes)]
        self.projection = nn.Linear(setup.encoder.config.hidden_size, sum(self.sizes))
        self.distance = nn.Embedding(2 * MAX_DISTANCE + 1, 1)
        self.relation = nn.Linear(WIDTH, len(setup.trees.relations))
        nn.init.zeros_(self.distance.weight)

    def forward(self, batch: Encoded) -> Tensor:
        loss = sum(summed_cross_entropy(logits, wanted) for logits, wanted in self._predictions(batch))
        return self.weight * loss / (batch.labels != IGNORE_INDEX).sum().clamp(min=1)

    def scores(self, batch: Encoded) -> dict[str, tuple[Tensor, Tensor | int]]:
        (head_logits, heads), (relation_logits, relations), _ = self._predictions(batch)
        is_attached, words = head_logits.argmax(dim=-1) == heads, (heads != IGNORE_INDEX).sum()
        is_labelled = is_attached & (relation_logits.argmax(dim=-1) == relations)
        return {"uas": (is_attached.sum(), words), "las": (is_labelled.sum(), words)}

    def _predictions(self, batch: Encoded) -> list[tuple[Tensor, Tensor]]:
        """The logits and the targets of heads, of relations and of classes."""
        states, trees = batch.states, batch.trees
        assert trees is not None
        query, key, as_dependent, as_head, class_logits = self.projection(states).split(self.sizes, dim=-1)
        places = torch.arange(states.shape[1], device=states.device)
        heads, is_word = places + trees[..., TO_HEAD], trees[..., RELATION] > 0

        distances = (places - places[:, None]).clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        head_logits = query @ key.mT * WIDTH**-0.5 + self.distance(distances).squeeze(-1)  # (rows, tokens, tokens)
        of_true_head = as_head.gather(1, heads[..., None].expand_as(as_head))
        relation_logits = self.relation(nn.functional.gelu(as_dependent + of_true_head + as_dependent * of_true_head))

        relations, classes = trees[..., RELATION] - 1, trees[..., WORD_CLASS] - 1
        pairs = ((head_logits, heads), (relation_logits, relations), (class_logits, classes))
        return [(logits, wanted.where(is_word, IGNORE_INDEX)) for logits, wanted in pairs]

    @torch.no_grad()
    def take_over(self, weights: dict[str, Tensor], trees: TreeSample | None) -> None:
        """Other text has other labels, so their weights go by name. A new label keeps its random ones."""
        assert trees
        names = {
            "projection": [[*range(4 * WIDTH), *one.classes] for one in (trees, self.trees)],
            "relation": [list(one.relations) for one in (trees, self.trees)],
            "distance": [list(range(2 * MAX_DISTANCE + 1))] * 2,
        }
        for name, weight in self.named_parameters():
            before, now = names[name.partition(".")[0]]
            for row, label in enumerate(now):
                if label in before:
                    weight[row] = weights[name][before.index(label)]


class KeptVectors(Objective):
    """Holds a sentence encoder's vectors to the original's: those of the rows, and of short texts from them."""

    def __init__(self, weight: float, pooling: nn.Module) -> None:
        super().__init__()
        self.weight, self.pooling = weight, pooling.requires_grad_(False)

    def build(self, setup: Setup) -> None:
        """Dropout would count as drift, and nothing would hold the embeddings of the tokens that the text lacks."""
        setup.encoder.get_input_embeddings().requires_grad_(False)
        for module in setup.encoder.modules():
            for name in ("p",) if isinstance(module, nn.Dropout) else ("dropout", "attention_dropout"):
                if isinstance(getattr(module, name, None), float):
                    setattr(module, name, 0.0)
        self.original, self.separator = copy.deepcopy(setup.encoder).requires_grad_(False), setup.tokenizer.sep_token_id

    def train(self, mode: bool = True) -> Self:
        """The original never has dropout, of whatever kind."""
        return super().train(False)

    def forward(self, batch: Encoded) -> Tensor:
        of_rows = self._cosines(batch.input_ids, batch.states)
        return self.weight * (1 - torch.cat([of_rows, *self._of_short_texts(batch)]).mean())

    def scores(self, batch: Encoded) -> dict[str, tuple[Tensor, Tensor | int]]:
        cosines = torch.cat(self._of_short_texts(batch))
        return {"cosine_to_original": (cosines.sum(), len(cosines))}

    def _of_short_texts(self, batch: Encoded) -> list[Tensor]:
        """Each row gives one, without its masks. They have two lengths only, and so need no padding."""
        rows, cosines = batch.input_ids.where(batch.labels == IGNORE_INDEX, batch.labels), []
        for part, length in zip(rows.chunk(len(TEXT_LENGTHS)), TEXT_LENGTHS, strict=False):
            ids = nn.functional.pad(part[:, : min(1 + length, rows.shape[1] - 1)], (0, 1), value=self.separator)
            cosines.append(self._cosines(ids, batch.encoder(input_ids=ids)[0]))
        return cosines

    def _cosines(self, ids: Tensor, states: Tensor) -> Tensor:
        mask = torch.ones_like(ids)
        with torch.no_grad():
            wanted = self.pooling(self.original(input_ids=ids)[0].float(), mask)
        return torch.cosine_similarity(self.pooling(states.float(), mask), wanted)
