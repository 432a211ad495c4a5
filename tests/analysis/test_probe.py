import random
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from analysis import probe_study, probing
from analysis.probe_study import BASELINE, LiveProbe, ProbeArguments, read_live_split, split_treebank, study_probes
from analysis.probing import Words, score_layer
from analysis.states import Frozen, encode, word_vectors
from analysis.trees import Options
from base_dacbert.errors import InputError
from dacbert.cli import main
from preprocessing.treebanks.conllu import Sentence, Word, read_conllu
from tests.support import conllu, error_of, read_record

CPU = torch.device("cpu")


@pytest.fixture
def short_fits(monkeypatch):
    for name in ("HEAD_STEPS", "CLASS_STEPS"):
        monkeypatch.setattr(probing, name, 10)


def telling_words(count, seed):
    """Random trees of 3 to 6 words. A vector spells out the word's place, its head's, and its tag and label."""
    draw, sentences, vectors = np.random.default_rng(seed), [], []
    for length in draw.integers(3, 7, count):
        order = draw.permutation(length)
        heads = {order[0]: 0} | {order[n]: draw.choice(order[:n]) + 1 for n in range(1, length)}
        tags = draw.integers(0, 3, length)
        words = [Word("w", heads[n], f"{tags[n]}:{draw.integers(9)}", upos=str(tags[n])) for n in range(length)]
        sentences.append(Sentence("", "", tuple(words)))
        vectors += [[*np.eye(7)[n + 1], *np.eye(7)[heads[n]], *np.eye(3)[tags[n]]] for n in range(length)]
    return Words(sentences, np.array(vectors, np.float16))


def test_the_probes_find_what_vectors_hold_and_nothing_in_noise(monkeypatch):
    for name in ("HEAD_STEPS", "CLASS_STEPS"):
        monkeypatch.setattr(probing, name, 60)
    parts = telling_words(300, seed=0), telling_words(100, seed=1)
    scores = score_layer(*parts, CPU)
    assert list(scores) == ["upos", "uas", "las"] and min(scores.values()) > 0.97
    noise = np.random.default_rng(0).normal
    scores = score_layer(*(replace(part, vectors=noise(size=part.vectors.shape)) for part in parts), CPU)
    assert max(scores.values()) < 0.45 and scores["las"] < scores["uas"] / 2


def test_a_words_vector_is_the_normalised_mean_of_its_pieces(bert, treebank):
    encoder, sentences = Frozen.load(str(bert), False, False, CPU), list(read_conllu(treebank))[:9]
    rows, expected = encode(encoder.tokenizer, sentences, False), []
    for sentence, row in zip(sentences, rows, strict=True):
        states = encoder.hidden_states([row], len(row))[2][0]
        expected += [states[row.token_of_piece == word].mean(dim=0) for word in range(len(sentence.words))]
    expected = torch.nn.functional.layer_norm(torch.stack(expected), [16])
    np.testing.assert_allclose(word_vectors(encoder, rows, [0, 2])[1], expected, atol=5e-3)


@pytest.mark.parametrize(
    ("files", "spare_test", "fitted", "scored"),
    [
        (["train-a", "dev", "test"], False, "train-a", "test"),
        (["train", "dev", "test"], True, "train", "dev"),
        (["dev", "test"], True, "dev", "test"),
    ],
)
def test_a_treebanks_own_splits(files, spare_test, fitted, scored, tmp_path):
    for name in files:
        (tmp_path / f"x-ud-{name}.conllu").write_text(conllu([0, 1], [name, "w"]) * 60)
    (treebank,) = Options().reader().read(tmp_path, needs_trees=True)
    split = split_treebank(treebank, 55, 100, spare_test)
    assert [s.words[0].form for s in split.sentences] == [fitted] * 55 + [scored] * 60
    assert re.match("fitted on 55 of the 60 sentences .* scored on the 60 sentences", split.description)


def test_without_splits_the_last_sentences_are_held_out(treebank):
    (whole,) = Options().reader().read(treebank, needs_trees=True)
    split = split_treebank(whole, 4000, 4000)
    assert (split.train, split.test) == (whole.sentences[:105], whole.sentences[105:])


