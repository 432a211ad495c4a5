"""Each of our own parsers gives a result or one line, whatever it is fed."""

import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from base_dacbert.errors import InputError
from preprocessing.arguments import ReadingFlags
from preprocessing.corpus.sources import find_sources
from preprocessing.rows.estimate import _sample
from preprocessing.treebanks.reader import TreebankReader
from tasks_dacbert.kinds import read_task
from tasks_dacbert.task import TaskArguments
from tests.support import conllu, saved

from .test_word_tasks import CONLLU, PLAIN, RECORDS, ROLES

ROWS = [{"text": "A bus.", "label": 0}, {"text": 'A "car".', "label": 1}]
TABLES = [
    'text,label\nA bus.,0\n"A ""car"",\nred",1\nA van.,1\n',
    "text\tlabel\nA bus.\t0.5\nA car.\t1\n",
    "\n".join(map(json.dumps, ROWS)),
    json.dumps(ROWS, indent=1),
    json.dumps({"data": ROWS}),
]
PROSE = ['<doc id="1">\nMr. J. Li left. "Why?" (So.)\n</doc>\n', "It was so late in the day that we left. And\n" * 5]
TREES = [conllu([2, 0, 2], ["A", "bus", "."]) * 2, "# global.columns = ID FORM HEAD\n1-2\tab\t_\n1\ta\t0\n2\tb\t1\n"]
MARKS = [*'\n\r\t ,;|"#-.:_&*[]{}01\\\0', "\n\n", "<<", "null", "\\ud800", "\\UFFFFFFFF", "9" * 5000, "\ufeff", "\x85"]


def corpus(path, skip):
    sources = find_sources([str(path.parent)], [], ReadingFlags(skip_broken=skip))
    return [list(source.documents()) for source in sources], _sample(sources[0], 30)


def task(path, skip, **flags):
    return read_task(TaskArguments(train_file=str(path), validation_file=str(path), skip_broken=skip, **flags))


def treebank(path, skip):
    return TreebankReader(path.parent, "blank:xx", skip_broken=skip).read(path, needs_trees=False)


@st.composite
def damaged(draw, samples):
    """Arbitrary text seldom gets past a parser's first check, so it is also spliced into sound files."""
    text = draw(st.sampled_from([*samples, ""]))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(st.sampled_from(MARKS) | st.text()) + text[start + draw(st.integers(0, 12)) :]
    return text


@pytest.mark.parametrize(
    "read, suffixes, samples",
    [
        (corpus, [".txt"], PROSE + TABLES + TREES),
        (corpus, [".csv", ".tsv", ".json"], TABLES),
        (task, [".csv", ".tsv", ".txt"], TABLES),
        (partial(task, column_names=["text", "label"]), [".csv", ".tsv"], TABLES[:2]),
        (partial(task, task_kind="tags"), [".conll"], [PLAIN, CONLLU, json.dumps(RECORDS)]),
        (partial(task, task_kind="roles"), [".conllu"], [ROLES]),
        (treebank, [".conllu", ".txt"], TREES + PROSE),
    ],
)
@given(data=st.data(), skip=st.booleans())
def test_a_result_or_one_line(tmp_path_factory, read, suffixes, samples, data, skip):
    content = data.draw(damaged(samples)).encode()
    path = saved(tmp_path_factory.mktemp("any"), "a" + data.draw(st.sampled_from(suffixes)), content)
    try:
        read(path, skip)
    except InputError as error:
        assert "\n" not in str(error) and len(str(error)) < 2000
    assert path.read_bytes() == content
