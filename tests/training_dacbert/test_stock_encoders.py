"""`pretrain` on encoders of other families."""

import json
import re
import subprocess
import sys

import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from sentence_transformers import SentenceTransformer
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, BertTokenizer

from base_dacbert.encoder import Encoder
from model_cards import cards
from tests.support import SMALL_BATCHES, error_of, pretrain, stopped_copy, weights
from training_dacbert.pretraining.objectives import Encoded, KeptVectors, Setup
from training_dacbert.pretraining.scaffold import Scaffold
from training_dacbert.pretraining.settings import pretraining_settings

SHAPE = {"vocab_size": 600, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "pad_token_id": 0}
SHAPE |= {"intermediate_size": 16, "max_position_embeddings": 40, "initializer_range": 0.3}
MASKED_LMS = ["BertForMaskedLM", "DistilBertForMaskedLM", "RobertaForMaskedLM", "XLMRobertaForMaskedLM"]
MASKED_LMS += ["ModernBertForMaskedLM", "MPNetForMaskedLM"]  # the last has no SDPA


def stored(name, data, folder, **settings):
    kind = getattr(transformers, name)
    if "ModernBert" in name:
        settings |= dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 2)
    torch.manual_seed(0)
    kind(kind.config_class(**SHAPE | settings)).save_pretrained(folder)
    BertTokenizer(vocab=data.tokenizer.get_vocab()).save_pretrained(folder)
    return folder


@pytest.fixture
def flags(tree_data):
    return [f"--prepared_dir={tree_data.folder}", *SMALL_BATCHES, "--max_steps=2", "--max_eval_samples=4"]


def edit_json(path, *dropped, **changed):
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in dropped}
    path.write_text(json.dumps(kept | changed))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*MASKED_LMS, "BertModel", "BertForPreTraining"])
def test_the_result_is_a_stock_checkpoint_of_the_same_class(name, data, flags, tmp_path):
    before, after = stored(name, data, tmp_path / "before"), tmp_path / "after"
    flags = [*flags, f"--model_name_or_path={before}", "--syntax_loss=0.5", "--save_steps=1"]
    assert "uas" in pretrain(after, *flags)["stages"]["2"]["validation"]
    assert json.loads((after / "config.json").read_text()) == json.loads((before / "config.json").read_text())
    assert not list(after.glob("*.py")) and "acbert" not in (after / "tokenizer_config.json").read_text()
    old, new = weights(before), weights(after)
    assert old.keys() == new.keys()
    unchanged = [key for key in old if torch.equal(old[key], new[key])]
    assert [key for key in unchanged if not re.search("pooler|seq_relationship", key)] == []

    stopped_copy(after, "checkpoint-1", tmp_path / "resumed")
    pretrain(tmp_path / "resumed", *flags)
    torch.testing.assert_close(weights(tmp_path / "resumed"), new, rtol=0, atol=0)


@pytest.mark.parametrize("name", MASKED_LMS)
def test_only_the_masked_tokens_are_decoded_and_the_loss_is_the_models_own(name, data, tmp_path):
    scaffold = Scaffold(AutoModelForMaskedLM.from_pretrained(stored(name, data, tmp_path)))
    ids = torch.randint(5, 600, (2, 9))
    labels = ids.where(torch.arange(9) % 3 == 0, -100)
    ours = scaffold.eval()(input_ids=ids, labels=labels, target_places=(labels.flatten() >= 0).nonzero()[:, 0])
    torch.testing.assert_close(ours.loss, AutoModelForMaskedLM.from_pretrained(tmp_path)(ids, labels=labels).loss)


