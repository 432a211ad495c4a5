import html
import json
import re
import shutil

import pytest
from huggingface_hub import ModelCard, ModelCardData
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from transformers import AutoModelForSequenceClassification, ModernBertConfig

from base_dacbert.checkpoints.finetuning_records import FinetuningRecord, Run, SplitFacts
from base_dacbert.checkpoints.run_record import RowCounts, RunRecord, TreeSample
from model_cards.cards import CardOptions, _finetuning_results, as_text, model_card
from model_cards.curves import plot_curves
from tests.support import SMALL, pretrain, read_record, saved

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = "<img src=x onerror=alert(1)> [a](http://b) | **c** `d` {{ 7*7 }}\n# e"


def card_of(folder):
    return ModelCard.load(folder / "README.md")


def test_a_card_states_its_own_run(finished_run):
    card, record = card_of(finished_run), read_record(finished_run)
    stage = record["stages"]["2"]
    assert (card.data.pipeline_tag, card.data.library_name, card.data.license) == ("fill-mask", "transformers", None)
    assert {r.metric_type: r.metric_value for r in card.data.eval_results} == pytest.approx(
        stage["validation"], abs=1e-4
    )
    assert all("unmasked text" in result.metric_name for result in card.data.eval_results)
    processor = "1 x " + re.match(r"\w+", record["hardware"]["device"])[0]
    for fact in (f"{stage['tokens']:,}", f"{stage['validation']['loss']:.3f}", "to step 8", processor, "reference.txt"):
        assert fact in card.text
    assert record["data"]["parser"] in card.text
    assert "(curves.png)" in card.text
    assert str(finished_run.parent.parent) not in str(card)


def test_each_step_has_a_card_with_only_its_own_results(data, tmp_path):
    flags = ["--architecture=crammed", "--max_steps=3", "--save_steps=1", "--eval_steps=2", "--save_total_limit=0"]
    record = pretrain(tmp_path, f"--prepared_dir={data.folder}", *SMALL, *flags, "--license=mit")
    first, second, final = map(card_of, (tmp_path / "checkpoint-1", tmp_path / "checkpoint-2", tmp_path))
    at_step_2 = next(entry["eval_loss"] for entry in record["stages"]["2"]["history"] if "eval_loss" in entry)
    assert (first.data.eval_results, "not validated" in first.text, first.data.license) == (None, True, "mit")
    assert second.data.eval_results[0].metric_value == round(at_step_2, 4)
    assert ("middle of a run" in second.text, "middle of a run" in final.text) == (True, False)
    assert not re.search("spacy|unmasked", str(final), re.I)


def test_stage_1s_card_has_each_submodels_accuracy(finished_run):
    card = card_of(finished_run / "stage1")
    name = "Masked-token accuracy (POBJ, within chunks, leaky: chunks from the unmasked text)"
    assert name in [result.metric_name for result in card.data.eval_results]
    assert "--model_name_or_path" in card.text


def test_a_fine_tuned_card_names_its_base_and_keeps_text_as_text(finished_run, tokenizer, tmp_path):
    labels = {0: HOSTILE, 1: "plain"}
    AutoModelForSequenceClassification.from_pretrained(finished_run, id2label=labels).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    history = [{"step": 1, "eval_f1": 0.111}, {"step": 2, "eval_f1": 0.875, "eval_runtime": 3.5}]
    state = {"global_step": 2, "best_model_checkpoint": None, "log_history": history}
    (tmp_path / "trainer_state.json").write_text(json.dumps(state))

    card = ModelCard(model_card(tmp_path, "weights", CardOptions(), with_curves=False).text)
    assert ('Its base model is "out".' in card.text, card.data.base_model) == (True, None)
    assert ("0.875" in card.text, "0.111" in card.text, "runtime" in card.text) == (True, False, False)
    assert html.escape(" ".join(HOSTILE.split())) in MARKDOWN.render(card.text)
    named = ModelCard(model_card(tmp_path, "weights", CardOptions(base_model="owner/base"), with_curves=False).text)
    assert named.data.base_model == "owner/base"


