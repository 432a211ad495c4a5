import json

import pandas as pd
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from analysis.blimp.likelihood import Scorer
from dacbert.cli import main
from preprocessing.tasks.blimp import load_pairs
from tests.support import error_of, real_data

CPU = torch.device("cpu")
SENTENCES = ["The zebras are in the list.", "The zebras is in the list.", "Names bind."]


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
    assert Scorer(str(learned_run), scoring, CPU).score(SENTENCES) == pytest.approx(expected, rel=1e-5)
    rounded = Scorer(str(learned_run), scoring, CPU, bf16=True).score(SENTENCES)
    assert rounded == pytest.approx(expected, rel=1e-2) and rounded != pytest.approx(expected, rel=1e-7)


def test_the_parser_never_sees_the_masked_word(finished_run):
    scorer = Scorer(str(finished_run), "original", CPU)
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


def test_the_hubs_layout(minimal_pairs, tmp_path):
    for path in minimal_pairs.iterdir():
        (tmp_path / path.stem).mkdir()
        pd.read_json(path, lines=True).to_parquet(tmp_path / path.stem / "train-00000-of-00001.parquet")
    configs = "".join(f"- config_name: {name}\n  data_files: {name}/train-*\n" for name in ("case", "length"))
    (tmp_path / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    assert load_pairs(None, str(tmp_path), None) == load_pairs(minimal_pairs, "", None)


def test_the_real_files():
    pairs = load_pairs(real_data("blimp"), "", 100)
    assert (len(pairs), len({pair.phenomenon for pair in pairs})) == (6700, 12)
