import json
import os
import tempfile
from pathlib import Path

from tests.hub_stand_in import Hub

# Before any Hugging Face import: the only Hub that a test can reach is ours, and the user's caches and token stay out.
HUB, HOME = Hub(), tempfile.TemporaryDirectory(prefix="dacbert-tests-")
for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))]:
    del os.environ[name]
os.environ.update(HF_ENDPOINT=HUB.url, HF_HOME=HOME.name, HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(HF_UPDATE_DOWNLOAD_COUNTS="0", no_proxy="127.0.0.1")
os.environ["OMP_NUM_THREADS"] = "1"  # the models are tiny, and the files run side by side

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from transformers import BertConfig, BertModel, BertTokenizer

from base_dacbert.files.storage import remove
from dacbert.demo.text import python_reference
from preprocessing.arguments import DataArguments
from preprocessing.rows.prepare import prepare
from preprocessing.treebanks.conllu import write_conllu
from preprocessing.treebanks.reader import read_raw_text
from tests.manual import write_inputs
from tests.support import SHORT_RUN, pretrain
from tests.treebank import train_parser

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    """Drawing them takes longer than a test's training. The session's runs below, and commands, draw real ones."""
    monkeypatch.setattr("training_dacbert.pretraining.folder.plot_curves", lambda _, path: path.write_bytes(b"-"))
    monkeypatch.setattr("training_dacbert.finetuning.diagnosis._plot_curves", lambda _, path: path.write_bytes(b"-"))


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder of the whole session, which xdist's workers have in common."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "shared"


@pytest.fixture(scope="session")
def built_once(shared):
    """`built_once(name, build)` gives a path that `build(path)` has filled, in the first worker to ask.

    No test may change what is there.
    """

    def path_of(name, build):
        path, done = shared / f"of-{name}" / name, shared / f"{name}.done"
        with FileLock(shared / f"{name}.lock"):
            if not done.exists():
                remove(path)
                path.parent.mkdir(exist_ok=True)
                build(path)
                done.touch()
        return path

    return path_of


@pytest.fixture(scope="session")
def corpus(built_once):
    """Real English that every Python has."""
    return built_once("reference.txt", lambda path: path.write_text(python_reference()[:120_000], encoding="utf-8"))


@pytest.fixture(scope="session")
def cache_dir(built_once):
    return built_once("cache", Path.mkdir)


@pytest.fixture(scope="session")
def data(corpus, cache_dir, shared):
    settings = {"vocab_size": 600, "max_seq_length": 32, "validation_split_percentage": 5}
    with FileLock(shared / "data.lock"):  # the second worker finds it in the cache
        return prepare(DataArguments(train_file=[str(corpus)], cache_dir=str(cache_dir), **settings))


@pytest.fixture(scope="session")
def tree_data(corpus, treebank, data, cache_dir, shared):
    """Plain text, and a treebank that gives a small share of the rows their trees."""
    settings = {"tokenizer_name": str(data.folder), "max_seq_length": 32, "validation_split_percentage": 5}
    args = DataArguments(train_file=[str(corpus), str(treebank)], cache_dir=str(cache_dir), **settings)
    with FileLock(shared / "tree_data.lock"):
        return prepare(args, "nothing", with_trees=True)


@pytest.fixture
def tokenizer(data):
    return type(data.tokenizer).from_pretrained(data.folder)


@pytest.fixture(scope="session")
def run_once(data, built_once):
    return lambda name, *flags: built_once(
        name, lambda folder: pretrain(folder, f"--prepared_dir={data.folder}", *SHORT_RUN, *flags)
    )


@pytest.fixture(scope="session")
def finished_run(run_once):
    """Both stages, with every checkpoint kept."""
    return run_once("out")


@pytest.fixture(scope="session")
def crammed_run(run_once):
    return run_once("crammed", "--architecture=crammed", "--save_strategy=no")


@pytest.fixture(scope="session")
def learned_run(run_once):
    chunker = ["--chunker=learned", "--chunker_max_steps=250", "--chunker_batch_size=16", "--save_strategy=no"]
    return run_once("learned", *chunker, "--per_device_train_batch_size=16")


@pytest.fixture
def hub():
    HUB.reset()
    return HUB


@pytest.fixture(scope="session")
def treebank(corpus, built_once):
    """Real sentences with the parser's trees."""

    def parse(path):
        sentences = read_raw_text(corpus, "en_core_web_sm", sentence_per_line=False)
        write_conllu(path, [sentence for sentence in sentences if 2 < len(sentence.words) < 30][:150])

    return built_once("python.conllu", parse)


@pytest.fixture(scope="session")
def bert(data, tmp_path_factory):
    """Another architecture, with a limit on length, and norms that vary as a trained model's do."""
    folder = tmp_path_factory.mktemp("models") / "bert"
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    shape |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    model = BertModel(BertConfig(vocab_size=600, max_position_embeddings=100, initializer_range=0.3, **shape))
    for name, weight in model.named_parameters():
        if "LayerNorm" in name:
            torch.nn.init.normal_(weight, 1, 0.5)
    model.save_pretrained(folder)
    BertTokenizer(vocab=data.tokenizer.get_vocab()).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def minimal_pairs(tmp_path_factory):
    """Any model ties on the first paradigm, and prefers the shorter sentence of the second but for its last pair."""
    folder, short, long = tmp_path_factory.mktemp("blimp"), "It is.", "It is is is is in the the list list."
    paradigms = {
        "case": ("s-selection", [("A name.", "a name.")]),
        "length": ("agreement", [(short, long)] * 2 + [(long, short)]),
    }
    for name, (term, pairs) in paradigms.items():
        rows = [
            {"sentence_good": good, "sentence_bad": bad, "linguistics_term": term, "UID": name} for good, bad in pairs
        ]
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


@pytest.fixture
def manual_inputs(corpus, treebank, minimal_pairs, tmp_path, monkeypatch):
    """The files that the manual's commands name, in the working directory."""
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path, corpus, treebank, minimal_pairs)
    return tmp_path


@pytest.fixture(scope="session")
def parser(built_once):
    """The output folder of a parser that knows the language of tests/treebank.py. Its encoder lies beside it."""
    return built_once("parsing", train_parser) / "parser"
