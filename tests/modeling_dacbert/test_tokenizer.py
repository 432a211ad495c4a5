import pickle

import numpy as np
import pytest
import spacy
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer, Tokenizer, processors
from transformers import AutoTokenizer, BertTokenizer, DataCollatorWithPadding

from modeling_dacbert import DacbertTokenizer
from modeling_dacbert.chunk_rules_dacbert import align_chunks, covered_tokens, cut_chunks
from modeling_dacbert.parsing_dacbert import ParserError, load_parser
from preprocessing.rows.vocabulary import SPECIAL_TOKENS, as_dacbert_tokenizer
from tests.support import chunk_texts

FIRST, SECOND = "Davis had seen Mason in the bar", "Davis was very busy at the office"
FIGURE_8 = (
    "While Bush was in the air, the White House was evacuated, with many employees running away from the premises "
    "on orders from Secret Service agents."
)
NONE = [0, 0, 0, 0]


def chunks(tokenizer, *texts, **options):
    encoded = tokenizer(*texts, **options)
    return chunk_texts(tokenizer, encoded["input_ids"], encoded["chunk_lengths"])


def alone(tokenizer, text):
    return tokenizer(text, add_special_tokens=False)["chunk_lengths"]


@pytest.fixture
def whole_words():
    words = sorted(set(f"{FIRST} {SECOND} {FIGURE_8}".lower().replace(",", " ,").replace(".", " .").split()))
    return as_dacbert_tokenizer(BertTokenizer(vocab={word: i for i, word in enumerate(SPECIAL_TOKENS + words)}))


def test_the_papers_table_1(whole_words):
    assert chunks(whole_words, FIRST) == {
        "SV": ["davis had seen"],
        "DOBJ": ["seen mason"],
        "POBJ": ["in the bar"],
        "COMP": [],
    }
    assert chunks(whole_words, SECOND) == {
        "SV": ["davis was"],
        "DOBJ": [],
        "POBJ": ["at the office"],
        "COMP": ["was very busy"],
    }


def test_the_papers_figure_8(whole_words):
    assert chunks(whole_words, FIGURE_8) == {
        "SV": ["bush was", "the white house was evacuated", "many employees running"],
        "DOBJ": [],
        "POBJ": ["in the air", "from the premises", "on orders", "from secret service agents"],
        "COMP": ["with many employees running"],
    }


def test_words_in_several_pieces(tokenizer, whole_words):
    assert len(tokenizer.tokenize(FIRST)) > len(FIRST.split())
    assert chunks(tokenizer, FIRST) == chunks(whole_words, FIRST)


def test_the_longer_of_two_chunks_with_one_start_stays():
    offsets = np.array([[0, 1], [2, 3], [4, 5]])
    assert align_chunks(np.array([[1, 0, 5], [1, 0, 3]]), offsets).tolist() == [[0, 3, 0, 0], NONE, NONE]


def test_chunks_are_cut_at_their_limits_and_the_rows_end():
    cut = cut_chunks(np.full((30, 4), 99))
    assert cut[0].tolist() == [19, 21, 10, 23]
    assert cut[-2].tolist() == [2, 2, 2, 2]


def test_covered_tokens():
    assert covered_tokens(np.array([[3], [1], [0], [0], [1]])).ravel().tolist() == [True, True, True, False, True]


def test_each_text_of_a_pair_is_parsed_on_its_own(tokenizer):
    first, second = "The old dog", "chased the cat"
    assert chunks(tokenizer, first, second)["SV"] == []
    expected = [NONE, *alone(tokenizer, FIRST), NONE, *alone(tokenizer, SECOND), NONE]
    assert tokenizer(FIRST, SECOND)["chunk_lengths"] == expected
    assert tokenizer([FIRST], [SECOND])["chunk_lengths"] == [expected]
    assert tokenizer([(FIRST, SECOND)])["chunk_lengths"] == [expected]
    assert tokenizer(f"{FIRST} [SEP] {SECOND}")["chunk_lengths"] == expected


