"""The lines that users of other encoders already know."""

import copy

import datasets
import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from sentence_transformers import SentenceTransformer
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from torch.testing import assert_close
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    DataCollatorForLanguageModeling,
    DataCollatorForMultipleChoice,
    DataCollatorForTokenClassification,
    DataCollatorWithFlattening,
    Trainer,
    TrainingArguments,
    pipeline,
)

import modeling_dacbert
from modeling_dacbert import (
    DacbertForChunkMaskedLM,
    DacbertForMaskedLM,
    DacbertForMultipleChoice,
    DacbertForQuestionAnswering,
    DacbertForSequenceClassification,
    DacbertForTokenClassification,
    DacbertModel,
)
from preprocessing.rows.vocabulary import as_dacbert_tokenizer
from tests.modeling_dacbert.auto_classes import AUTO_CLASSES
from tests.support import random_batch, small_model

TEXTS = ["The function returns a value.", "It is true.", "Names refer to objects in the module.", "We call the method."]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture
def checkpoint(tokenizer, tmp_path):
    folder = tmp_path / "pretrained"
    small_model().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def task(name, tokenizer):
    """A model, its examples, and the stock collator for them."""
    encoded = [dict(tokenizer(text)) for text in TEXTS]
    sequence_labels = {
        "classification": (3, [0, 2, 1, 2]),
        "regression": (1, [0.5, 2.0, 1.0, 4.0]),
        "multi-label": (2, [[1.0, 0.0], [1.0, 1.0], [0.0, 0.0], [0.0, 1.0]]),
    }
    if name in sequence_labels:
        num_labels, labels = sequence_labels[name]
        model = small_model(DacbertForSequenceClassification, num_labels=num_labels)
        return model, [row | {"label": label} for row, label in zip(encoded, labels, strict=True)], None
    if name == "answers":
        return (
            small_model(DacbertForQuestionAnswering),
            [r | {"start_positions": 1, "end_positions": 3} for r in encoded],
            None,
        )
    if name == "choices":
        rows = [dict(tokenizer([text] * 3, TEXTS[:3])) | {"label": i % 3} for i, text in enumerate(TEXTS)]
        return small_model(DacbertForMultipleChoice), rows, DataCollatorForMultipleChoice(tokenizer)
    kind = {"tokens": DacbertForTokenClassification, "masks": DacbertForMaskedLM}[name]
    rows = [row | {"labels": [-100, *(i % 2 for i in row["input_ids"][1:])]} for row in encoded]
    return small_model(kind), rows, DataCollatorForTokenClassification(tokenizer)


