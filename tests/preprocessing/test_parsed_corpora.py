import shutil
import zlib

import pytest
from spacy.tokens import DocBin

from base_dacbert.errors import InputError
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES
from modeling_dacbert.parsing_dacbert import load_parser
from preprocessing.arguments import DataArguments, ReadingFlags
from preprocessing.corpus.documents import join_sentences, read_sentences
from preprocessing.rows.prepare import prepare
from preprocessing.treebanks.conllu import write_conllu
from preprocessing.treebanks.reader import read_raw_text

TEXT = "Davis had seen Mason in the bar. The place was very busy, and he didn't want to stay (with the others)."


def read_parsed(path, max_chars):
    return join_sentences(read_sentences(path, ReadingFlags()), max_chars)


def ud(sentence):
    """From `form/head/label` words."""
    words = (word.split("/") for word in sentence.split())
    return "".join(
        f"{n}\t{form}\t_\t_\t_\t_\t{head}\t{label}\t_\t_\n" for n, (form, head, label) in enumerate(words, 1)
    )


def chunks(path):
    (document,) = read_parsed(path, 10_000)
    return sorted(f"{AGREEMENT_TYPES[kind]} {document[start:end]}" for kind, start, end in document.spans)


def test_spacys_trees_give_the_parsers_chunks_in_either_format(tmp_path):
    parser = load_parser("en_core_web_sm")
    DocBin(docs=[parser.nlp(TEXT)]).to_disk(tmp_path / "a.spacy")
    (tmp_path / "a.txt").write_text(TEXT)
    write_conllu(tmp_path / "a.conllu", read_raw_text(tmp_path / "a.txt", "en_core_web_sm", False))
    expected = sorted(f"{AGREEMENT_TYPES[kind]} {TEXT[start:end]}" for kind, start, end in parser.spans([TEXT])[0])
    assert "POBJ in the bar" in expected
    assert chunks(tmp_path / "a.spacy") == chunks(tmp_path / "a.conllu") == expected


@pytest.mark.parametrize(
    "sentence, expected",
    [
        (
            "Davis/3/nsubj had/3/aux seen/0/root Mason/3/obj in/7/case the/7/det bar/3/obl",
            ["DOBJ seen Mason", "POBJ in the bar", "SV Davis had seen"],
        ),
        ("The/2/det bar/5/NSUBJ was/5/COP very/5/advmod busy/0/root", ["COMP was very busy", "SV The bar was"]),
        ("He/4/nsubj is/4/cop in/4/case town/0/root", ["POBJ in town", "SV He is"]),
        (
            "Mason/3/nmod:poss 's/1/case dog/5/nsubj:pass was/5/aux:pass told/0/root to/7/mark sit/5/xcomp",
            ["COMP told to sit", "SV Mason 's dog was told"],
        ),
    ],
)
def test_uds_rules(tmp_path, sentence, expected):
    (tmp_path / "a.conllu").write_text(ud(sentence))
    assert chunks(tmp_path / "a.conllu") == expected


def test_a_multiword_token_is_written_once(tmp_path):
    rows = ud("I/4/nsubj will/4/aux not/4/advmod eat/0/root it/4/obj").replace(
        "2\twill", "2-3\twon't" + "\t_" * 8 + "\n2\twill"
    )
    (tmp_path / "a.conllu").write_text(rows)
    assert chunks(tmp_path / "a.conllu") == ["DOBJ eat it", "SV I won't eat"]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.conllu", ud("A/2/nsubj b/1/root"), "line 1: the tree has no root"),
        ("a.conllu", ud("A/_/_ b/_/_"), "has no tree"),
        ("a.spacy", "text", "as a DocBin"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        chunks(tmp_path / name)


@pytest.mark.parametrize("to_parse", ["all", "sample"])
def test_a_parsed_corpus_needs_no_parser_and_mixes_with_text(treebank, tmp_path, to_parse):
    settings = {"cache_dir": str(tmp_path), "vocab_size": 300, "max_seq_length": 32}
    alone = prepare(DataArguments(train_file=[str(treebank)], parser="en_not_installed", **settings), to_parse).record
    assert alone.chunks["POBJ"].count > 50 and alone.parsing_core_seconds == 0
    treebank = shutil.copy(treebank, tmp_path / "trees.txt")  # recognised by its rows
    (tmp_path / "a.txt").write_text(TEXT * 20)
    mixed = prepare(DataArguments(train_file=[str(treebank), str(tmp_path / "a.txt")], **settings), to_parse).record
    assert mixed.chunks["POBJ"].count > alone.chunks["POBJ"].count + 20
    assert mixed.parser.endswith(" and the corpus's own trees")


def test_a_docbin_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("preprocessing.text.FREE_BYTES", 200_000)
    (tmp_path / "a.spacy").write_bytes(zlib.compress(bytes(1_000_000)))
    with pytest.raises(InputError, match="expands more than 200 times"):
        list(read_parsed(tmp_path / "a.spacy", 100))
