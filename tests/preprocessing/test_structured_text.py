"""Files that hold more than prose, and the guesses that are made about them."""

import gzip
import json
import logging
import os
import textwrap

import pytest

from base_dacbert.errors import InputError
from tests.support import conllu, saved

from .test_sources import read

TEXTS = [
    f"The {noun} was late. It had rained all {time}." for noun in ("bus", "judge") for time in ("day", "week", "May")
]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
HEADLINES = [
    f"the {who} opens {what} as the town waits" for who in ("judge", "mayor") for what in ("a shop", "a school")
]
WRAPPED = textwrap.fill(" ".join(TEXTS), 45)


@pytest.fixture(autouse=True)
def all_messages(caplog):
    caplog.set_level(logging.INFO)


@pytest.mark.parametrize("name", ["a.txt", "a.json"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=1).replace("\n", "\r\n").encode("utf-16"),
        json.dumps(TEXTS, indent=2),
        json.dumps({"version": 1, "data": RECORDS}),
        json.dumps({"version": 1, "data": RECORDS}, indent=2),
        "".join(json.dumps(record, indent=2) + "\n" for record in RECORDS),
        json.dumps(RECORDS[:2]) + "\n" + json.dumps([*RECORDS[2:], {"text": float("nan")}]),
    ],
    ids=range(7),
)
def test_json_in_any_layout_gives_its_texts(tmp_path, name, content):
    assert read(saved(tmp_path, name, content)) == TEXTS


@pytest.mark.parametrize("start", ["[Illustration]", "[1] See above.", '["Hello"] she wrote.', "{1} A note.", "[]"])
def test_prose_may_start_with_a_bracket(tmp_path, start):
    assert read(saved(tmp_path, "a.txt", f"{start}\n\n{TEXTS[0]}")) == [start, TEXTS[0]]


def test_an_extractors_articles_lose_their_markup_unless_a_flag_keeps_it(tmp_path, caplog):
    body = 'R&amp;D\n\nOne &lt;a href="b"&gt;link&lt;/a&gt;.\n\nTwo.\n'
    path = saved(tmp_path, "wiki_00", "".join(f'<doc id="{n}" title="a > b">\n{body}\n</doc>\n' for n in range(3)))
    assert read(path) == ["R&D\n\nOne link.\n\nTwo."] * 3
    assert "WikiExtractor" in caplog.text and "not prose" not in caplog.text
    assert read(path, as_plain_text=True)[0].startswith("<doc id")


@pytest.mark.parametrize(
    "layout, kind",
    [
        ('<p class="story">{}</p>', "HTML or XML"),
        ("{{'id': 1, 'text': '{}'}}", "JSON"),
        ("12\t{}", "columns"),
        ("12,news,{}", "columns"),
        ("{:.3} DT B-NP O\nbus NN I-NP O\nleft VBD B-VP O\n", "columns"),
        ("1\n00:00:01,000 --> 00:00:04,000\n{:.12}\n", "markup or numbers"),
    ],
)
def test_text_that_is_mostly_structure_gets_a_warning(tmp_path, caplog, layout, kind):
    lines = list(map(layout.format, TEXTS))
    read(saved(tmp_path, "a.txt", "\n".join(lines)), saved(tmp_path, "b.json", json.dumps(lines)))
    assert caplog.text.count(f"looks like {kind} and not prose") == 2


def test_prose_gets_no_remark(corpus, caplog):
    assert read(corpus) and not caplog.text


@pytest.mark.parametrize("lines", [HEADLINES * 5, [f"{line.title()}. Or Not" for line in HEADLINES] * 5])
def test_headlines_stay_apart_unless_a_flag_joins_them(tmp_path, lines):
    path = saved(tmp_path, "a.txt", "\n".join(lines))
    assert (read(path), read(path, hard_wrapped=True)) == (["\n\n".join(lines)], [" ".join(lines)])


def test_joining_lines_is_announced_for_a_few_files_and_a_flag_stops_it(tmp_path, caplog):
    paths = [saved(tmp_path, f"{number}.txt", WRAPPED) for number in range(9)]
    assert read(paths[0], hard_wrapped=False) == [WRAPPED.replace("\n", "\n\n")] and not caplog.text
    assert read(tmp_path) == [" ".join(TEXTS)] * 9
    assert caplog.text.count("--hard_wrapped false") == 3


def test_what_describes_a_data_set_is_skipped_and_named(tmp_path, caplog):
    notes = {
        "README": "About.",
        "LICENSE.txt": "Terms.",
        "dataset_info.json": json.dumps({"description": "Long. " * 200, "features": {"text": {}}}, indent=2),
        "labels.json": '["good", "bad"]',
        "about.json": '{"name": "stories"}',
        "titles.tsv": "id\ttitle\n1\tBus",
    }
    for name, content in (notes | {"stories.json": json.dumps(RECORDS)}).items():
        saved(tmp_path, name, content)
    assert read(tmp_path) == TEXTS
    assert all(name in caplog.text for name in notes)
    assert read(tmp_path / "README") == ["About."]


def test_a_corpus_whose_column_has_another_name_is_not_taken_for_metadata(tmp_path):
    saved(tmp_path, "notes.txt", "A note.")
    saved(tmp_path, "stories.csv", "\n".join(["content", *TEXTS]))
    with pytest.raises(InputError, match="no column 'text'"):
        read(tmp_path)