@pytest.mark.usefixtures("short_fits")
def test_a_run_beside_another_model(finished_run, bert, treebank, tmp_path, monkeypatch):
    parsed = []
    monkeypatch.setattr(probe_study, "encode", lambda *arguments: parsed.append(1) or encode(*arguments))
    other, trees = shutil.copytree(bert, tmp_path / "<script>$x"), tmp_path / "=1+1.conllu"
    trees.write_text(conllu([0, *[1] * 120], sent_id="long") + treebank.read_text())
    flags = ["--model_name_or_path", str(finished_run), str(other), f"--treebank={trees}", "--max_train_samples=55"]
    flags += [f"--output_dir={tmp_path / 'out'}", f"--cache_dir={tmp_path / 'cache'}", "--max_eval_samples=20"]
    main(["probe", *flags])

    scores = pd.read_csv(tmp_path / "out/probes.csv")
    assert list(scores) == ["model", "step", "treebank", "layer", "probe", "score"]
    assert scores["score"].between(0, 1).all() and set(scores["treebank"]) == {"'=1+1"}
    steps = {model: set(rows["step"].dropna()) for model, rows in scores.groupby("model")}
    assert steps == {
        "out": {2, 4, 6, 8},
        "out (untrained)": {0},
        other.name: set(),
        f"{other.name} (untrained)": {0},
        BASELINE: set(),
    }
    assert set(scores.query("model == @other.name")["layer"]) == {0, 1, 2, 3} and len(parsed) == 2
    tokens = pd.read_csv(tmp_path / "out/checkpoints.csv").query("model == 'out'")["tokens"]
    assert tokens.is_monotonic_increasing and tokens.iloc[-1] == read_record(finished_run)["stages"]["2"]["tokens"]
    assert pd.read_csv(tmp_path / "out/excluded.csv")[["sent_id", "model"]].values.tolist() == [["long", other.name]]
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and page.count('src="data:image/png') == 2
    assert "out reads dependency chunks" in page

    monkeypatch.setattr(Frozen, "load", None)  # from here on, only the cache can answer
    args = ProbeArguments("", [str(finished_run), str(other)], [str(trees)], 55, 20, last_only=True)
    again = study_probes(args, Options(cache_dir=str(tmp_path / "cache")))
    assert set(again.scores.query("model == 'out'")["step"]) == {8}
    np.testing.assert_allclose(again.scores["score"], scores[~scores["step"].isin([2, 4, 6])]["score"], atol=1e-6)


@pytest.mark.usefixtures("short_fits")
def test_a_run_that_is_still_going(finished_run, treebank, tmp_path):
    shutil.copytree(finished_run / "checkpoint-2", tmp_path / "run/checkpoint-2")
    shutil.copy(finished_run / "stage1/run.json", tmp_path / "run")
    (tmp_path / "run/checkpoint-4").mkdir()
    only_weights = shutil.ignore_patterns("run.json", "trainer_state.json")
    shutil.copytree(finished_run / "checkpoint-2", tmp_path / "run/milestones/step-1", ignore=only_weights)
    found = study_probes(ProbeArguments("", [str(tmp_path / "run")], [str(treebank)], no_control=True), Options())
    assert found.checkpoints["step"].tolist() == [1, 2] and found.checkpoints["tokens"].diff().iloc[1] > 0


@pytest.mark.usefixtures("short_fits")
def test_the_live_probe_agrees_with_the_command_and_disturbs_nothing(finished_run, treebank):
    model = AutoModelForMaskedLM.from_pretrained(finished_run).train()
    tokenizer = AutoTokenizer.from_pretrained(finished_run)

    def random_states():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
        )

    before = random_states()
    with torch.no_grad():
        uas = LiveProbe(read_live_split(str(treebank), Options()), tokenizer).uas(model)
    assert random_states() == before
    assert model.training and all(weight.grad is None for weight in model.parameters())
    args = ProbeArguments("", [str(finished_run)], [str(treebank)], last_only=True, no_control=True)
    scores = study_probes(args, Options()).scores.dropna()
    assert scores.query("layer == 1 and probe == 'uas'")["score"].item() == uas


@pytest.mark.usefixtures("short_fits")
def test_the_live_probe_says_once_what_it_leaves_out(bert, treebank, tmp_path, caplog):
    (tmp_path / "a.conllu").write_text(conllu([0, *[1] * 120]) + treebank.read_text())
    probe = LiveProbe(read_live_split(str(tmp_path), Options()), AutoTokenizer.from_pretrained(bert))
    model = Frozen.load(str(bert), False, False, CPU).model
    assert probe.uas(model) == probe.uas(model)
    assert caplog.text.count("leaves out 1 sentence of a (too long") == 1


def test_refusals(bert, treebank, tmp_path, capsys):
    (tmp_path / "few.conllu").write_text(conllu([0, 1]) * 20)
    (tmp_path / "blank.conllu").write_text(conllu([0, 1], ["_", "_"]) * 80)
    for flags, message in [
        ([f"--treebank={tmp_path / 'few.conllu'}"], "few.conllu, line 58: few is too small to probe. It gives 14"),
        ([f"--treebank={tmp_path / 'blank.conllu'}"], "blank.conllu, line 1: no text"),
        ([f"--treebank={treebank}", "--max_train_samples=3"], "must be at least 50"),
        ([f"--treebank={treebank}", "--convention=liu"], "--convention is not supported"),
    ]:
        assert message in error_of(
            capsys, "probe", f"--model_name_or_path={bert}", f"--output_dir={tmp_path / 'out'}", *flags
        )
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="several treebanks"):
        read_live_split(str(tmp_path), Options())
