import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import dacbert
from analysis import probing
from analysis.ranker import PENALTY, Fitter
from analysis.states import FOLDS
from dacbert.cli import main
from preprocessing.treebanks.conllu import read_conllu
from tests.support import conllu, error_of


@pytest.fixture(scope="module")
def ranker(bert, treebank, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    main(["rank", f"--fit_on={treebank}", f"--model_name_or_path={bert}", f"--output_dir={folder}"])
    return folder


def synthetic(signal, size=40, count=200):
    """Sentences of five words, whose distance and depth lie along two directions as far as `signal` says."""
    random = np.random.default_rng(0)
    vectors, folds = random.normal(size=(count, 5, size)) * 3 + 1, np.arange(count) % FOLDS
    targets = signal * vectors[..., :2] + random.normal(size=(count, 5, 2))
    words = np.concatenate([vectors, np.ones((count, 5, 1)), targets], axis=-1)
    sums = np.stack([(rows := words[folds == fold].reshape(-1, size + 3)).T @ rows for fold in range(FOLDS)])
    return (
        Fitter(sums, folds, np.zeros(count), random.integers(5, 30, count), vectors.mean(1), targets.mean(1)),
        vectors,
        targets,
    )


def test_the_probe_from_sums_is_ridge_regression():
    fitter, vectors, targets = synthetic(1)
    words = vectors.reshape(-1, 40)
    ridge = Ridge(PENALTY * 40).fit(words / words.std(axis=0), targets.reshape(-1, 2))
    probe = fitter.probe(frozenset(range(FOLDS)))
    np.testing.assert_allclose(words @ probe[:-1] + probe[-1], ridge.predict(words / words.std(axis=0)), atol=1e-8)


def test_cross_validation_finds_a_signal_and_none_in_noise():
    scores = []
    for signal in (1, 0):
        fitter, *_ = synthetic(signal, size=300)
        scores.append(np.corrcoef(fitter.held_out()[:, 1], fitter.metrics[:, 1])[0, 1])
    assert scores[0] > 0.7 and scores[1] < 0.15


def test_a_saved_ranker_ranks_as_the_fitted_one(ranker, bert, treebank):
    fitted, loaded = dacbert.Ranker.fit(treebank, bert), dacbert.Ranker.load(ranker)
    pd.testing.assert_frame_equal(loaded.rank(treebank).table, fitted.rank(treebank).table)
    pd.testing.assert_frame_equal(loaded.cross_validation, fitted.cross_validation)
    table = loaded.rank(treebank).table
    assert table["predicted_mhd"].is_monotonic_decreasing and table["predicted_mhd"].corr(table["mhd"]) > 0.5


def test_batches_are_balanced_and_keep_every_byte(ranker, treebank, tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "HEAD_STEPS", 10)
    odd = "# caf\xe9, a free comment\n" + conllu([0, *[1] * 60], sent_id="long") + conllu([0], sent_id="one")
    path, out = tmp_path / "in.conllu", tmp_path / "out"
    path.write_bytes((treebank.read_bytes() + (odd + conllu([0, 0])).encode("cp1252")).replace(b"\n", b"\r\n"))
    flags = ["--experts=2", "--novices=3", "--output_format=conllu", "--skip_broken", "--review"]
    flags.append("--num_train_epochs=0.1")
    main(["rank", f"--ranker={ranker}", f"--input_file={path}", f"--output_dir={out}", *flags])

    files = [*out.glob("expert-*"), *out.glob("novice-*"), out / "broken.conllu"]
    blocks = [block for file in files for block in file.read_bytes().split(b"\r\n\r\n") if block]
    assert len(files) == 6 and sorted(blocks) == sorted(filter(None, path.read_bytes().split(b"\r\n\r\n")))
    table = pd.read_csv(out / "ranking.tsv", sep="\t", dtype={"sent_id": str}).set_index("sent_id")
    words, is_hard = table.groupby("batch")["n_words"].sum(), table["batch"].str.startswith("expert")
    assert words.max() - words.min() < 30
    assert table["predicted_mhd"][is_hard].min() >= table["predicted_mhd"][~is_hard].max()
    assert table["predicted_from"]["long"] == "length"
    words_of = {sentence.sent_id: getattr(sentence, "words", None) for sentence in read_conllu(path)}
    reviewed = pd.read_csv(out / "review.tsv", sep="\t", dtype={"sent_id": str})["sent_id"]
    assert [sentence.words for sentence in read_conllu(out / "review.conllu")] == [words_of[name] for name in reviewed]
    ranking = dacbert.Ranker.load(ranker).rank(path, skip_broken=True)
    assert ranking.review()["sent_id"].iloc[0] == "long"  # sixty words, all on the root


def test_plain_text_and_an_annotators_edits(ranker, tmp_path, capsys):
    (tmp_path / "in.txt").write_text('=SUM(1) is "short". The value of the name that the function returns is new.')
    flags = ["rank", f"--ranker={ranker}", f"--input_file={tmp_path / 'in.txt'}", f"--output_dir={tmp_path / 'out'}"]
    main(flags)
    texts = pd.read_csv(tmp_path / "out/ranking.tsv", sep="\t")["text"]
    assert list(texts) == ["The value of the name that the function returns is new.", '\'=SUM(1) is "short".']
    assert "--review needs trees" in error_of(capsys, *flags, "--review")
    assert "would replace" in error_of(capsys, *flags, f"--input_file={tmp_path / 'out/novice-1.tsv'}")
    (tmp_path / "out/expert-1.tsv").write_text("a day's work")
    assert "expert-1.tsv was changed" in error_of(capsys, *flags)
    assert (tmp_path / "out/expert-1.tsv").read_text() == "a day's work"


@pytest.mark.parametrize(
    "sentences",
    [
        ["猫が窓の外を見ていた。", "雨は朝から降り続いている。", "寒い。"],
        ["他把书放在桌子上。", "我们明天再讨论这个问题。", "好。"],
    ],
    ids=["Japanese", "Chinese"],
)
def test_scripts_without_spaces_need_no_flag(ranker, sentences, tmp_path):
    (tmp_path / "in.txt").write_text("".join(sentences), encoding="utf-8")
    table = dacbert.Ranker.load(ranker).rank(tmp_path / "in.txt").table.sort_index()
    assert list(table["text"]) == sentences
    assert list(table["n_words"].rank()) == [2, 3, 1]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"layer": None}, "layer"),
        ({"convention": "mine"}, "convention"),
        ({"by_length": [[1, 2]]}, "by_length.1"),
        ({"predictor": {"intercept": [1, 2], "of_log_length": [1, 2], "of_vector": [[1]]}}, "predictor.of_vector.0.1"),
    ],
)
def test_a_damaged_ranker_names_its_field(ranker, change, field, tmp_path):
    (tmp_path / "ranker.json").write_text(json.dumps(json.loads((ranker / "ranker.json").read_text()) | change))
    with pytest.raises(dacbert.InputError, match=f"ranker.json is damaged at the field {field}:"):
        dacbert.Ranker.load(tmp_path)


