import json
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from base_dacbert.errors import InputError
from dacbert.cli import main
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES, cut_chunks
from modeling_dacbert.parsing_dacbert import Parser, load_parser
from preprocessing.arguments import DataArguments, ReadingFlags
from preprocessing.corpus import shards as corpus_module
from preprocessing.corpus.shards import read_corpus
from preprocessing.corpus.sources import Source, find_sources
from preprocessing.rows.packing import Packer, pack_rows
from preprocessing.rows.prepare import prepare
from preprocessing.rows.prepared import PreparedData, read_rows
from tests.support import conllu, cut_short, saved, zero_a_run_of_bytes


def prepared(path, cache_dir, with_chunks=True, **settings):
    settings = {"vocab_size": 600, "max_seq_length": 32, "validation_split_percentage": 5} | settings
    return prepare(
        DataArguments(train_file=[str(path)], cache_dir=str(cache_dir), **settings), "all" if with_chunks else "nothing"
    )


def all_rows(split):
    return read_rows(split, np.arange(len(split)))


@pytest.mark.parametrize("split", ["train", "validation"])
def test_rows_hold_what_the_tokenizer_gives_for_their_documents(data, corpus, cache_dir, tokenizer, split):
    text = read_corpus(find_sources([str(corpus)], []), cache_dir, 0.05)
    documents = [document for document in text.shards[0].documents() if text.split_of(document) == split]
    encoded = tokenizer(documents, verbose=False)
    ids, lengths = (np.concatenate([row[1:] for row in encoded[name]]) for name in ("input_ids", "chunk_lengths"))
    rows = all_rows(getattr(data, split))
    packed = len(rows["input_ids"]) * 31
    assert 0 <= len(ids) - packed < 31
    assert (rows["input_ids"][:, 0] == tokenizer.cls_token_id).all()
    assert rows["input_ids"][:, 1:].ravel().tolist() == ids[:packed].tolist()
    assert not rows["chunk_lengths"][:, 0].any()
    assert (rows["chunk_lengths"][:, 1:] == cut_chunks(lengths[:packed].reshape(-1, 31, 4))).all()


@given(st.lists(st.integers(1, 99), max_size=60), st.integers(2, 12))
def test_packing_keeps_order_and_leaves_less_than_a_row(stream, row_length):
    rows = pack_rows(np.array(stream, dtype=int), row_length, 0)
    kept = rows[:, 1:].ravel().tolist()
    assert not rows[:, 0].any()
    assert kept == stream[: len(kept)]
    assert len(stream) - len(kept) < row_length - 1


def test_the_report_counts_what_is_in_the_rows(data):
    lengths = np.concatenate([all_rows(split)["chunk_lengths"] for split in (data.train, data.validation)])
    for column, name in enumerate(AGREEMENT_TYPES):
        of_type, rows = data.record.chunks[name], lengths[..., column]
        covered = {
            (row, start + i) for row, start in zip(*rows.nonzero(), strict=True) for i in range(rows[row, start])
        }
        assert of_type.count == np.count_nonzero(rows) > 0
        assert of_type.coverage == len(covered) / rows.size
        assert 0.7 < of_type.within_limit <= 1
        assert f"{of_type.count:,}" in data.report()


def test_a_parse_is_reused_by_another_vocabulary(data, corpus, cache_dir, monkeypatch):
    monkeypatch.setattr(Parser, "spans", lambda *_: pytest.fail("parsed again"))
    other = prepared(corpus, cache_dir, vocab_size=500, max_seq_length=48)
    assert len(other.tokenizer) == 500
    assert other.record.fingerprint != data.record.fingerprint
    assert other.record.parsing_core_seconds == data.record.parsing_core_seconds > 0


def test_the_baseline_gets_the_same_rows_without_a_parser(data, corpus, tmp_path):
    plain = prepared(corpus, tmp_path, with_chunks=False, parser="en_not_installed")
    assert not plain.has_chunks
    assert plain.tokenizer.get_vocab() == data.tokenizer.get_vocab()
    assert (all_rows(plain.validation)["input_ids"] == all_rows(data.validation)["input_ids"]).all()


@pytest.mark.slow
def test_two_workers_give_the_rows_of_one(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_module, "SHARD_CHARS", 4000)
    path = tmp_path / "short.txt"
    path.write_text(corpus.read_text(encoding="utf-8")[:25_000], encoding="utf-8")
    one, two = (prepared(path, tmp_path / str(n), preprocessing_num_workers=n) for n in (1, 2))
    assert len(list(tmp_path.glob("2/chunks/*/*.arrow"))) > 2
    assert one.train.to_dict() == two.train.to_dict()