def test_a_file_is_read_once_whatever_links_lead_to_it(tmp_path, caplog):
    story, folder = saved(tmp_path, "in/a/story.txt", "Once."), tmp_path / "in"
    saved(tmp_path, "outside.txt", "Not ours.")
    links = {"loop": ".", "loop2": ".", "up": "..", "b": "a", "soft.txt": story, "self.txt": "self.txt"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    (folder / "hard.txt").hardlink_to(story)
    os.mkfifo(folder / "pipe.txt")
    assert read(folder, story) == ["Once."]
    assert "Skipping 2 links" in caplog.text


@pytest.mark.parametrize(
    "content, message",
    [
        ("id,type,content\n1,text,A bus.\n2,image,A car.", r"no column 'text', only \['id', 'type', 'content'\]"),
        ("id,type,content\n\n1,text,A bus.\n", r"only \['id', 'type', 'content'\]"),
        ("type,content\ntext,bus\n", r"only \['type', 'content'\].*--header_line 2"),
        ("1,text,A bus.\n2,text,A car.", "line 1 may be a row and not the header"),
        ("Export\nid,content\n1,A bus.\n2,A car.", r"only \['id', 'content'\].*--column_names"),
    ],
)
def test_a_value_is_not_taken_for_the_header(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, "a.csv", content))


def test_a_header_below_a_title_is_announced_or_given(tmp_path, caplog):
    assert read(saved(tmp_path, "a.csv", "Stories, by Ann\n\nid,text\n1,A bus.")) == ["A bus."]
    assert "line 3 is taken for the header" in caplog.text
    assert read(saved(tmp_path, "b.csv", "Stories, by Ann\nid,text\n1,A bus."), header_line=2) == ["A bus."]


@pytest.mark.parametrize("name, content", [("a.jsonl", '{"text": "A."}\n{"te\n"B."'), ("a.csv", 'text\n"C\nA.\nB.')])
def test_a_broken_row_of_a_corpus_can_be_skipped(tmp_path, caplog, name, content):
    with pytest.raises(InputError, match=r"line 2: .*--skip_broken"):
        read(saved(tmp_path, name, content))
    assert read(tmp_path / name, skip_broken=True) == ["A.", "B."]
    assert f"Leaving out the row at {tmp_path / name}, line 2" in caplog.text


def test_a_broken_tree_of_a_corpus_can_be_skipped(tmp_path, caplog):
    path = saved(tmp_path, "a.conllu", conllu([0], ["Yes"]) + conllu([2, 1]) + conllu([0], ["No"]))
    with pytest.raises(InputError, match=r"no root.*--skip_broken"):
        read(path)
    assert read(path, skip_broken=True) == ["Yes No"] and "left out 1 broken sentence, and kept 2" in caplog.text


@pytest.mark.parametrize(
    "name, content, flags",
    [
        ("a.csv", "".join(f'1,"{text}\n",x\n' for text in TEXTS), {"column_names": ["id", "text", "label"]}),
        ("a.csv", "".join(f"1,{text},\n" for text in TEXTS), {"column_names": ["id", "text", "label"]}),
        ("a.jsonl", "\n".join(['{"text": "cut",', *map(json.dumps, RECORDS)]), {"skip_broken": True}),
        ("a.jsonl", "\n".join([*map(json.dumps, RECORDS), '{"text": 1984}']), {"skip_broken": True}),
        ("a.json", f'{{"version": 1\n, "data": {json.dumps(RECORDS)}}}', {}),
        ("a.txt", "\n</doc>\n<doc id='1'>\n".join(TEXTS), {}),
    ],
)
def test_awkward_files_give_their_texts(tmp_path, name, content, flags):
    assert read(saved(tmp_path, name, content), **flags) == TEXTS


def test_a_first_row_is_neither_header_nor_data_in_silence(tmp_path, caplog):
    rows = [f"{number},{'image' if number else 'text'},{text}" for number, text in enumerate(TEXTS)]
    with pytest.raises(InputError, match="line 1 may be a row and not the header"):
        read(saved(tmp_path, "a.csv", "\n".join(rows)))
    read(saved(tmp_path, "b.csv", f"id,text\n1,{TEXTS[0]}"), column_names=["number", "text"])
    assert "If it is a header, add --header_line 1" in caplog.text


def test_lines_of_tags_get_a_warning_and_chinese_gets_none(tmp_path, caplog):
    read(saved(tmp_path, "a.txt", "今天天气很好。\n这是一个句子。\n" * 9))
    assert not caplog.text
    read(saved(tmp_path, "b.txt", "".join(f"<P>\n{text * 9}\n</P>\n" for text in TEXTS)))
    assert "looks like HTML or XML" in caplog.text


def test_a_name_alone_does_not_make_text_metadata(tmp_path):
    files = {"2020/a.txt": TEXTS[0], "2020/results.json": "{}", "config.json": "// none\n{}", "metadata.csv": ""}
    for name, content in files.items():
        saved(tmp_path, name, content)
    (tmp_path / "2020/a.txt.gz").write_bytes(gzip.compress(TEXTS[0].encode()))
    assert read(tmp_path) == TEXTS[:1]
    saved(tmp_path, "state_of_the_union.csv", "speech\n" + "\n".join(TEXTS))
    with pytest.raises(InputError, match="has no column 'text'"):
        read(tmp_path)