def test_a_pooler_that_the_class_does_not_use_is_kept(data, flags, tmp_path):
    """As in bert-base-uncased, whose config names BertForMaskedLM."""
    before = stored("BertForPreTraining", data, tmp_path / "before")
    AutoConfig.from_pretrained(before, architectures=["BertForMaskedLM"]).save_pretrained(before)
    pretrain(tmp_path / "after", *flags, f"--model_name_or_path={before}", "--muon")
    assert torch.equal(*(weights(tmp_path / name)["bert.pooler.dense.weight"] for name in ("before", "after")))


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_checkpoint_as_the_hub_has_it(family, data, treebank, tmp_path, capsys, monkeypatch):
    """Its tokenizer's config is nearly empty, and its own config is from an old transformers and names no class."""
    before, after = stored(f"{family}ForMaskedLM", data, tmp_path / "before"), tmp_path / "after"
    if family == "Roberta":
        pieces = ByteLevelBPETokenizer()
        pieces.train([str(treebank)], 400, special_tokens=["<pad>", "<s>", "</s>", "<unk>", "<mask>"])
        (before / "tokenizer.json").unlink()
        pieces.save_model(str(before))
    (before / "tokenizer_config.json").write_text('{"model_max_length": 38}')
    edit_json(before / "config.json", "architectures", "dtype", torch_dtype="float16", gradient_checkpointing=False)
    flags = [f"--train_file={treebank}", f"--cache_dir={tmp_path}", "--max_seq_length=32", *SMALL_BATCHES]
    record = pretrain(after, *flags, f"--model_name_or_path={before}", "--syntax_loss=1", "--max_steps=2")
    assert record["finished"] and "uas" in record["stages"]["2"]["validation"]
    assert weights(after).keys() == weights(before).keys()
    edit_json(before / "config.json", "torch_dtype", dtype="float32", architectures=[f"{family}ForMaskedLM"])
    assert json.loads((after / "config.json").read_text()) == json.loads((before / "config.json").read_text())
    monkeypatch.chdir(after)
    exec(re.search("```python(.*?)```", (after / "README.md").read_text(), re.DOTALL)[1], {})
    assert "token_str" in capsys.readouterr().out


@pytest.mark.parametrize("family, head", [("Bert", "Sequence"), ("ModernBert", "Sequence"), ("Roberta", "Token")])
def test_a_classifier_loses_the_head_that_no_longer_fits(family, head, data, flags, tmp_path, capsys):
    before = stored(f"{family}For{head}Classification", data, tmp_path / "before", num_labels=3)
    pretrain(after := tmp_path / "after", *flags, f"--model_name_or_path={before}")
    config = json.loads((after / "config.json").read_text())
    assert config["architectures"] == [f"{family}Model"] and "id2label" not in config
    assert not [key for key in weights(after) if re.match("classifier|head", key)]
    assert "head for its task is left out" in capsys.readouterr().out
    (tmp_path / "new.txt").write_text("A text.")
    files = [f"--input_file={tmp_path / 'new.txt'}", f"--output_file={tmp_path / 'labels.csv'}"]
    assert "finetune" in error_of(capsys, "predict", f"--model_name_or_path={after}", *files)


def test_teaching_goes_on_with_its_objective_and_both_heads(data, flags, tmp_path):
    before = stored("BertModel", data, tmp_path / "before")
    first = pretrain(tmp_path / "first", *flags, f"--model_name_or_path={before}", "--syntax_loss=1")
    second = pretrain(
        tmp_path / "second", *flags, f"--model_name_or_path={tmp_path / 'first'}", "--eval_on_start", "--seed=2"
    )
    start, end = second["stages"]["2"]["history"][0], first["stages"]["2"]["validation"]
    assert {name: start[f"eval_{name}"] for name in end} == pytest.approx(end)


@pytest.mark.parametrize(
    "name, settings, flag, message",
    [
        ("MPNetModel", {}, "--muon", "leave out --muon"),
        ("MPNetModel", {}, "--gradient_checkpointing", "leave out --gradient_checkpointing"),
        ("LongformerForMaskedLM", {"attention_window": 4}, "--seed=1", "head needs more than the last states"),
        ("RobertaModel", {"max_position_embeddings": 32}, "--seed=1", "takes at most 31 tokens"),
    ],
)
def test_what_a_family_cannot_do_is_refused(data, flags, tmp_path, capsys, name, settings, flag, message):
    model = stored(name, data, tmp_path / "model", **settings)
    flags = [*flags, f"--model_name_or_path={model}", f"--output_dir={tmp_path / 'out'}", flag]
    assert message in error_of(capsys, "pretrain", *flags)