@pytest.mark.parametrize("damage", [zero_a_run_of_bytes, cut_short])
def test_every_damaged_cache_entry_is_made_anew(damage, tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_text("Davis had seen Mason in the bar. " * 40)
    cache = tmp_path / "cache"
    with monkeypatch.context() as patch:  # so that what an interrupted command leaves is there too
        patch.setattr(corpus_module, "remove", lambda _: None)
        patch.setattr("preprocessing.rows.prepare.shutil", SimpleNamespace(rmtree=lambda *_, **__: None))
        first = prepared(tmp_path / "a.txt", cache).train.to_dict()
    assert {path.name for path in cache.iterdir()} >= {"text", "reading", "chunks", "packing", "prepared"}
    for path in cache.rglob("*"):
        if path.suffix in (".arrow", ".parquet") or path.name == "tokenizer.json":
            damage(path)
    assert prepared(tmp_path / "a.txt", cache).train.to_dict() == first


def test_damaged_rows_in_a_users_folder_are_refused_until_they_are_prepared_again(data, corpus, cache_dir, tmp_path):
    folder = shutil.copytree(data.folder, tmp_path / "rows")
    (folder / "train/notes.txt").write_text("mine")
    zero_a_run_of_bytes(next(folder.glob("train/*.arrow")))
    with pytest.raises(InputError, match=r"train/data.*arrow is not as it was saved"):
        PreparedData.load(folder)
    settings = {"vocab_size": 600, "max_seq_length": 32, "validation_split_percentage": 5}
    again = prepare(DataArguments(train_file=[str(corpus)], cache_dir=str(cache_dir), **settings), output_dir=folder)
    assert again.train.to_dict() == data.train.to_dict() and (folder / "train/notes.txt").exists()


def test_what_a_killed_command_left_does_not_make_a_full_folder_pass_for_empty(corpus, tmp_path):
    (tmp_path / ".partial").mkdir()
    (tmp_path / "train").write_text("mine")
    with pytest.raises(InputError, match="not empty: it holds train"):
        prepare(DataArguments(train_file=[str(corpus)]), output_dir=tmp_path)


def test_a_given_tokenizer_is_kept_and_special_tokens_in_a_corpus_are_text(data, tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("BERT writes [MASK] and [PAD] in its input. " * 40)
    result = prepared(path, tmp_path, tokenizer_name=str(data.folder))
    assert result.tokenizer.get_vocab() == data.tokenizer.get_vocab()
    assert not np.isin(all_rows(result.train)["input_ids"], [0, 4]).any()
    assert result.record.validation_documents == 0
    assert len(result.validation) > 0
    assert result.tokenizer("[MASK]")["input_ids"] == [2, 4, 3]


def test_copies_of_a_document_stay_on_one_side(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("\n\n".join(f"Document number {n % 100}." for n in range(300)))
    text = read_corpus(find_sources([str(path)], []), tmp_path, 0.1)
    held_out = [document for document in text.shards[0].documents() if text.split_of(document) == "validation"]
    assert (len(held_out), len(set(held_out))) == (30, 10)


def test_the_command_never_replaces_a_folder(data, corpus, cache_dir, tmp_path, capsys):
    command = ["prepare", "--recipe=tiny", f"--train_file={corpus}", f"--cache_dir={cache_dir}"]
    for _ in range(2):
        main([*command, f"--output_dir={tmp_path / 'rows'}", "--vocab_size=700"])
    assert "within limit" in capsys.readouterr().out
    for folder, message in [(tmp_path / "rows", "other text or settings"), (tmp_path, "not empty")]:
        with pytest.raises(SystemExit):
            main([*command, f"--output_dir={folder}"])
        assert message in capsys.readouterr().err
    assert len(PreparedData.load(tmp_path / "rows").tokenizer) == 700


def test_a_folder_is_filled_in_place_after_a_killed_command(data, corpus, cache_dir, tmp_path):
    (tmp_path / ".saving.partial" / "train").mkdir(parents=True)
    inode = tmp_path.stat().st_ino
    prepare(DataArguments(train_file=[str(corpus)], cache_dir=str(cache_dir), vocab_size=600), output_dir=tmp_path)
    assert (tmp_path.stat().st_ino, (tmp_path / ".saving.partial").exists()) == (inode, False)


def test_each_run_keeps_its_own_parsers_name(data, corpus, cache_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").symlink_to(load_parser("en_core_web_sm").nlp.path)
    assert prepared(corpus, cache_dir, parser="mine").tokenizer.parser == str((tmp_path / "mine").resolve())
    assert prepared(corpus, cache_dir).tokenizer.parser == "en_core_web_sm"


def test_data_from_a_later_release_is_refused(data, tmp_path):
    folder = shutil.copytree(data.folder, tmp_path / "rows")
    (folder / "prepared.json").write_text(json.dumps(data.record.model_dump() | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        PreparedData.load(folder)


def test_unchanged_sources_are_not_read_again(tmp_path, monkeypatch):
    path = tmp_path / "a.txt"

    def words():
        return read_corpus(find_sources([str(path)], []), tmp_path, 0.1).words

    path.write_text("One two.")
    assert words() == 2
    with monkeypatch.context() as patch:
        patch.setattr(Source, "documents", None)
        assert words() == 2
    path.write_text("Un, 2, 3")
    assert words() == 3
    next(tmp_path.glob("text/*.parquet")).unlink()
    assert words() == 3


def test_another_encoding_reads_a_source_again(tmp_path):
    (tmp_path / "a.txt").write_bytes("Судья".encode("cp1251"))
    for encoding in ("cp1252", "cp1251"):
        text = read_corpus(find_sources([str(tmp_path / "a.txt")], [], ReadingFlags(encoding)), tmp_path, 0.1)
    assert text.shards[0].documents() == ["Судья"]


def test_each_source_is_capped_and_a_data_set_streamed(tmp_path):
    (tmp_path / "hub/data").mkdir(parents=True)
    (tmp_path / "local").mkdir()
    for name in "ab":
        (tmp_path / f"local/{name}.txt").write_text("Five words in this one.\n\n" * 50)

    def documents(text):
        pq.write_table(pa.table({"Text": [text] * 500}), tmp_path / "hub/data/train-00000-of-00001.parquet")
        sources = find_sources([str(tmp_path / "local")], [str(tmp_path / "hub")], streaming=True)
        corpus = read_corpus(sources, tmp_path, 0.1, max_words=100)
        assert not list(Path(sources[-1].place.builder.cache_dir).glob("*.arrow"))
        return Counter(document for shard in corpus.shards for document in shard.documents())

    assert documents("Two words.") == {"Five words in this one.": 20, "Two words.": 50}
    assert documents("One.")["One."] == 100


def test_packed_shards_are_kept(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_module, "SHARD_CHARS", 20_000)
    pack, packed = Packer._pack, []

    def pack_and_stop_once(self, shard):
        pack(self, shard)
        packed.append(shard.key)
        if len(packed) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Packer, "_pack", pack_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        prepared(corpus, tmp_path, with_chunks=False, preprocessing_num_workers=1)
    prepared(corpus, tmp_path, with_chunks=False, preprocessing_num_workers=1)
    assert len(packed) == len(set(packed)) > 2 and not list(tmp_path.glob("packing/*"))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("preprocessing.text.MAX_LINE_CHARS", 1000)
    (tmp_path / "a.txt").write_text("Short.\n" + "long " * 300)
    with pytest.raises(InputError, match="line 2: longer than 1,000"):
        prepared(tmp_path / "a.txt", tmp_path)


def test_a_sample_is_counted_in_words(tmp_path):
    shards = [
        corpus_module.Shard.store([f"w{n} " * words], tmp_path) for n, words in enumerate([900, 9, 9, 900, 900, 9])
    ]
    for wanted, words in [(500, 900), (1500, 1800), (9000, 2727)]:
        assert corpus_module.Corpus(shards, 6, frozenset()).sample(wanted, tmp_path)["train"].words == words


def test_a_long_run_of_punctuation_is_cut_for_the_parser():
    text = "He sat in the bar " + "=" * 19_000 + " and she saw a dog."
    assert {"in the bar", "saw a dog"} <= {
        text[start:end] for _, start, end in load_parser("en_core_web_sm").spans([text])[0]
    }


def test_a_process_that_is_overtaken_uses_the_others_rows(corpus, tmp_path, monkeypatch):
    args = DataArguments(train_file=[str(corpus)], cache_dir=str(tmp_path), vocab_size=600)

    def overtaken(*_):
        monkeypatch.undo()
        prepare(args, "nothing")
        raise FileNotFoundError("a shard in the deleted work folder")

    monkeypatch.setattr("preprocessing.rows.packing.Packer.fill", overtaken)
    assert len(prepare(args, "nothing").train) > 100


def test_prepared_data_has_its_tokenizer_and_no_code(data, finished_run):
    assert not list(data.folder.rglob("*.py"))
    assert "auto_map" not in (data.folder / "tokenizer_config.json").read_text()
    assert type(AutoTokenizer.from_pretrained(data.folder)) is type(data.tokenizer)
    assert "auto_map" in (finished_run / "tokenizer_config.json").read_text()


def test_scripts_without_spaces_are_capped_and_sampled_by_their_words(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_module, "SHARD_CHARS", 1000)
    path = saved(tmp_path, "a.txt", "\n\n".join(f"第{n}章" + "天下大势分久必合。" * 20 for n in range(100)))
    whole, capped = (read_corpus(find_sources([str(path)], []), tmp_path, 0.1, cap) for cap in (None, 1000))
    assert 8 <= capped.documents <= 14  # a document has about 100 words
    assert len(whole.sample(1000, tmp_path)["train"].shards) == 2 < len(whole.shards)


def test_thousands_of_characters_are_known_and_rows_stored_without_them_are_kept(tmp_path, monkeypatch):
    path = saved(tmp_path, "a.txt", "".join(map(chr, range(0x4E00, 0x4E00 + 1500))))

    def unknown(cache):
        data = prepared(path, tmp_path / cache, False, vocab_size=8000)
        return data.record.fingerprint, np.count_nonzero(
            all_rows(data.train)["input_ids"] == data.tokenizer.unk_token_id
        )

    with monkeypatch.context() as patch:
        patch.setattr("preprocessing.rows.vocabulary.MAX_SHARE_BEYOND", 1)
        narrow = unknown("stored")
    wide = unknown("new")
    assert unknown("stored") == narrow and narrow[1] > 300
    assert wide[0] != narrow[0] and wide[1] == 0


def words_in(data, split):
    return set(data.tokenizer.decode(all_rows(split)["input_ids"].ravel(), skip_special_tokens=True).split())


def test_named_files_give_the_validation_rows_and_are_not_trained_on(tmp_path):
    shared = "both both both both"
    saved(tmp_path, "text/a.txt", "\n\n".join([shared, *(f"learn {n}" for n in range(300))]))
    dev = saved(tmp_path, "text/b.txt", "\n\n".join([shared, *["earn near"] * 40]))
    data = prepared(tmp_path / "text", tmp_path / "cache", False, validation_file=[str(dev)])
    assert words_in(data, data.validation) >= {"earn", "near"} and "learn" not in words_in(data, data.validation)
    assert not words_in(data, data.train) & {"earn", "near", "both"}
    assert (data.record.validation_documents, data.record.documents) == (41, 342)
    dev.write_text("near earn " * 50)
    other = prepared(tmp_path / "text", tmp_path / "cache", False, validation_file=[str(dev)])
    assert other.record.fingerprint != data.record.fingerprint
    dev.write_text("near")
    for train, message in [(tmp_path / "text", "--validation_file is too small"), (dev, "besides --validation_file")]:
        with pytest.raises(InputError, match=message):
            prepared(train, tmp_path / "cache", False, validation_file=[str(dev)])


@pytest.mark.parametrize("to_parse", ["nothing", "sample", "all"])
def test_a_named_treebank_gives_the_validation_trees(tmp_path, to_parse):
    for split, words, heads in [("train", ["ab", "ba", "bb"], [2, 0, 2]), ("dev", ["a", "b", "a"], [0, 1, 1])]:
        saved(tmp_path, f"ud/xx-ud-{split}.conllu", conllu(heads, words).replace("\tdep\t", "\tnsubj\t") * 40)
    files = {"train_file": [str(tmp_path / "ud")], "validation_file": [str(tmp_path / "ud/xx-ud-dev.conllu")]}
    data = prepare(DataArguments(**files, cache_dir=str(tmp_path), max_seq_length=16), to_parse, with_trees=True)
    assert words_in(data, data.trees["validation"]) == words_in(data, data.validation) == {"a", "b"}
    assert set(all_rows(data.trees["validation"])["trees"][..., 0].ravel()) == {0, -1, -2}
    assert words_in(data, data.trees["train"]) == {"ab", "ba", "bb"}