def trainer(model, rows, tokenizer, folder, collator=None, **settings):
    args = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, max_grad_norm=0, **{"max_steps": 1} | settings)
    return Trainer(model, args, collator, datasets.Dataset.from_list(rows), processing_class=tokenizer)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["classification", "regression", "multi-label", "answers", "choices", "tokens", "masks"]
)
def test_a_plain_trainer_accumulates_to_the_full_batch(name, tokenizer, tmp_path):
    model, rows, collator = task(name, tokenizer)
    if name == "answers":  # padding takes part in the softmax, as it does in every transformers model
        rows = [tokenizer.pad(row, padding="max_length", max_length=24).data for row in rows]
    results = []
    for size in (4, 1):
        settings = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 4 // size}
        run = trainer(
            copy.deepcopy(model), rows, tokenizer, tmp_path, collator, optim="sgd", learning_rate=1, **settings
        )
        results.append((run.train().training_loss, run.model.state_dict()))
    assert_close(*results, **CLOSE)
    assert not torch.equal(run.model.model.agreement.norm.bias, model.model.agreement.norm.bias)
    expected = run.model.eval()(**run.data_collator(copy.deepcopy(rows))).loss.item()
    assert run.evaluate(run.train_dataset)["eval_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["classification", "answers", "choices", "tokens", "masks"])
def test_a_plain_trainer_keeps_the_syntax_baselines_input(name, tokenizer, tmp_path):
    tokenizer = as_dacbert_tokenizer(tokenizer, parse_field="syntax_ids")
    model, rows, collator = task(name, tokenizer)
    model = small_model(type(model), agreement_types=[], num_masks=1, num_labels=3)
    run = trainer(model, rows, tokenizer, tmp_path, collator)
    batch = dict(run.data_collator(copy.deepcopy(rows)))
    with_trees = model(**batch).loss.item()
    without = model(**batch | {"syntax_ids": torch.zeros_like(batch["syntax_ids"])}).loss.item()
    assert run.train().training_loss == pytest.approx(with_trees, rel=1e-4)
    assert without != pytest.approx(with_trees, rel=1e-4)


def test_float_classes_are_refused_and_integers_then_work():
    model, batch = small_model(DacbertForSequenceClassification), random_batch()
    with pytest.raises(ValueError, match="integer labels"):
        model(**batch | {"labels": torch.tensor([0.0, 1.0, 1.0])})
    outputs = model(**batch | {"labels": torch.tensor([0, 1, 1])})
    assert_close(outputs.loss, cross_entropy(outputs.logits, torch.tensor([0, 1, 1])))


def test_the_losses_are_the_standard_ones():
    batch = random_batch()
    del batch["labels"]
    for num_labels, labels, loss in [
        (3, torch.tensor([0, 2, 1]), cross_entropy),
        (1, torch.tensor([[0.5], [2.0], [1.0]]), mse_loss),
        (2, torch.eye(3, 2), binary_cross_entropy_with_logits),
    ]:
        outputs = small_model(DacbertForSequenceClassification, num_labels=num_labels)(**batch, labels=labels)
        assert_close(outputs.loss, loss(outputs.logits, labels))
    starts, ends = torch.tensor([1, 2, 99]), torch.tensor([3, 4, 99])
    outputs = small_model(DacbertForQuestionAnswering)(**batch, start_positions=starts, end_positions=ends)
    halves = cross_entropy(outputs.start_logits[:2], starts[:2]), cross_entropy(outputs.end_logits[:2], ends[:2])
    assert_close(outputs.loss, sum(halves) / 2)


def test_choices_are_scored_one_by_one(tokenizer):
    model, rows, collator = task("choices", tokenizer)
    logits = model(**collator(rows)).logits
    alone = tokenizer(TEXTS[2], TEXTS[1], return_tensors="pt")
    assert logits.shape == (4, 3)
    assert_close(logits[2, 1], model(**{name: values[None] for name, values in alone.items()}).logits[0, 0], **CLOSE)


def test_pooling_finds_the_first_token_under_left_padding(tokenizer):
    model = small_model(DacbertForSequenceClassification)
    left, right = (tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="pt") for side in ("left", "right"))
    assert_close(model(**left).logits, model(**right).logits, **CLOSE)


def test_the_language_modelling_collator(tokenizer):
    batch = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5, seed=1)([tokenizer(text) for text in TEXTS])
    assert torch.equal(batch["chunk_lengths"], tokenizer(TEXTS, padding=True, return_tensors="pt")["chunk_lengths"])
    outputs = small_model()(**batch)
    assert_close(outputs.loss, cross_entropy(outputs.logits.flatten(0, 1), batch["labels"].flatten()))


@pytest.mark.parametrize("types", [["SV"], []])
def test_a_flattening_collator_is_refused(tokenizer, types):
    with pytest.raises(ValueError, match="packed"):
        small_model(agreement_types=types)(**DataCollatorWithFlattening()([tokenizer(text) for text in TEXTS]))


@pytest.mark.parametrize("name", ["fill-mask", "text-classification", "token-classification", "feature-extraction"])
def test_a_batched_pipeline_equals_one_text_at_a_time(checkpoint, name):
    run = pipeline(name, model=checkpoint, device="cpu")
    texts = [text.replace(".", " [MASK].") for text in TEXTS]

    def scores(result):
        if name == "feature-extraction":
            return torch.tensor(result)[0, :5]
        return torch.tensor([float(item["score"]) for item in ([result] if isinstance(result, dict) else result)])

    alone = [scores(result) for result in run(texts, batch_size=1)]
    assert all(len(result) for result in alone)
    assert_close([scores(result) for result in run(texts, batch_size=3)], alone, **CLOSE)


@pytest.mark.parametrize("auto_class", AUTO_CLASSES)
def test_each_auto_class_loads_the_pretrained_encoder(checkpoint, auto_class):
    model = getattr(transformers, auto_class).from_pretrained(checkpoint)
    assert type(model) is getattr(modeling_dacbert, AUTO_CLASSES[auto_class])
    assert_close(model.base_model.state_dict(), small_model().model.state_dict())
    for name, weight in model.named_parameters():  # a new head is initialised, not left empty
        if weight.ndim > 1 and not name.startswith("model.") and model.base_model is not model:
            assert weight.std().item() == pytest.approx(model.config.initializer_range, rel=0.5)


def test_the_submodels_of_stage_1_load_into_any_head(tmp_path):
    stage1 = small_model(DacbertForChunkMaskedLM)
    stage1.save_pretrained(tmp_path)
    for auto_class in (AutoModel, AutoModelForMaskedLM):
        assert_close(
            auto_class.from_pretrained(tmp_path).base_model.submodels.state_dict(), stage1.submodels.state_dict()
        )