def test_split_words_give_the_chunks_of_their_text(tokenizer):
    first, second = FIRST.split(), SECOND.split()
    for split, joined in [
        ((first,), (FIRST,)),
        ((first, second), (FIRST, SECOND)),
        (([first, second],), ([FIRST, SECOND],)),
        (([first], [second]), ([FIRST], [SECOND])),
        (([(first, second)],), ([FIRST], [SECOND])),
        ((["", *first[:2], " ", *first[2:]],), (FIRST,)),
        (([],), ("",)),
    ]:
        assert tokenizer(*split, is_split_into_words=True)["chunk_lengths"] == tokenizer(*joined)["chunk_lengths"]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("options", [{}, {"pad_to_multiple_of": 8}], ids=str)
def test_padding_in_the_call_and_in_a_collator(tokenizer, side, options):
    tokenizer.padding_side = side
    texts = [FIRST, "It works", ""]
    batch = tokenizer(texts, padding=True, return_tensors="pt", **options)
    for text, lengths, mask in zip(texts, batch["chunk_lengths"], batch["attention_mask"].bool(), strict=True):
        assert lengths[mask].tolist() == tokenizer(text)["chunk_lengths"]
        assert not lengths[~mask].any()
    collated = DataCollatorWithPadding(tokenizer, **options)([tokenizer(text) for text in texts])
    torch.testing.assert_close(dict(collated), dict(batch))
    single = tokenizer.pad([tokenizer("It works")], padding="max_length", max_length=20, return_tensors="pt")
    assert single["chunk_lengths"].shape == (1, 20, 4)


def test_truncation_on_either_side(whole_words):
    short = {"truncation": True, "max_length": 6 + 2}
    assert chunks(whole_words, FIRST, **short)["POBJ"] == ["in the"]
    whole_words.truncation_side = "left"
    assert chunks(whole_words, FIRST, **short) == {"SV": [], "DOBJ": ["seen mason"], "POBJ": ["in the bar"], "COMP": []}


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_truncated_pair_has_no_chunk_across_the_separator(tokenizer, side):
    tokenizer.truncation_side = side
    for max_length in range(5, 30):
        encoded = tokenizer(FIRST, SECOND, truncation=True, max_length=max_length)
        for sequence, text in enumerate([FIRST, SECOND]):
            kept = np.array(encoded["chunk_lengths"])[[i == sequence for i in encoded.sequence_ids()]]
            whole = np.array(alone(tokenizer, text))
            assert kept.tolist() == cut_chunks(whole[: len(kept)] if side == "right" else whole[-len(kept) :]).tolist()


def test_overflowing_windows(whole_words):
    options = {"truncation": "only_second", "max_length": 11, "stride": 3, "return_overflowing_tokens": True}
    encoded = whole_words(["Bush was", "Davis was"], [FIRST, SECOND], **options)
    rows = zip(encoded["input_ids"], encoded["chunk_lengths"], strict=True)
    found = [chunk_texts(whole_words, *row)["POBJ"] for row in rows]
    assert found == [["in the"], ["in the bar"], ["at the"], ["at the office"]]


def test_the_mask_is_one_word(tokenizer):
    assert chunks(tokenizer, "Davis had seen [MASK] in the bar")["DOBJ"] == ["seen [MASK]"]
    assert chunks(tokenizer, "[MASK] had seen Mason in the [MASK].") == {
        "SV": ["[MASK] had seen"],
        "DOBJ": ["seen mason"],
        "POBJ": ["in the [MASK]"],
        "COMP": [],
    }


def test_extra_whitespace_changes_nothing(tokenizer):
    assert tokenizer("  Davis had\r\nseen \t Mason\u00a0in   the bar\n") == tokenizer(FIRST)


def test_a_text_longer_than_a_passage():
    text = "She saw the cat. " * 1500
    (spans,) = load_parser("en_core_web_sm").spans([text])
    assert spans[:, 2].max() == len(text) - len(". ")
    assert [text[start:end] for column, start, end in spans if column == 1].count("saw the cat") == 1500


WORDS = st.sampled_from(
    ["The dog", " saw ", "a cat", " in ", "[MASK]", "[SEP]", "\n\n", "\u200b", "한국", "é\u0301", "."]
)