@pytest.mark.slow
def test_a_sentence_transformer_keeps_its_files_and_loads_without_this_package(data, flags, tmp_path):
    before, after = tmp_path / "before", tmp_path / "after"
    SentenceTransformer(str(stored("BertModel", data, tmp_path / "bert")), device="cpu").save(str(before))
    record = pretrain(after, *flags, f"--model_name_or_path={before}")
    assert "uas" not in record["stages"]["2"]["validation"] and record["flags"]["learning_rate"] < 1e-3
    for name in ("modules.json", "1_Pooling/config.json", "sentence_bert_config.json", "tokenizer_config.json"):
        assert (after / name).read_bytes() == (before / name).read_bytes()
    old, new = (SentenceTransformer(str(folder), device="cpu").encode("a list") for folder in (before, after))
    assert 0 < abs(old - new).max() < 1
    card = ModelCard.load(after / "README.md")
    assert card.data.library_name == "sentence-transformers"
    script = (
        "import sys; sys.modules['modeling_dacbert'] = None; from transformers import AutoModel, AutoTokenizer;"
        "AutoModel.from_pretrained('.')(**AutoTokenizer.from_pretrained('.')('a list', return_tensors='pt'))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=after, check=True, capture_output=True)


@pytest.mark.parametrize(
    "kind, settings, message",
    [
        ("gpt2", {}, "this gpt2 is a decoder"),
        ("bert", {"is_decoder": True}, "this bert is a decoder"),
        ("t5", {}, "t5 is an encoder-decoder"),
        ("bart", {}, "bart is an encoder-decoder"),
        ("vit", {}, "no masked language model for vit"),
    ],
)
def test_other_models_are_refused_by_name(flags, tmp_path, capsys, kind, settings, message):
    AutoConfig.for_model(kind, **settings).save_pretrained(tmp_path / "model")
    flags = [*flags, f"--model_name_or_path={tmp_path / 'model'}", f"--output_dir={tmp_path / 'out'}"]
    assert message in error_of(capsys, "pretrain", *flags)


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--recipe=syntax-tiny", "trains from scratch"),
        ("--hidden_size=64", "--hidden_size 64 does not fit"),
        ("--stage=1", "has no stage 1"),
        ("--seed=1", "takes at most 20 tokens, but the rows have 32"),
    ],
)
def test_flags_that_do_not_suit_a_trained_encoder(data, flags, tmp_path, capsys, flag, message):
    model = stored("BertModel", data, tmp_path / "model", max_position_embeddings=20)
    flags = [*flags, f"--model_name_or_path={model}", f"--output_dir={tmp_path / 'out'}", flag]
    assert message in error_of(capsys, "pretrain", *flags)


@pytest.fixture
def sentence_encoder(data, tmp_path):
    SentenceTransformer(str(stored("BertModel", data, tmp_path / "bert")), device="cpu").save(str(tmp_path / "before"))
    return tmp_path / "before"


def test_by_default_a_sentence_encoder_keeps_its_vectors(sentence_encoder, flags, tmp_path, monkeypatch):
    flags = [*flags, f"--model_name_or_path={sentence_encoder}", "--syntax_loss=1", "--learning_rate=2e-2"]
    flags += ["--max_steps=20", "--per_device_train_batch_size=8", "--eval_strategy=no", "--save_strategy=no"]
    monkeypatch.setitem(cards._ENVIRONMENT.globals, "FEWEST_ROWS", 1)
    record = pretrain(tmp_path / "kept", *flags)
    pretrain(tmp_path / "free", *flags, "--keep_vectors=0")
    texts = ["a list of names", "the value is returned", "class"]
    old, kept, free = (
        SentenceTransformer(str(tmp_path / name), device="cpu").encode(texts, normalize_embeddings=True)
        for name in ("before", "kept", "free")
    )
    assert 3 * (1 - (old * kept).sum(axis=1).mean()) < 1 - (old * free).sum(axis=1).mean()
    assert 0.9 < (cosine := record["stages"]["2"]["validation"]["cosine_to_original"]) < 1

    of_kept, of_free = ((tmp_path / name / "README.md").read_text() for name in ("kept", "free"))
    assert f"mean cosine to those is {cosine:.3f}" in of_kept and "no objective kept them" not in of_kept
    assert "no objective kept them" in of_free and "cosine" not in of_free
    tables = [weights(tmp_path / name)["embeddings.word_embeddings.weight"] for name in ("before", "kept", "free")]
    assert torch.equal(tables[0], tables[1]) and not torch.equal(tables[0], tables[2])
    assert json.loads((tmp_path / "kept/config.json").read_text())["hidden_dropout_prob"] == 0.1


