"""Every command that scores a model says so when the model cannot spell the text."""

import json

import pytest

from base_dacbert.encoder import unknown_share, unknown_token_warnings
from dacbert.cli import main
from tests.support import conllu

WORDS = ["ねこ", "やま", "うみ", "the"]
TREES = "".join(conllu([0, 1, 1 + number % 2, 1], WORDS) for number in range(80))
PAIR = {"sentence_good": " ".join(WORDS), "sentence_bad": " ".join(WORDS[::-1]), "linguistics_term": "a", "UID": "a"}
TASK = "--train_file={0} --validation_file={0} --max_steps=1 --seed=1"
CASES = {
    "norms": ("a.conllu", TREES, "--treebank={} --no_control", "report.html"),
    "probe": ("a.conllu", TREES, "--treebank={} --no_control --last_only", "report.html"),
    "rank": ("a.conllu", TREES, "--fit_on={}", "rank.json"),
    "blimp": ("a.jsonl", json.dumps(PAIR), "--data_dir={}", "blimp.json"),
    "glue": ("a.csv", "text,label\n" + "".join(f"{' '.join(WORDS)},{label}\n" for label in "abab"), TASK, "results.md"),
    "finetune": (
        "a.conll",
        ("".join(f"{word}\t{tag}\n" for word, tag in zip(WORDS, ["B-X", "O"] * 2, strict=True)) + "\n") * 4,
        TASK,
        "results.md",
    ),
}


@pytest.mark.parametrize("command", CASES)
def test_the_share_is_in_the_terminal_and_in_the_report(command, crammed_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.write_bytes(b"-"))
    name, text, flags, report = CASES[command]
    (tmp_path / name).write_text(text, encoding="utf-8")
    main(
        [
            command,
            *flags.format(tmp_path / name).split(),
            f"--model_name_or_path={crammed_run}",
            f"--output_dir={tmp_path / 'out'}",
        ]
    )
    assert "Warning: 75% of the tokens of" in capsys.readouterr().out
    assert "75% of the tokens of" in (tmp_path / "out" / report).read_text(encoding="utf-8")


def test_text_in_the_vocabularys_script_gives_no_warning_and_padding_does_not_count(tokenizer):
    assert unknown_token_warnings(tokenizer, "model", "text", ["The value is returned."], str) == []
    tokenizer(["the", "the the"], padding=True)
    assert unknown_share(tokenizer, [WORDS[0], "the the the"], str) == 0.25