@pytest.mark.parametrize(
    ("task", "scores", "hub_splits"),
    [
        ("mnli", {"MNLI-m": 0.75, "MNLI-mm": 0.5}, ["validation_matched", "validation_mismatched"]),
        ("rte", {"RTE": 0.625}, ["validation"]),
    ],
)
def test_each_dev_set_keeps_its_own_score_under_the_hubs_name_for_it(task, scores, hub_splits):
    splits = dict.fromkeys(scores, SplitFacts(rows=80, rows_read=80, is_subset=False))
    run = Run.model_construct(scores=scores)
    record = FinetuningRecord.model_construct(task=task, is_glue=True, metric="accuracy", splits=splits, run=run)
    metadata = ModelCardData(model_name="tuned", eval_results=_finetuning_results(record, "text-classification"))
    results = ModelCard(f"---\n{metadata.to_yaml()}\n---\n").data.eval_results
    assert [(result.dataset_name, result.metric_value) for result in results] == list(scores.items())
    assert [result.dataset_split for result in results] == hub_splits


@given(st.text(st.sampled_from(list("\\`*_[]()<>&#|~!;:/@$ \na1é")), min_size=1).filter(str.strip))
@example(HOSTILE)
def test_any_text_renders_as_itself_in_a_table(text):
    (cell,) = re.findall("<td>(.*)</td>", MARKDOWN.render(f"| a |\n| - |\n| {as_text(text)} |"))
    assert "<" not in cell
    assert html.unescape(cell) == " ".join(text.split())


def test_a_users_readme_is_never_replaced(finished_run, data, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "out")
    again = [f"--prepared_dir={data.folder}", *SMALL, "--max_steps=1", "--overwrite_output_dir"]
    pretrain(folder, *again)
    assert "to step 1 |" in card_of(folder).text
    (folder / "README.md").write_text("Mine.")
    pretrain(folder, *again)
    assert (folder / "README.md").read_text() == "Mine."


@pytest.fixture
def syntax_run(crammed_run):
    """The record of a run with trees."""
    run = RunRecord.read(crammed_run / "run.json")
    rows = RowCounts(train=100, validation=40)
    run.data.trees = TreeSample(
        source="a parser", words=900, rows=rows, targets_per_row=9, relations=["a"], classes=["b"]
    )
    run.flags.syntax_loss = 0.25
    run.last_stage.validation |= {"uas": 0.625, "las": 0.5, "long_loss": 7.0}
    run.last_stage.history[-1] |= {"eval_uas": 0.625, "eval_las": 0.5}
    return run


def curves_of(run, monkeypatch):
    """Each plot's lines, by its title."""
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.append(figure))
    plot_curves(run, None)
    return {axes.get_title(): [list(line.get_ydata()) for line in axes.lines] for axes in figures[0].axes}


def test_a_stock_model_from_scratch_needs_no_code_and_has_no_base(syntax_run, tmp_path, monkeypatch):
    ModernBertConfig(architectures=["ModernBertForMaskedLM"], pretrained_with="dacbert").save_pretrained(tmp_path)
    saved(tmp_path, "tokenizer_config.json", "{}")
    card = ModelCard(model_card(tmp_path, "weights", CardOptions(), True, syntax_run).text)
    assert "pretrained from scratch" in card.text and "62.5% of the words' heads" in card.text
    assert not re.search("trust_remote_code|taught|base model|Crammed|stage 2", card.text, re.I)
    assert (card.data.pipeline_tag, card.data.base_model) == ("fill-mask", None)
    assert {result.metric_type for result in card.data.eval_results} == {"loss", "accuracy"}
    assert curves_of(syntax_run, monkeypatch)["attachment scores"] == [[0.625], [0.5]]


def test_a_score_from_a_handful_of_rows_is_not_published(syntax_run, crammed_run, monkeypatch):
    def card():
        return ModelCard(model_card(crammed_run, "weights", CardOptions(), True, syntax_run).text)

    loss = f"{syntax_run.last_stage.validation['loss']:.3f}"
    syntax_run.data.trees.rows.validation = 3
    assert (loss in card().text, "62.5%" in card().text) == (True, False)
    assert "attachment scores" not in curves_of(syntax_run, monkeypatch)
    syntax_run.flags.max_eval_samples = 1
    assert (loss in card().text, "curves.png" in card().text, card().data.eval_results) == (False, False, None)
    assert "only 1 row," in card().text

    splits = {"RTE": SplitFacts(rows=8, rows_read=8, is_subset=False)}
    tuning = FinetuningRecord.model_construct(splits=splits, run=Run.model_construct(scores={"RTE": 1.0}))
    assert _finetuning_results(tuning, "text-classification") == []