@given(st.lists(WORDS | st.text(max_size=4), max_size=12).map("".join), st.integers(3, 12), st.booleans())
def test_any_text_gets_chunks_that_fit_its_row(data, text, max_length, left):
    tokenizer = pickle.loads(pickle.dumps(data.tokenizer))
    tokenizer.truncation_side = "left" if left else "right"
    encoded = tokenizer(text, truncation=True, max_length=max_length, return_tensors="np")
    (lengths,) = encoded["chunk_lengths"]
    assert lengths.shape == (encoded["input_ids"].shape[1], 4)
    assert (np.arange(len(lengths))[:, None] + lengths < len(lengths)).all()
    assert not lengths[0].any()


def test_a_byte_level_tokenizer_survives_saving(corpus, tmp_path):
    backend = ByteLevelBPETokenizer(trim_offsets=True)
    backend.train([str(corpus)], vocab_size=800, special_tokens=SPECIAL_TOKENS, show_progress=False)
    backend.post_processor = processors.RobertaProcessing(("[SEP]", 3), ("[CLS]", 2))
    DacbertTokenizer(tokenizer_object=Tokenizer.from_str(backend.to_str())).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert chunks(tokenizer, FIRST)["POBJ"] == [" in the bar"]
    tokenizer.truncation_side = "left"
    assert chunks(tokenizer, FIRST, truncation=True, max_length=len(tokenizer(" in the bar").input_ids))["POBJ"] == [
        " in the bar"
    ]


def test_without_a_parser_there_are_no_chunks(tokenizer, tmp_path):
    as_dacbert_tokenizer(tokenizer, parser=None).save_pretrained(tmp_path)
    assert list(AutoTokenizer.from_pretrained(tmp_path)(FIRST)) == ["input_ids", "attention_mask"]
    assert "chunk_lengths" in AutoTokenizer.from_pretrained(tmp_path, parser="en_core_web_sm")(FIRST)


@pytest.mark.parametrize("labels", [None, ["sb", "oa", "mo"]], ids=["no parser", "German labels"])
def test_a_parser_without_the_labels_is_refused(data, tmp_path, labels):
    nlp = spacy.blank("en")
    if labels:
        parser = nlp.add_pipe("parser")
        for label in labels:
            parser.add_label(label)
        nlp.initialize()
    nlp.to_disk(tmp_path)
    with pytest.raises(ParserError, match=r"does not predict (the )?dependency labels"):
        DacbertTokenizer.from_pretrained(data.folder, parser=str(tmp_path))(FIRST)


def test_a_missing_parser_comes_with_its_command(data):
    with pytest.raises(ParserError, match="python -m spacy download en_not_installed"):
        DacbertTokenizer.from_pretrained(data.folder, parser="en_not_installed")(FIRST)


def test_another_parser_than_in_training_warns(data):
    with pytest.warns(UserWarning, match="en_core_web_lg-3.7.0.*en_core_web_sm"):
        DacbertTokenizer.from_pretrained(data.folder, trained_with_parser="en_core_web_lg-3.7.0")(FIRST)


@pytest.mark.parametrize("side", ["right", "left"])
def test_what_truncation_drops_is_not_parsed(tokenizer, monkeypatch, side):
    nlp, parsed = load_parser(tokenizer.parser).nlp, []
    pipe = nlp.pipe
    monkeypatch.setattr(nlp, "pipe", lambda texts, **options: pipe((parsed.append(t) or t for t in texts), **options))
    tokenizer.truncation_side, paragraph = side, "The function returns a value. Names refer to objects.\n\n"
    of_long = tokenizer(paragraph * 2000, truncation=True, max_length=40)
    assert len(parsed) < 6
    assert of_long == tokenizer(paragraph * 5, truncation=True, max_length=40)


def test_positional_arguments_are_those_of_other_tokenizers(tokenizer):
    """The third is `text_target`, and the fifth `add_special_tokens`."""
    encoded = tokenizer("It is true.", None, "Names refer to objects.", None, False)
    assert encoded["labels"] == tokenizer("Names refer to objects.", add_special_tokens=False)["input_ids"]
    assert encoded["chunk_lengths"] == tokenizer("It is true.", add_special_tokens=False)["chunk_lengths"]


def test_long_texts_get_true_warnings(tokenizer):
    text = "The function returns a value. " * 20
    with pytest.warns(UserWarning, match="It will run"):
        tokenizer(text)
    with pytest.warns(UserWarning, match="was cut at 32 tokens.*max_seq_length"):
        tokenizer(text, truncation=True)