@pytest.mark.parametrize("kind", [DacbertForMaskedLM, DacbertForChunkMaskedLM, DacbertForTokenClassification])
@pytest.mark.parametrize("shared", [False, True])
def test_resizing_the_vocabulary(kind, shared, tmp_path):
    model, batch = small_model(kind, share_embeddings=shared), random_batch()
    batch["labels"] = batch["labels"].clamp(max=1)
    model.resize_token_embeddings(610, pad_to_multiple_of=8)
    tables = [module for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    before = [m for m in small_model(kind, share_embeddings=shared).modules() if isinstance(m, torch.nn.Embedding)]
    assert {table.num_embeddings for table in tables} == {616}
    assert_close([table.weight[:600] for table in tables], [table.weight for table in before])
    batch["input_ids"][:, ::2] = 609
    model.save_pretrained(tmp_path)
    assert_close(kind.from_pretrained(tmp_path)(**batch).loss, model(**batch).loss)


@pytest.mark.parametrize("settings", [{"agreement_types": []}, {"share_embeddings": True}], ids=str)
def test_inputs_embeds_with_a_single_table(settings):
    model, batch = small_model(**settings), random_batch()
    embeds = model.get_input_embeddings()(batch["input_ids"])
    assert_close(model(**batch | {"input_ids": None}, inputs_embeds=embeds).logits, model(**batch).logits)


def test_a_sentence_transformer(checkpoint, tokenizer, tmp_path):
    model = SentenceTransformer(checkpoint, device="cpu")
    encoder = DacbertModel.from_pretrained(checkpoint)
    expected = torch.cat([encoder(**tokenizer(text, return_tensors="pt"))[0].mean(dim=1) for text in TEXTS])
    assert_close(model.encode(TEXTS, convert_to_tensor=True), expected, **CLOSE)
    model.save(str(tmp_path / "wrapped"), create_model_card=False)
    reloaded = SentenceTransformer(str(tmp_path / "wrapped"), device="cpu")
    assert_close(reloaded.encode(TEXTS, convert_to_tensor=True), expected, **CLOSE)


def test_a_lora_adapter(checkpoint, tokenizer, tmp_path):
    def base():
        return AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=3)

    model = get_peft_model(base(), LoraConfig(task_type="SEQ_CLS", target_modules=["qkv_proj", "o_proj"]))
    trainer(model, task("classification", tokenizer)[1], tokenizer, tmp_path, max_steps=3, learning_rate=0.05).train()
    assert any(weight.any() for name, weight in model.named_parameters() if "submodels" in name and "lora_B" in name)
    model.save_pretrained(tmp_path / "adapter")
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    merged = PeftModel.from_pretrained(base(), tmp_path / "adapter").merge_and_unload()
    assert_close(merged(**inputs).logits, model.eval()(**inputs).logits, **CLOSE)


def test_a_compiled_model_is_saved_like_any_other(checkpoint, tokenizer, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=3)
    run = trainer(model, task("classification", tokenizer)[1], tokenizer, tmp_path, torch_compile_backend="eager")
    run.train()
    loaded = AutoModelForSequenceClassification.from_pretrained(tmp_path / "checkpoint-1")
    assert_close(loaded.state_dict(), model.state_dict())
    assert set(loaded.config.auto_map) == {"AutoConfig", *AUTO_CLASSES}
    assert (tmp_path / "checkpoint-1" / "auto_dacbert.py").exists()
    assert loaded.config.started_from == "pretrained"


@pytest.mark.parametrize("reentrant", [True, False])
def test_adapters_of_the_submodels_get_gradients_under_checkpointing(reentrant):
    def adapter_gradients(checkpointing):
        model = small_model()
        if checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        model = get_peft_model(model, LoraConfig(target_modules=["qkv_proj"], init_lora_weights=False)).train()
        model(**random_batch()).loss.backward()
        return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}

    expected = adapter_gradients(checkpointing=False)
    assert any("submodels" in name for name in expected)
    assert_close(adapter_gradients(checkpointing=True), expected, **CLOSE)


@pytest.mark.parametrize("kind", [DacbertForSequenceClassification, DacbertForTokenClassification])
@pytest.mark.parametrize("given, rate", [(None, 0.1), (0, 0), (0.4, 0.4)])
def test_classifier_dropout_overrides_the_hidden_dropout(kind, given, rate):
    model = small_model(kind, hidden_dropout_prob=0.1, classifier_dropout=given)
    head = [module for name, module in model.named_modules() if name in ("dropout", "classifier.dropout")]
    assert [module.p for module in head] == [rate]
