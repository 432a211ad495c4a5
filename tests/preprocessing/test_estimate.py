import bz2
import gzip
import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import datasets
import pandas as pd
import pytest
from huggingface_hub import HfApi, constants

from base_dacbert.errors import InputError
from base_dacbert.files.disk import size_of
from dacbert.cli import main
from preprocessing import text as texts_module
from preprocessing.arguments import DataArguments
from preprocessing.corpus import shards
from preprocessing.corpus.sources import find_sources
from preprocessing.rows import estimate as estimating
from preprocessing.rows import prepare as preparing
from preprocessing.rows.estimate import estimate, estimate_of_prepared
from preprocessing.rows.parsing import ParseCache
from preprocessing.rows.prepared import PreparedData, read_record
from preprocessing.words import count_words
from tests.hub_stand_in import WRITE_TOKEN
from tests.support import error_of, saved, small_model


@pytest.fixture(scope="module")
def paragraphs(corpus):
    return [" ".join(text.split()) for text in corpus.read_text(encoding="utf-8").split("\n\n") if len(text) > 200]


@pytest.fixture
def args(paragraphs, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CHARS", 4000)
    (tmp_path / "a.txt").write_text("\n\n".join(text[:300] for text in paragraphs[:40]), encoding="utf-8")
    settings = {"vocab_size": 300, "max_seq_length": 16, "chunker_sample_words": 500, "preprocessing_num_workers": 1}
    return DataArguments(train_file=[str(tmp_path / "a.txt")], cache_dir=str(tmp_path / "cache"), **settings)


def flags_of(args):
    return [f"--train_file={args.train_file[0]}", f"--cache_dir={args.cache_dir}", "--preprocessing_num_workers=1"]


def is_close(estimated, real):
    return real / 1.3 < estimated < real * 1.3


def table(texts):
    return pd.DataFrame({"notes": "other words " * 30, "text": texts})


WRITERS = {
    "a.txt": lambda path, texts: path.write_text("\n\n".join(texts), encoding="utf-16"),
    "a.txt.gz": lambda path, texts: path.write_bytes(gzip.compress("\n\n".join(texts).encode())),
    "a.txt.bz2": lambda path, texts: path.write_bytes(bz2.compress("\r\n".join(texts).encode())),
    "a.jsonl": lambda path, texts: table(texts).to_json(path, orient="records", lines=True),
    "b.jsonl": lambda path, texts: table(texts)[["text"]].to_json(path, orient="records", lines=True),
    "a.json": lambda path, texts: table(texts).to_json(path, orient="records"),
    "b.json": lambda path, texts: table(texts).to_json(path, orient="table"),
    "a.csv": lambda path, texts: table(texts).to_csv(path),
    "a.tsv": lambda path, texts: table(texts).to_csv(path, sep="\t"),
    "a.parquet": lambda path, texts: table(texts).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_files_words_are_told_from_its_start(paragraphs, tmp_path, monkeypatch, name):
    monkeypatch.setattr(estimating, "SAMPLE_CHARS", 40_000)
    if name in ("a.txt", "a.csv"):
        monkeypatch.setattr(texts_module, "MEASURED_CHARS", 200_000)
    texts = [f"{copy} {text}" for copy in range(4) for text in paragraphs]
    WRITERS[name](tmp_path / name, texts)
    args = DataArguments(train_file=[str(tmp_path / name)], cache_dir=str(tmp_path / "cache"))
    found, words = estimating._Text.of(find_sources(args.train_file, []), args), sum(map(count_words, texts))
    assert is_close(found.corpus.words, words) and sum(map(count_words, found.documents)) < words / 4
    assert estimating._Text.of(find_sources(args.train_file, []), replace(args, max_words=1000)).corpus.words == 1000


def test_records_that_are_longer_than_the_sample_are_not_all_read(tmp_path, monkeypatch):
    monkeypatch.setattr(estimating, "MAX_COUNTED_CHARS", 5000)
    path = saved(tmp_path, "a.jsonl", (json.dumps({"text": "A long book. " * 300}) + "\n") * 50 + "never read")
    assert is_close(estimating._sample(find_sources([str(path)], [])[0], 1000)[1], 50 * 900)


def test_a_few_of_many_files_stand_for_all(paragraphs, treebank, args, tmp_path, monkeypatch):
    monkeypatch.setattr(estimating, "SAMPLE_CHARS", 20_000)
    for number, text in enumerate(paragraphs[:60]):
        saved(tmp_path, f"many/{number}.txt", text)
    sources = find_sources([str(tmp_path / "many"), str(treebank)], [])
    monkeypatch.setattr(estimating, "_sample", sampled := Mock(wraps=estimating._sample))
    found = estimating._Text.of(sources, args).corpus
    parsed = sum(shard.words for shard in found.shards if shard.is_parsed)
    assert 0 < sampled.call_count <= 9
    assert is_close(parsed, sum(map(count_words, sources[-1].documents())))
    assert is_close(found.words - parsed, sum(map(count_words, paragraphs[:60])))


@pytest.mark.parametrize("name", ["a.parquet", "b.jsonl"])
def test_a_data_set_is_sampled_and_its_copy_counted(paragraphs, tmp_path, monkeypatch, name):
    monkeypatch.setattr(estimating, "SAMPLE_CHARS", 20_000)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    (tmp_path / "hub/data").mkdir(parents=True)
    for number in range(3):
        path = tmp_path / f"hub/data/train-{number}{Path(name).suffix}"
        WRITERS[name](path, paragraphs)
    args = DataArguments(dataset_name=[str(tmp_path / "hub")], cache_dir=str(tmp_path / "cache"))
    found = estimate(args, "nothing")
    assert is_close(found.words, 3 * sum(map(count_words, paragraphs)))
    assert found.disk[tmp_path / "datasets"] > 0
    assert list(estimate(replace(args, streaming=True), "nothing").disk) == [tmp_path / "cache"]
    assert not args.cache_path.exists() and not size_of(tmp_path / "datasets")
    find_sources([], args.dataset_name)[0].place.pieces("train")
    assert list(estimate(args, "nothing").disk) == [tmp_path / "cache"]


@pytest.mark.parametrize("to_parse", ["nothing", "sample", "all"])
def test_the_estimate_writes_nothing_and_comes_true(args, tmp_path, to_parse):
    before = estimate(args, to_parse, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]
    assert set(before.disk) == {tmp_path / "cache", tmp_path / "out"}
    assert ("parsing" in before.lines()) == (to_parse != "nothing")
    data = preparing.prepare(args, to_parse, tmp_path / "out")
    assert before.words == data.record.words and is_close(before.rows.train, len(data.train))
    assert not data.record.sample or is_close(before.sample.words, data.record.sample.words)
    after = estimate(args, to_parse, tmp_path / "out")
    assert after == estimate_of_prepared(str(tmp_path / "out"))
    assert (after.rows, after.vocab_size, after.seconds, after.disk) == (data.record.rows, 300, 0, {})


def test_what_a_stopped_command_left_counts_as_done(args, monkeypatch):
    def stopped_at(owner, name, stops):
        original = getattr(owner, name)

        def step(*arguments):
            if stops():
                raise KeyboardInterrupt
            return original(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, step)
            preparing.prepare(args)
        return estimate(args, "all")

    fresh = estimate(args, "all")
    half = stopped_at(ParseCache, "_map", lambda: size_of(args.cache_path / "chunks"))
    packed = stopped_at(preparing.Preparation, "_save", lambda: True)
    assert fresh.words_to_parse > half.words_to_parse > packed.words_to_parse == 0
    assert fresh.disk[args.cache_path] > half.disk[args.cache_path] > 1.5 * packed.disk[args.cache_path]


@pytest.mark.parametrize("fetched_by", ["prepare", "datasets", "hf download"])
@pytest.mark.parametrize("streaming", [False, True])
def test_a_corpus_that_is_cached_needs_no_hub(args, paragraphs, hub, tmp_path, monkeypatch, fetched_by, streaming):
    name, api = f"tester/{tmp_path.name}".strip("_"), HfApi(token=WRITE_TOKEN)
    saved(tmp_path, "repo/README.md", "A corpus.")
    WRITERS["a.parquet"](tmp_path / "repo/train.parquet", paragraphs[:20])
    api.create_repo(name, repo_type="dataset")
    api.upload_folder(repo_id=name, repo_type="dataset", folder_path=tmp_path / "repo")
    args, online = replace(args, train_file=[], dataset_name=[name]), None
    if fetched_by == "prepare":
        assert estimate(args, "nothing").downloads
        online = preparing.prepare(args, "nothing").record.fingerprint
    elif fetched_by == "datasets":
        datasets.load_dataset(name)
    else:
        api.snapshot_download(name, repo_type="dataset")
    for module in (constants, datasets.config):
        monkeypatch.setattr(module, "HF_HUB_OFFLINE", True)
    hub.reset()
    args = replace(args, streaming=streaming)
    words, plan = sum(map(count_words, paragraphs[:20])), estimate(args, "nothing")
    record = preparing.prepare(args, "nothing").record
    assert plan.words == record.words == words and online in (None, record.fingerprint)
    assert bool(plan.seconds) == (online is None) and not hub.requests


def test_rows_on_the_hub_are_counted_and_not_fetched(data, hub):
    HfApi(token=WRITE_TOKEN).create_repo("tester/planned", repo_type="dataset")
    HfApi(token=WRITE_TOKEN).upload_folder(repo_id="tester/planned", repo_type="dataset", folder_path=data.folder)
    found, cache = estimate_of_prepared("tester/planned"), Path(constants.HF_HUB_CACHE)
    assert (found.rows, found.vocab_size) == (data.record.rows, 600)
    assert is_close(found.disk[cache], size_of(*data.folder.glob("*/*.arrow")))
    assert not list(cache.glob("*planned"))
    PreparedData.find("tester/planned")
    assert not estimate_of_prepared("tester/planned").disk
    with pytest.raises(InputError, match="neither a folder nor"):
        estimate_of_prepared("no/such/folder")


@pytest.mark.parametrize("content, message", [(b" \n", "corpus is empty"), (b"Some words.\n\0\0", "zero byte")])
def test_bad_text_is_refused_before_any_work(args, content, message):
    Path(args.train_file[0]).write_bytes(content)
    with pytest.raises(InputError, match=message):
        estimate(args, "nothing")


def test_the_command_plans_first_and_warns_once(args, tmp_path, capsys):
    (tmp_path / "notes.pdf").touch()
    command = ["prepare", f"--train_file={tmp_path}", *flags_of(args), "--architecture=crammed", "--streaming"]
    for is_dry in (True, False):
        main([*command, f"--dry_run={is_dry}"])
        out = capsys.readouterr().out
        assert "Plan" in out and " free" in out
        assert ("The prepared data is in" in out) == args.cache_path.exists() != is_dry
        assert out.count("notes.pdf") == out.count("--streaming has no effect") == 1


def test_the_command_stops_at_once_without_room(args, tmp_path, capsys, monkeypatch):
    command = ["prepare", *flags_of(args), "--architecture=crammed"]
    assert "a.txt is a file" in error_of(capsys, *command, f"--output_dir={tmp_path / 'a.txt' / 'out'}")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "1.00kB free" in error_of(capsys, *command)
    assert not args.cache_path.exists()


@pytest.mark.parametrize("line", ["chunk_control: windows", "model_name_or_path: {}"])
@pytest.mark.slow
def test_a_recipe_gives_prepare_the_rows_of_pretrain(args, data, tmp_path, line):
    small_model(vocab_size=600).save_pretrained(tmp_path / "model")
    data.tokenizer.save_pretrained(tmp_path / "model")
    shape = "" if "{}" in line else "hidden_size: 16\nnum_hidden_layers: 1\n"
    recipe = f"{shape}max_seq_length: 16\nmax_steps: 2\ntotal_batch_size: 2\n{line.format(tmp_path / 'model')}"
    (tmp_path / "recipe.yaml").write_text(recipe)
    flags = [f"--recipe={tmp_path / 'recipe.yaml'}", *flags_of(args)]
    main(["prepare", *flags, f"--output_dir={tmp_path / 'rows'}"])
    main(["pretrain", *flags, f"--output_dir={tmp_path / 'run'}", "--per_device_train_batch_size=2"])
    trained_on = json.loads((tmp_path / "run/run.json").read_text())["data"]["fingerprint"]
    assert read_record(tmp_path / "rows").fingerprint == trained_on
