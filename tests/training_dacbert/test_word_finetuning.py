import json
import re
from itertools import product

import pytest
import torch
from huggingface_hub import ModelCard
from seqeval.metrics import f1_score
from tokenizers import ByteLevelBPETokenizer
from torch.testing import assert_close
from transformers import (
    AutoModel,
    AutoTokenizer,
    ModernBertConfig,
    ModernBertForMaskedLM,
    ModernBertForSequenceClassification,
    RobertaConfig,
    RobertaModel,
    RobertaTokenizer,
    pipeline,
)

import dacbert
from dacbert.cli import main
from modeling_dacbert import EncoderForSemanticRoles
from tests.hub_stand_in import WRITE_TOKEN
from tests.support import error_of, saved, weights
from training_dacbert.finetuning import sweep
from training_dacbert.finetuning.arguments import SuitedArguments

LEARN = ["--max_steps=60", "--learning_rate=1e-2", "--dropout=0"]
TAGS = {"Davis": "B-PER", "Mason": "B-PER", "Quixote": "B-PER", "New": "B-LOC", "York": "I-LOC"}
PAIRS = list(product(["Davis", "Mason"], ["Quixote", "=1+1"]))
SENTENCES = [f"{one} saw {other} in New York .".split() for one, other in PAIRS]
LONG = [word for words in SENTENCES * 2 for word in [*words, "\u200b"]]  # BERT's tokenizer drops the last


def tagged(sentences):
    return "".join("".join(f"{word}\t{TAGS.get(word, 'O')}\n" for word in words) + "\n" for words in sentences)


def with_roles(words):
    """Each `saw` has the words on either side as its arguments."""
    predicates = [place for place, word in enumerate(words) if word == "saw"]
    lines = []
    for place, word in enumerate(words):
        roles = [{-1: "ARG0", 0: "V", 1: "ARG1"}.get(place - predicate, "_") for predicate in predicates]
        lines.append("\t".join([str(place + 1), word, *"_" * 8, "see.01" if word == "saw" else "_", *roles]) + "\n")
    return "".join(lines) + "\n"


TAGGED, ROLES = tagged([*SENTENCES, LONG]), "".join(map(with_roles, [*SENTENCES, ["Yes"], LONG]))


@pytest.fixture
def finetune(tmp_path):
    def run(model, content, *flags):
        (tmp_path / "task.txt").write_text(content, encoding="utf-8")
        files = [f"--{name}_file={tmp_path / 'task.txt'}" for name in ("train", "validation", "test")]
        places = [f"--model_name_or_path={model}", f"--output_dir={tmp_path}", f"--cache_dir={tmp_path / 'cache'}"]
        main(["finetune", *files, *places, "--use_cpu", "--seed=1", "--max_steps=2", "--max_seq_length=32", *flags])
        return json.loads((tmp_path / "results.json").read_text())

    return run


@pytest.fixture
def roberta(tmp_path):
    """Its tokenizer is byte-level, and gives a word other tokens after a space."""
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        map(" ".join, SENTENCES), 290, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    )
    learned = json.loads(pieces.to_str())["model"]
    tokenizer = RobertaTokenizer(vocab=learned["vocab"], merges=list(map(tuple, learned["merges"])))
    tokenizer.save_pretrained(tmp_path / "roberta")
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    RobertaModel(RobertaConfig(vocab_size=len(tokenizer), hidden_dropout_prob=0, **shape)).save_pretrained(
        tmp_path / "roberta"
    )
    return tmp_path / "roberta"


def run_snippet(folder, monkeypatch):
    monkeypatch.chdir(folder)
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]
    exec(re.sub("words, predicate = .*", f"words, predicate = {SENTENCES[0]}, 1", code), {})  # words that it knows


