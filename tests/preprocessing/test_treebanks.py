import functools
import gzip
import http.server
import io
import tarfile
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dacbert
from analysis.trees import CONVENTIONS, Options, depths
from base_dacbert.errors import InputError
from preprocessing.treebanks.conllu import read_conllu, write_conllu
from preprocessing.treebanks.reader import PackedSentences, TreebankReader
from tests import support
from tests.support import conllu, real_data

GIRL = conllu([2, 3, 0, 3], ["The", "girl", "runs", "home"], "girl")
CLEAN = GIRL + conllu([2, 0, 2, 5, 2, 2], ["Léa", "left", ",", "it  all", "ended", "."], "left")
TABLE_1 = """ar 3.01 4.47 zh 3.29 4.20 cs 3.01 4.29 en 3.16 4.23 fi 2.83 3.99 fr 3.09 4.43 de 3.71 4.21 hi 3.51 4.33
is 2.86 4.22 id 2.84 4.27 it 3.09 4.41 ko 2.54 4.40 pl 2.87 4.26 pt 3.07 4.41 ru 2.91 4.31 es 3.07 4.42 sv 3.03 4.15
th 2.38 4.61 tr 2.70 4.19"""  # the paper's, without Japanese, whose release is not to be had


@pytest.fixture
def read(tmp_path):
    def read(*places, needs_trees=True, pipeline="en_core_web_sm", **options):
        return TreebankReader(tmp_path / "cache", pipeline, **options).read(places, needs_trees)

    return read


def saved(folder, content, name="a.conllu"):
    return support.saved(folder, name, content)


def test_table_1():
    means = dacbert.study_trees(real_data("pud")).sentences.groupby("treebank")[["mdd", "mhd"]].mean()
    cells = TABLE_1.split()
    assert len(cells) == 3 * 19
    for language, mdd, mhd in zip(cells[::3], cells[1::3], cells[2::3], strict=True):
        assert list(means.loc[f"{language}_pud"]) == pytest.approx([float(mdd), float(mhd)], abs=0.025), language


