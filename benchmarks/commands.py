"""Whole commands beside the bare work inside them."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from analysis.states import Frozen, Request, run_pass
from modeling_dacbert.parsing_dacbert import DEFAULT_PARSER, PASSAGES_PER_BATCH, load_parser
from preprocessing.arguments import DataArguments
from preprocessing.corpus.shards import read_corpus
from preprocessing.corpus.sources import PARAGRAPH_BREAK, find_sources
from preprocessing.rows.prepare import prepare
from preprocessing.treebanks.conllu import Sentence, read_conllu

from .timing import Result, race

NORM_SENTENCES = 200


def preparation(corpus: list[str], rounds: int) -> Iterator[Result]:
    """From the files to saved rows, in a new cache each time."""
    with tempfile.TemporaryDirectory() as cache:
        text = read_corpus(find_sources(corpus, []), Path(cache), 0.01)
        paragraphs = [
            p for shard in text.shards for document in shard.documents() for p in document.split(PARAGRAPH_BREAK)
        ]
    nlp = load_parser(DEFAULT_PARSER).nlp

    def bare() -> None:
        with nlp.memory_zone():
            for _ in nlp.pipe(paragraphs, batch_size=PASSAGES_PER_BATCH):
                pass

    def ours(workers: int) -> None:
        with tempfile.TemporaryDirectory() as cache:
            prepare(
                DataArguments(train_file=corpus, cache_dir=cache, vocab_size=8192, preprocessing_num_workers=workers)
            )

    core_seconds: dict[str, list[float]] = {"bare": [], "one": []}  # the tokenizer has threads of its own

    def counted(name: str, work: Callable[[], None]) -> None:
        started = time.process_time()
        work()
        core_seconds[name].append(time.process_time() - started)

    rivals = {
        "bare": partial(counted, "bare", bare),
        "one": partial(counted, "one", partial(ours, 1)),
        "two": partial(ours, 2),
    }
    seconds = {name: times[:, 0] for name, times in race({n: [one] for n, one in rivals.items()}, rounds, 0).items()}
    note = f"bare {text.words / np.median(seconds['bare']):,.0f} words/s"
    per_core = np.divide(core_seconds["bare"], core_seconds["one"])
    yield Result("`prepare`, speed per core over bare `nlp.pipe`'s", per_core, "at least 0.9", note)
    yield Result("`prepare`, two workers' speed over one's", seconds["one"] / seconds["two"], "at least 1.8")


def norms(model_name: str, treebank: Path, rounds: int) -> Iterator[Result]:
    sentences = [sentence for sentence in read_conllu(treebank) if isinstance(sentence, Sentence)][:NORM_SENTENCES]
    encoder = Frozen.load(model_name, False, False, torch.device("cpu"))
    model, tokenizer = AutoModel.from_pretrained(model_name), AutoTokenizer.from_pretrained(model_name)

    @torch.inference_mode()
    def one_at_a_time() -> None:
        for sentence in sentences:
            inputs = tokenizer(sentence.tokens()[0], is_split_into_words=True, return_tensors="pt")
            torch.cat(model(**inputs, output_hidden_states=True).hidden_states).norm(dim=-1).mean(dim=1)

    seconds = race(
        {"loop": [one_at_a_time], "ours": [lambda: run_pass(encoder, sentences, Request(), False)]}, rounds, 0
    )
    yield Result(
        "norms, speed over a loop of single sentences", (seconds["loop"] / seconds["ours"])[:, 0], "at least 2"
    )