@pytest.mark.parametrize("model", ["finished_run", "roberta"])
def test_a_tagger_tags_every_word_and_runs_in_a_pipeline(model, request, finetune, tmp_path, capsys):
    (run,) = finetune(request.getfixturevalue(model), TAGGED * 4, *LEARN)["runs"]
    assert "as tagged words" in capsys.readouterr().out
    assert run["scores"] == {"custom": 1.0}
    assert (tmp_path / "predictions" / run["model"] / "custom.conll").read_text(encoding="utf-8") == TAGGED * 4

    folder = tmp_path / "models" / run["model"] / "custom"
    tagger = pipeline("token-classification", str(folder), device="cpu", aggregation_strategy="simple")
    text = " ".join(words := SENTENCES[0]).replace(" .", ".")
    assert tagger.tokenizer(text) == tagger.tokenizer(words, is_split_into_words=True)
    predicted = [entity | {"entity_group": entity["type"]} for entity in dacbert.predict(folder, [text])[0]["entities"]]
    for found in (tagger(text), tagger([words], is_split_into_words=True)[0], predicted):
        entities = [(text[entity["start"] : entity["end"]], entity["entity_group"]) for entity in found]
        assert entities == [("Davis", "PER"), ("Quixote", "PER"), ("New York", "LOC")]
    (result,) = ModelCard.load(folder / "README.md").data.eval_results
    assert (result.task_type, result.metric_type) == ("token-classification", "entity_f1")


def test_f1_is_seqevals_on_the_saved_predictions(roberta, finetune, tmp_path, monkeypatch, capsys):
    content = TAGGED + tagged(SENTENCES[:1]).replace("I-LOC", "O")  # no model can get both copies right
    (run,) = finetune(roberta, content, *LEARN, "--max_steps=30")["runs"]
    written = (tmp_path / "predictions/roberta/custom.conll").read_text(encoding="utf-8")
    gold, predicted = ([re.findall(r"\t(.*)", s) for s in text.strip().split("\n\n")] for text in (content, written))
    assert 0 < run["scores"]["custom"] == f1_score(gold, predicted) < 1
    run_snippet(tmp_path / "models/roberta/custom", monkeypatch)
    assert "entity_group" in capsys.readouterr().out


@pytest.mark.parametrize("model", ["finished_run", "roberta"])
def test_roles_are_learned_and_the_card_loads_them(model, request, finetune, tmp_path, monkeypatch, capsys):
    (run,) = finetune(request.getfixturevalue(model), ROLES, *LEARN)["runs"]
    assert run["scores"] == {"custom": 1.0}
    assert (tmp_path / "predictions" / run["model"] / "custom.conllu").read_text(encoding="utf-8") == ROLES
    run_snippet(tmp_path / "models" / run["model"] / "custom", monkeypatch)
    assert "[('Davis', 'ARG0'), ('saw', '_'), ('Quixote', 'ARG1'), ('in', '_')" in capsys.readouterr().out


def test_roles_start_from_the_encoders_weights_and_resume(bert, finetune, tmp_path, monkeypatch):
    flags = ["--variants", "pretrained", "untrained", "--learning_rate=1e-9"]
    results = finetune(bert, ROLES, *flags)
    name = "encoder.layer.0.output.dense.weight"
    pretrained, untrained = (
        AutoModel.from_pretrained(tmp_path / "models" / label / "custom").state_dict()[name]
        for label in ("bert", "bert-untrained")
    )
    assert_close(pretrained, weights(bert)[name])
    assert (untrained - pretrained).abs().mean() > 0.01
    monkeypatch.setattr(sweep, "fine_tune", lambda *_: pytest.fail("trained again"))
    assert finetune(bert, ROLES, *flags) == results


def test_a_roles_model_is_pushed(bert, finetune, hub):
    finetune(bert, ROLES, "--push_to_hub", "--hub_model_id=tester/roles", f"--hub_token={WRITE_TOKEN}")
    assert 'checkpoint = "tester/roles"' in hub.files("tester/roles")["README.md"].decode()
    assert EncoderForSemanticRoles.from_pretrained("tester/roles").config.id2label == {0: "_", 1: "ARG0", 2: "ARG1"}


def test_texts_are_classed_at_the_rate_for_the_models_width(bert, finetune, capsys):
    results = finetune(bert, "text,label\nIt is.,a\nIt is not.,b\n")
    assert (results["tasks"]["custom"]["metric"], results["runs"][0]["learning_rate"]) == ("accuracy", 2e-3)
    assert "bert: learning rate 0.002, the default for its width." in capsys.readouterr().out
    args = SuitedArguments(model_name_or_path=["m"], output_dir="o", use_cpu=True)
    assert [args.rates_for(width) for width in (128, 384, 768)] == [[2e-3], [2e-4], [5e-5]]