def test_the_conventions_on_worked_examples(tmp_path):
    girl, left = read_conllu(saved(tmp_path, CLEAN))
    assert CONVENTIONS["paper"].measure(girl) == (1, 3)
    assert CONVENTIONS["liu"].measure(girl) == (1, 4 / 3)
    assert CONVENTIONS["paper"].measure(left) == (2, 3)
    assert CONVENTIONS["liu"].measure(left) == (4 / 3, 4 / 3)  # the comma no longer lies between two words


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip("\n"),
        "\n\n" + CLEAN.replace("\n\n", "\n \n\n\n"),
        CLEAN.replace("\n\n", "\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("# sent_id = left", "\ufeff# sent_id = left"),
        CLEAN.replace("2\tleft", "02\tleft"),
        CLEAN.replace("2\tleft", "1.1\tgone\t_\t_\t_\t_\t-\t_\t2:dep\t_\n2\tleft"),
        CLEAN.replace("2\tleft", "1.1\tgone\t_\t_\t_\t_\t_\t_\t2:dep\t_\n2\tleft"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    expected = [(s.sent_id, s.words) for s in read_conllu(saved(tmp_path, CLEAN))]
    assert [(s.sent_id, s.words) for s in read_conllu(saved(tmp_path, content))] == expected


@pytest.mark.parametrize(
    "block, message",
    [
        (conllu([0, 3, 2]), "line 8: word 2 is in a cycle"),
        (conllu([2, 1]), "line 7: the tree has no root"),
        (conllu([0, 0]), "line 8: a second root"),
        (conllu([0, 9]), "line 8: HEAD 9 is out of range"),
        (conllu([0, -1]), "line 8: HEAD -1 is out of range"),
        (conllu([0, 1]).replace("2\tw1", "b\tw1"), "line 8: ID 'b'"),
        (conllu([0, 1]).replace("2\tw1", "2-3" + "\t_" * 9 + "\n2\tw1"), "line 8: the range ends at word 3"),
        (conllu([0, "x"]), "line 8: HEAD 'x'"),
        (conllu([0, 1]).replace("\t_\t_\n2", "\n2"), "line 7: the row has 8 column"),
        ("# sent_id = 2\n# text = Lost.\n\n", "line 7: the sentence has comments but no rows"),
        (conllu(["_", "_"]), "line 7: the sentence has no tree"),
    ],
)
def test_a_broken_tree_is_named_or_skipped(tmp_path, read, block, message):
    path = saved(tmp_path, GIRL + block + GIRL)
    with pytest.raises(InputError, match=f"a.conllu, {message}.*--skip_broken"):
        read(path)
    (treebank,) = read(path, skip_broken=True)
    assert (len(treebank.sentences), [broken.sent_id for broken in treebank.broken]) == (2, ["2"])


def test_conllu_plus_is_read_by_its_columns_and_written_back_with_them(tmp_path, read):
    rows = "1\t2\tShe\tPRON\t*\n2\t0\tgave  up\tVERB\t1:VPC\n\n"
    (plus,) = read(saved(tmp_path, "# global.columns = ID HEAD FORM UPOS PARSEME:MWE\n" + rows * 2, "a.txt"))
    assert [(w.form, w.head, w.upos) for w in plus.sentences[1].words] == [("She", 2, "PRON"), ("gave  up", 0, "VERB")]
    mixed = [plus.sentences[1], *read_conllu(saved(tmp_path, GIRL)), plus.sentences[0]]
    write_conllu(tmp_path / "mixed.conllu", mixed)
    assert [s.words for s in read_conllu(tmp_path / "mixed.conllu")] == [s.words for s in mixed]
    with pytest.raises(InputError, match="line 1: the file has no words"):
        read(saved(tmp_path, "# global.columns = ID HEAD\n1\t0\n"))


@pytest.mark.parametrize("name, content", [("a.conllu", conllu([0], ["Судья"])), ("a.txt", "Судья")])
def test_a_given_encoding(tmp_path, name, content):
    reader = Options(encoding="cp1251", parser="blank:xx").reader()
    (treebank,) = reader.read(saved(tmp_path, content.encode("cp1251"), name), needs_trees=False)
    assert treebank.sentences[0].text == "Судья"


@st.composite
def trees(draw):
    order = draw(st.permutations(range(1, draw(st.integers(1, 12)) + 1)))
    head_of = {word: draw(st.sampled_from(order[:place] or [0])) for place, word in enumerate(order)}
    form = st.text(st.characters(exclude_characters="\t\r\n\0", exclude_categories=["Cs"]), min_size=1, max_size=5)
    return [head_of[word] for word in sorted(order)], [draw(form) for _ in order]


@given(st.lists(trees(), min_size=1, max_size=3), st.sampled_from(["\n", "\r\n"]))
def test_any_treebank_is_read_and_written_back(tmp_path_factory, sentences, ending):
    folder = tmp_path_factory.mktemp("round-trip")
    path = saved(folder, "".join("# a free comment\n" + conllu(*tree) for tree in sentences).replace("\n", ending))
    found = list(read_conllu(path))
    assert [([w.head for w in s.words], [w.form for w in s.words]) for s in found] == sentences
    write_conllu(folder / "copy.conllu", found)
    assert (folder / "copy.conllu").read_bytes() == path.read_bytes()
    for heads, _ in sentences:
        depth = depths(heads)
        assert depth == [depth[head - 1] + 1 if head else 0 for head in heads]


def test_a_folder_joins_a_releases_splits_and_keeps_namesakes_apart(tmp_path, read):
    names = ["UD/en_x-ud-train.conllu", "UD/en_x-ud-test.conllu.gz", "UD/not-to-release/draft.conllu", "UD/LICENSE.txt"]
    for name in [*names, "gold/a.conllu", "gold/a.conllu.gz", "silver/a.conllu", "UD/en_x-ud-test-parsed.conllu"]:
        saved(tmp_path / "in", CLEAN, name)
    saved(tmp_path / "in", CLEAN, "out/expert-1.conllu")
    saved(tmp_path / "in", '{"format_version": 1, "files": {"expert-1.conllu": ""}}', "out/rank.json")
    found = read(tmp_path / "in", tmp_path / "in/gold/a.conllu")
    assert {t.name: len(t.sentences) for t in found} == {
        "en_x": 4,
        "en_x-ud-test-parsed": 2,
        "gold-a": 2,
        "silver-a": 2,
    }


def test_plain_text_is_parsed_or_only_split(tmp_path, read):
    path = saved(tmp_path, "The girl  runs home. She isn't late.\n\nHello\n", "text.txt")
    (parsed,) = read(path)
    assert [s.text for s in parsed.sentences] == ["The girl runs home.", "She isn't late.", "Hello"]
    assert [word.head for word in parsed.sentences[0].words] == [2, 3, 0, 3, 3]
    for pipeline in ("en_core_web_sm", "blank:xx"):
        (lines,) = read(path, needs_trees=False, pipeline=pipeline, sentence_per_line=True)
        assert [s.text for s in lines.sentences] == ["The girl runs home. She isn't late.", "Hello"]
    with pytest.raises(InputError, match="blank:xx has no parser"):
        read(path, pipeline="blank:xx")


def test_an_opening_mark_stays_with_its_sentence(tmp_path, read):
    sentences = ["He left.", '"It is late."', "(It was.)", "Hola.", "¿Qué tal?"]
    (text,) = read(saved(tmp_path, " ".join(sentences), "a b.txt"), needs_trees=False, pipeline="blank:xx")
    assert [(s.sent_id, s.text) for s in text.sentences] == [(f"a_b-{n}", s) for n, s in enumerate(sentences, 1)]


def test_a_treebank_by_name_is_downloaded_once(tmp_path, read, monkeypatch):
    archive = saved(tmp_path, b"", "site/UD_English-Toy/archive/r2.10.tar.gz")
    with tarfile.open(archive, "w:gz") as tar:
        for name in ("UD_English-Toy-r2.10/en_toy-ud-test.conllu", "UD_English-Toy-r2.10/not-to-release/x.conllu"):
            member = tarfile.TarInfo(name)
            member.size = len(CLEAN.encode())
            tar.addfile(member, io.BytesIO(CLEAN.encode()))
    saved(tmp_path, archive.read_bytes()[:90], "site/UD_English-Toy/archive/r2.9.tar.gz")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DACBERT_UD_URL", f"http://127.0.0.1:{server.server_port}")
        assert [(t.name, len(t.sentences)) for t in read("UD_English-Toy@2.10")] == [("en_toy", 2)]
        for _ in range(2):  # a broken download leaves nothing in the cache
            with pytest.raises(InputError, match="cannot download"):
                read("UD_English-Toy@2.9")
        with pytest.raises(InputError, match="HTTP 404"):
            read("UD_English-Toy")
        archive.unlink()
        assert len(read("UD_English-Toy@2.10")[0].sentences) == 2
        server.shutdown()


@pytest.mark.parametrize("parts", [("-wt0", "-wt1"), ("-a-1", "-b-2"), ("-part1", "-part2"), ("_01", "_02")])
def test_a_splits_parts_are_joined_once_and_a_flag_settles_it(tmp_path, read, caplog, parts):
    caplog.set_level("INFO")
    for split in ("dev", *(f"train{part}" for part in parts)):
        path = support.saved(tmp_path, f"in/xx_a-ud-{split}.conllu", CLEAN)
    (tmp_path / "in/loop").symlink_to(".")
    (tmp_path / "in/latest.conllu").symlink_to(path)
    assert {t.name: len(t.sentences) for t in read(tmp_path / "in")} == {"xx_a": 6} and "--join_files" in caplog.text
    assert len(read(tmp_path / "in", join_files=False)) == 3
    support.saved(tmp_path, "in/xx_a-ud-train.conllu", CLEAN)
    with pytest.raises(InputError, match="may be a part of xx_a-ud-train, or more text"):
        read(tmp_path / "in")
    assert {t.name: len(t.sentences) for t in read(tmp_path / "in", join_files=True)} == {"in": 8}


def test_an_abbreviation_ends_no_sentence_unless_a_new_one_starts(tmp_path, read):
    sentences = [
        "Mr. Brown met Dr. Green at St. Mary's on Jan. 5.",
        "J. R. R. Tolkien and Prof. A. Smith joined the U.S. Army.",
        "They sold fruit, e.g. Cox apples, pears, etc. in the U.S.",
        "It was Plan B.",
        "The rest is in Fig. 3 of Li et al. (2020).",
        "So do I.",
        "She has a Ph.D. in law, and it weighs 5 lbs. or more.",
        '"Why?" she asked.',
        "Er kam am 3. Mai.",
        "Ann said no.",
        "lower case goes on.",
    ]
    (text,) = read(support.saved(tmp_path, "a.txt", " ".join(sentences)), needs_trees=False, pipeline="blank:xx")
    assert [s.text for s in text.sentences] == sentences


def test_a_long_run_of_punctuation_is_one_word_and_a_sentence_has_a_limit(tmp_path, read):
    (text,) = read(support.saved(tmp_path, "a.txt", "Look " + "!?(" * 100_000), needs_trees=False, pipeline="blank:xx")
    assert [len(s.words) for s in text.sentences] == [2]
    with pytest.raises(InputError, match="more than 10,000 words, which starts 'a a"):
        read(support.saved(tmp_path, "b.txt", "a " * 10_001), needs_trees=False, pipeline="blank:xx")
    with pytest.raises(InputError, match="more than 100,000 lines"):
        read(support.saved(tmp_path, "c.conllu", "# a\n" * 100_002))


@pytest.mark.parametrize("columns", ["FORM HEAD ID", "HEAD FORM"])
def test_conllu_plus_may_have_its_ids_anywhere_or_nowhere(tmp_path, read, columns):
    words = [{"ID": "1", "FORM": "3", "HEAD": "2"}, {"ID": "2", "FORM": "cheers", "HEAD": "0"}]
    rows = "".join("\t".join(word[name] for name in columns.split()) + "\n" for word in words)
    joined = f"# global.columns = {columns}\n\n{rows}\n{rows}\n# global.columns = ID FORM HEAD\n1\tEnd\t0\n"
    (plus,) = read(saved(tmp_path, joined, "a.conllup"))
    found = [[(word.form, word.head) for word in sentence.words] for sentence in plus.sentences]
    assert found == [[("3", 2), ("cheers", 0)]] * 2 + [[("End", 0)]]


@pytest.mark.parametrize(
    "sentences",
    [["雨が降る。", "「傘はある\uff1f」", "ない。"], ["他说完了。", "\u201c真的吗\uff1f\u201d", "OK\uff01"]],
)
def test_scripts_without_spaces_give_sentences_and_words(tmp_path, read, caplog, sentences):
    (text,) = read(saved(tmp_path, "".join(sentences), "a.txt"), needs_trees=False, pipeline="blank:xx")
    assert [s.text for s in text.sentences] == sentences and not caplog.text
    assert [word.form for word in text.sentences[0].words] == list(sentences[0])
    read(tmp_path / "a.txt")
    assert "finds few word breaks" in caplog.text


def test_a_users_own_record_is_no_earlier_output(tmp_path, read):
    saved(tmp_path, CLEAN)
    saved(tmp_path, '["a.conllu"]', "rank.json")
    assert len(read(tmp_path)[0].sentences) == 2


def test_packed_sentences_read_as_a_list_does(tmp_path):
    expected, sentences = list(read_conllu(saved(tmp_path, CLEAN * 3))), PackedSentences()
    for sentence in expected:
        sentences.append(sentence)
    expected = [replace(sentence, block="", lines=()) for sentence in expected]
    assert list(sentences) == expected and [sentences[-1], sentences[1:4]] == [expected[-1], expected[1:4]]
    assert sentences[1].words[0].form == "Léa"
