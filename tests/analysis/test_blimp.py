import json

import pandas as pd
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from analysis.minimal_pairs import COLUMNS, BlimpArguments, Pair, Scorer
from base_dacbert.encoder import Encoder
from dacbert.cli import main
from tests.support import error_of, real_data, saved

CPU = torch.device("cpu")
SENTENCES = ["The zebras are in the list.", "The zebras is in the list.", "Names bind."]


def load_pairs(**flags):
    return BlimpArguments(["any"], **flags).load_pairs()


@pytest.mark.parametrize("scoring", ["original", "within_word_l2r"])
def test_scores_equal_those_of_one_mask_at_a_time(learned_run, scoring):
    model, tokenizer = AutoModelForMaskedLM.from_pretrained(learned_run), AutoTokenizer.from_pretrained(learned_run)
    expected = []
    for sentence in SENTENCES:
        ids, words = tokenizer(sentence)["input_ids"], tokenizer(sentence).word_ids()
        expected.append(0)
        for place in range(1, len(ids) - 1):
            hides = [
                i == place or (scoring != "original" and i > place and w == words[place]) for i, w in enumerate(words)
            ]
            masked = torch.tensor([ids]).masked_fill(torch.tensor(hides), tokenizer.mask_token_id)
            expected[-1] += model(masked).logits[0, place].log_softmax(dim=0)[ids[place]].item()
    assert Scorer(Encoder.open(str(learned_run)), scoring, CPU).score(SENTENCES) == pytest.approx(expected, rel=1e-5)
    rounded = Scorer(Encoder.open(str(learned_run)), scoring, CPU, bf16=True).score(SENTENCES)
    assert rounded == pytest.approx(expected, rel=1e-2) and rounded != pytest.approx(expected, rel=1e-7)


def test_the_parser_never_sees_the_masked_word(finished_run):
    scorer = Scorer(Encoder.open(str(finished_run)), "original", CPU)
    tokenizer, seen = AutoTokenizer.from_pretrained(finished_run), []
    scorer.model.register_forward_pre_hook(lambda _, args, inputs: seen.append(inputs), with_kwargs=True)
    scorer.score(["The name is in the list.", "The name is a the list."])
    (inputs,), expected = seen, tokenizer("The name is [MASK] the list.")
    is_that_copy = (inputs["input_ids"] == torch.tensor(expected["input_ids"])).all(dim=1)
    assert inputs["chunk_lengths"][is_that_copy].tolist() == [expected["chunk_lengths"]] * 2


def test_the_command(finished_run, crammed_run, minimal_pairs, tmp_path, capsys):
    flags = ["blimp", f"--data_dir={minimal_pairs}", "--model_name_or_path"]
    main([*flags, str(finished_run), str(crammed_run), f"--output_dir={tmp_path / 'out'}", "--max_pairs=2"])
    table = pd.read_csv(tmp_path / "out/accuracy.csv", index_col="model")
    assert table.loc["crammed"].to_dict() == {"agreement": 1, "argument_structure": 0.5, "overall": 0.75}
    assert "no masked-token head" in error_of(capsys, *flags, finished_run / "stage1")
    (tmp_path / "bad.jsonl").write_text(
        json.dumps({"sentence_good": "A.", "sentence_bad": None, "linguistics_term": "x", "UID": "y"})
    )
    assert "line 1: sentence_bad holds no text" in error_of(capsys, *flags, crammed_run, f"--data_dir={tmp_path}")


def test_a_users_text_is_no_formula_and_a_long_sentence_is_not_cut(crammed_run, tmp_path, capsys):
    pair = {"sentence_good": "=A1 is.", "sentence_bad": "@a are.", "linguistics_term": "=1+1", "UID": "+SUM(A1)"}
    flags = ["blimp", f"--model_name_or_path={crammed_run}", f"--data_dir={tmp_path / 'a.jsonl'}"]
    (tmp_path / "a.jsonl").write_text(json.dumps(pair))
    main([*flags, f"--output_dir={tmp_path / 'out'}"])
    for name in ("accuracy.csv", "pairs.csv"):
        cells = pd.read_csv(tmp_path / "out" / name, header=None, dtype=str).stack()
        assert not cells.str.match("[=@+]").any() and "'=1+1" in list(cells)
    (tmp_path / "a.jsonl").write_text(json.dumps(pair | {"sentence_bad": "It is. " * 200}))
    assert "has more than 512 tokens" in error_of(capsys, *flags)


def test_the_hubs_layout(minimal_pairs, tmp_path):
    for path in minimal_pairs.iterdir():
        (tmp_path / path.stem).mkdir()
        pd.read_json(path, lines=True).to_parquet(tmp_path / path.stem / "train-00000-of-00001.parquet")
    configs = "".join(f"- config_name: {name}\n  data_files: {name}/train-*\n" for name in ("case", "length"))
    (tmp_path / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    assert load_pairs(dataset_name=str(tmp_path)) == load_pairs(data_dir=str(minimal_pairs))


def test_the_real_files():
    pairs = load_pairs(data_dir=str(real_data("blimp")), max_pairs=100)
    assert (len(pairs), len({pair.phenomenon for pair in pairs})) == (6700, 12)


def test_pairs_beside_their_metadata_and_a_link(tmp_path, caplog):
    (tmp_path / "b.jsonl").symlink_to(saved(tmp_path, "a.jsonl", json.dumps(dict(zip(COLUMNS, "wxyz", strict=True)))))
    saved(tmp_path, "dataset_info.json", '{"name": "pairs"}')
    assert load_pairs(data_dir=str(tmp_path)) == [Pair(*"wxyz")] and "dataset_info.json" in caplog.text