@pytest.mark.parametrize("record", [{}, {"files": ["ranking.tsv"]}], ids=str)
def test_a_damaged_list_of_output_files_names_its_field(ranker, treebank, record, tmp_path, capsys):
    (tmp_path / "rank.json").write_text(json.dumps({"format_version": 1} | record))
    line = error_of(capsys, "rank", f"--ranker={ranker}", f"--input_file={treebank}", f"--output_dir={tmp_path}")
    assert f"{tmp_path / 'rank.json'} is damaged at the field files:" in line


def test_refusals(ranker, bert, finished_run, treebank, tmp_path, capsys):
    record = json.loads((ranker / "ranker.json").read_text())
    (tmp_path / "newer.json").write_text(json.dumps(record | {"format_version": 2}))
    (tmp_path / "few.conllu").write_text(conllu([0, 1]) * 20)
    use, fit = [f"--input_file={treebank}"], [f"--model_name_or_path={bert}"]
    for flags, message in [
        ([f"--ranker={tmp_path / 'newer.json'}", *use], "Upgrade"),
        ([f"--ranker={ranker / 'rank.json'}", *use], "rank.json is damaged at the field model"),
        ([f"--ranker={ranker}", *use, "--convention=liu"], "chosen in the fit"),
        ([f"--fit_on={tmp_path / 'few.conllu'}", *fit], "a fit takes 50 gold sentences, and has only 20"),
        ([f"--fit_on={treebank}", *fit, "--layer=4"], "has layers 0 to 3"),
        ([f"--ranker={ranker}", *use, f"--model_name_or_path={finished_run}"], "is not the model that"),
        (use, "give either --fit_on"),
    ]:
        assert message in error_of(capsys, "rank", f"--output_dir={tmp_path / 'out'}", *flags)