@pytest.mark.parametrize("name, dropout", [("BertModel", {}), ("ModernBertModel", {"attention_dropout": 0.3})])
def test_dropout_does_not_count_as_drift(name, dropout, data, tmp_path):
    start = Encoder.open(str(stored(name, data, tmp_path, **dropout)))
    term = KeptVectors(10, start.pooling())
    term.build(Setup(encoder := start.load(AutoModel).train(), data.tokenizer, None))
    ids = torch.arange(5, 69).view(2, 32)
    batch = Encoded(encoder(ids)[0], ids, torch.full_like(ids, -100), None, encoder)
    assert term(batch).item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    "given, unmasked_share, token_loss",
    [
        ({"syntax_loss": 1}, 1, 0.1),
        ({"syntax_loss": 1, "unmasked_share": 0.5, "token_loss": 2}, 0.5, 2),
        ({"syntax_loss": 1, "keep_vectors": 0}, 0, 1),
        ({}, 0, 1),
    ],
)
def test_a_sentence_encoder_learns_trees_without_masks(sentence_encoder, given, unmasked_share, token_loss):
    args = pretraining_settings({"model_name_or_path": str(sentence_encoder), "output_dir": "out", **given}).training
    assert (args.unmasked_share, args.token_loss) == (unmasked_share, token_loss)


def test_a_kept_run_resumes_exactly_and_a_later_one_without_trees_gets_its_masks_back(
    sentence_encoder, flags, tmp_path
):
    taught = [*flags, f"--model_name_or_path={sentence_encoder}", "--syntax_loss=1", "--save_steps=1"]
    pretrain(tmp_path / "taught", *taught)
    stopped_copy(tmp_path / "taught", "checkpoint-1", tmp_path / "resumed")
    pretrain(tmp_path / "resumed", *taught)
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "taught"), rtol=0, atol=0)
    for given, wanted in (({}, (1, 0.1)), ({"syntax_loss": 0}, (0, 1))):
        later = pretraining_settings({"model_name_or_path": str(tmp_path / "taught"), "output_dir": "out", **given})
        assert (later.training.unmasked_share, later.training.token_loss) == wanted

    flags = json.loads((record := tmp_path / "taught/run.json").read_text())["flags"]
    of_release = {name: flags[name] for name in flags.keys() - {"keep_vectors", "unmasked_share", "token_loss"}}
    for stored_flags, wanted in ((flags | {"unmasked_share": 0.0}, (10, 0, 0.1)), (of_release, (10, 1, 0.1))):
        edit_json(record, flags=stored_flags)
        args = pretraining_settings({"model_name_or_path": str(record.parent), "output_dir": "out"}).training
        assert (args.keep_vectors, args.unmasked_share, args.token_loss) == wanted


def test_only_a_sentence_encoder_loses_its_masks(crammed_run):
    given = {"model_name_or_path": str(crammed_run), "output_dir": "out", "keep_vectors": 1, "syntax_loss": 1}
    args = pretraining_settings(given).training
    assert (args.unmasked_share, args.token_loss) == (0, 1)


def test_in_little_time_a_sentence_encoder_takes_small_batches(sentence_encoder, tree_data, tmp_path):
    flags = [f"--prepared_dir={tree_data.folder}", f"--model_name_or_path={sentence_encoder}", "--budget=0.1s"]
    cases = {"kept": [], "free": ["--keep_vectors=0"], "given": ["--total_batch_size=16"]}
    sizes = [pretrain(tmp_path / name, *flags, *own)["stages"]["2"]["batch_size"] for name, own in cases.items()]
    assert sizes == [4, 16, 16]


def test_the_token_loss_has_its_weight_in_training_but_not_in_the_log(data, tmp_path):
    model = AutoModelForMaskedLM.from_pretrained(stored("BertForMaskedLM", data, tmp_path))
    ids = torch.arange(5, 13)[None]
    whole, tenth = (Scaffold(model, token_weight=w)(ids, torch.arange(8), input_ids=ids) for w in (1, 0.1))
    assert tenth.token_loss == whole.token_loss == whole.loss and tenth.loss == 0.1 * whole.loss
