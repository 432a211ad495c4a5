from dataclasses import replace

from preprocessing.treebanks import packed
from preprocessing.treebanks.conllu import read_conllu


def test_packed_sentences_read_as_a_list_does(treebank, monkeypatch):
    monkeypatch.setattr(packed, "PACK_SIZE", 16)
    sentences = packed.PackedSentences()
    for sentence in read_conllu(treebank):
        sentences.append(sentence)
    expected = [replace(sentence, block="") for sentence in read_conllu(treebank)]
    assert list(sentences) == expected and len(sentences) == 150
    assert [sentences[140], sentences[0], sentences[-1], sentences[10:40]] == [
        expected[140],
        expected[0],
        expected[-1],
        expected[10:40],
    ]
    assert sentences[17].words[0].form == expected[17].words[0].form