@pytest.mark.parametrize(
    "content, flag, message",
    [
        (TAGGED, "--task_kind=roles", "roles need the ten columns"),
        (TAGGED, "--task_kind=text", "has no column 'text'"),
        (TAGGED, "--metric_name=pearson", "accuracy or f1"),
        (ROLES, "--metric_name=f1", "--metric_name has no effect on roles"),
    ],
    ids=["roles", "text", "pearson", "f1"],
)
def test_a_flag_that_does_not_fit_the_file_is_refused(content, flag, message, tmp_path, capsys):
    (tmp_path / "a").write_text(content, encoding="utf-8")
    files = [f"--{name}_file={tmp_path / 'a'}" for name in ("train", "validation")]
    (line,) = error_of(
        capsys, "finetune", "--model_name_or_path=m", f"--output_dir={tmp_path}", *files, flag
    ).splitlines()
    assert message in line


def test_a_second_test_file_gets_predictions_of_its_own(bert, finetune, tmp_path):
    task, folder = "text,label\nIt is.,a\nIt is not.,b\n", tmp_path / "predictions" / "bert"
    finetune(bert, task)
    first = (folder / "custom.tsv").read_text()
    (tmp_path / "new.csv").write_text("text\nOne.\nTwo.\nThree.\n")
    for _ in range(2):
        finetune(bert, task, f"--test_file={tmp_path / 'new.csv'}")
    assert sorted(path.name for path in folder.iterdir()) == ["custom-new.tsv", "custom.tsv"]
    assert (folder / "custom.tsv").read_text() == first
    assert len((folder / "custom-new.tsv").read_text().splitlines()) == 4


@pytest.mark.parametrize("kind", [ModernBertForMaskedLM, ModernBertForSequenceClassification])
def test_only_the_layer_for_the_labels_starts_anew(kind, bert, finetune, tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    tokens = {f"{role}_token_id": 0 for role in ("pad", "bos", "eos", "cls", "sep")}
    kind(ModernBertConfig(vocab_size=600, **shape, **tokens)).save_pretrained(tmp_path / "modern")
    AutoTokenizer.from_pretrained(bert).save_pretrained(tmp_path / "modern")
    finetune(tmp_path / "modern", "text,label\nIt is.,a\nIt is not.,b\n", "--learning_rate=1e-9")
    before, after = weights(tmp_path / "modern"), weights(tmp_path / "models/modern/custom")
    assert_close(after["head.dense.weight"], before["head.dense.weight"])
    assert not torch.allclose(after["classifier.weight"], before.get("classifier.weight", torch.zeros(())), atol=1e-3)


def test_a_test_file_may_lack_the_labels_and_loses_no_row(bert, finetune, tmp_path, capsys):
    task, names = "a\tIt is.\t1\nb\tIt is not.\t2\n", ["--column_names", "label", "text", "id"]
    finetune(bert, task, *names, f"--test_file={saved(tmp_path, 'new.tsv', 'One.' + chr(9) + '1')}")
    assert len((tmp_path / "predictions/bert/custom.tsv").read_text().splitlines()) == 2
    with pytest.raises(SystemExit):
        broken = saved(tmp_path, "b.tsv", "a\tOne.\t1\nb\tTwo.\t2\t3\n")
        finetune(bert, task, *names, "--skip_broken", f"--test_file={broken}")
    assert "line 2: 4 cells" in capsys.readouterr().err


@pytest.mark.parametrize("content", ["Davis saw York.\nMason left\n", "Davis\nsaw\nYork\n.\n\nMason\nleft\n"])
def test_a_taggers_test_file_is_running_text_or_bare_words(content, bert, finetune, tmp_path):
    finetune(bert, TAGGED, f"--test_file={saved(tmp_path, 'new.txt', content)}")
    written = (tmp_path / "predictions/bert/custom.conll").read_text()
    assert re.sub(r"\t.*", "", written) == "Davis\nsaw\nYork\n.\n\nMason\nleft\n\n"


def test_a_classifiers_pipeline_minds_a_stray_space_as_little_as_predict(roberta, tmp_path):
    rows, text = [{"text": "It is.", "label": "a"}, {"text": "It is not.", "label": "b"}], " It\u00a0is. "
    model = dacbert.finetune(roberta, rows, rows, output_dir=tmp_path / "out", max_steps=20, learning_rate=1e-2)
    (piped,), (own,) = pipeline("text-classification", str(model))(text), dacbert.predict(model, [text]).rows
    assert piped["score"] == pytest.approx(own["probability"], abs=1e-4)
    assert AutoTokenizer.from_pretrained(model.folder)(text) == AutoTokenizer.from_pretrained(roberta)("It is.")
