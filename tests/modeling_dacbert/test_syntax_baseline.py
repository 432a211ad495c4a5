import pytest
import torch
from torch.testing import assert_close
from transformers import DataCollatorWithPadding

from dacbert.doctor import reference
from modeling_dacbert import DacbertConfig, DacbertModel
from preprocessing.rows.vocabulary import as_dacbert_tokenizer
from tests.support import gradients, small_model

FIRST, SECOND = "Davis had seen Mason", "It is true. We know"


def tree_neighbours(syntax_ids):
    """For each of Syntax Crammed BERT's masks, the tokens that each token sees."""
    tokens = syntax_ids.tolist()
    rules = [
        lambda a, b: a[2] == b[2] and a[1] == b[0],
        lambda a, b: a[2] == b[2] and a[0] == b[1],
        lambda a, b: a[2] == b[2] and a[1] == b[1] != 0 and a[0] != b[0],
        *[lambda a, b: a[2] != b[2]] * any(token[2] == 2 for token in tokens),
    ]
    return [[[j for j, b in enumerate(tokens) if a[2] and b[2] and rule(a, b)] for a in tokens] for rule in rules]


@pytest.fixture
def tree_tokenizer(tokenizer):
    return as_dacbert_tokenizer(tokenizer, parse_field="syntax_ids")


def test_each_piece_has_its_word_its_head_and_its_text(tree_tokenizer):
    encoded = tree_tokenizer(FIRST, "It is true")
    expected = [[(1, 3), (2, 3), (3, 0), (4, 3)], [(1, 2), (2, 0), (3, 2)]]
    places = zip(encoded.sequence_ids(), encoded.word_ids(), strict=True)
    assert list(encoded) == ["input_ids", "attention_mask", "syntax_ids"]
    assert encoded["syntax_ids"] == [[0, 0, 0] if s is None else [*expected[s][word], s + 1] for s, word in places]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_equals_the_plain_reference(tree_tokenizer, side):
    tree_tokenizer.padding_side = side
    model = small_model(DacbertModel, agreement_types=[], num_masks=1, position_embedding_type="rotary")
    rows = [tree_tokenizer(*texts) for texts in [(FIRST, SECOND), (SECOND,), ("Yes",)]]
    batch = DataCollatorWithPadding(tree_tokenizer)(rows)
    states = model(**batch).last_hidden_state[batch["attention_mask"].bool()]
    expected = torch.cat(
        [
            reference.run_stack(
                model.encoder,
                model.config,
                model.tok_embeddings(torch.tensor(row["input_ids"])),
                masks=tree_neighbours(torch.tensor(row["syntax_ids"])),
            )
            for row in rows
        ]
    )
    assert_close(states, expected, atol=1e-4, rtol=1e-4)
    assert_close(gradients(model, states[:, 0].sum()), gradients(model, expected[:, 0].sum()), atol=1e-3, rtol=1e-3)


def test_wrong_use_is_named():
    with pytest.raises(ValueError, match="syntax_ids"):
        small_model(agreement_types=[], num_masks=1)(torch.ones(1, 3, dtype=torch.long))
    with pytest.raises(ValueError, match="num_masks"):
        DacbertConfig(num_masks=1)
