import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModelForMaskedLM

from dacbert.cli import main
from model_cards import cards
from modeling_dacbert import DacbertModel
from tests.support import SMALL, SMALL_BATCHES, error_of, gradients, pretrain, small_model, stopped_copy, weights
from training_dacbert.pretraining.arguments import ModelArguments
from training_dacbert.pretraining.batches import Masker, MixedBatches, TrainingBatches, WrongTrees, masked_lm_inputs
from training_dacbert.pretraining.models import build_config, fit_to_data
from training_dacbert.pretraining.objectives import Setup, TreeHead
from training_dacbert.pretraining.scaffold import Scaffold


@pytest.fixture(scope="module")
def flags(tree_data):
    return [f"--prepared_dir={tree_data.folder}", *SMALL, "--architecture=crammed", "--batch_ramp_share=0"]


def batches(data, size, kind=TrainingBatches, share=0.3):
    settings = (Masker(data.tokenizer, 0.15), size, 0, 2)
    return MixedBatches(data.train, *settings, with_trees=kind(data.trees["train"], *settings), share=share)


def with_tree_head(model, data):
    head = TreeHead(weight=1.0)
    head.build(Setup(model.base_model, data.tokenizer, data.record.trees))
    return Scaffold(model, [head]).train()


def test_the_encoders_inputs_do_not_depend_on_the_trees(tree_data):
    model = small_model(agreement_types=[])
    scaffold, seen = with_tree_head(model, tree_data), []
    model.base_model.register_forward_pre_hook(lambda _, *arguments: seen.append(arguments), with_kwargs=True)
    right, wrong = (batches(tree_data, 8, kind)[0] for kind in (TrainingBatches, WrongTrees))
    assert not torch.equal(right["trees"], wrong["trees"])
    losses = [scaffold(**masked_lm_inputs(batch, model.config)) for batch in (right, wrong)]
    assert [(positional, list(named)) for positional, named in seen] == [((), ["input_ids"])] * 2
    assert torch.equal(seen[0][1]["input_ids"], seen[1][1]["input_ids"])
    assert losses[0].token_loss == losses[1].token_loss and losses[0].loss != losses[1].loss


@pytest.mark.parametrize("architecture", ["crammed", "modernbert"])
def test_a_step_with_the_syntax_loss_compiles_as_one_graph(tree_data, architecture):
    config = build_config(ModelArguments(architecture=architecture, hidden_size=16, num_hidden_layers=1))
    fit_to_data(config, tree_data, 32, is_new=True)
    model = AutoModelForMaskedLM.from_config(config)
    scaffold = with_tree_head(model, tree_data)
    inputs = masked_lm_inputs(batches(tree_data, 8)[0], model.config)
    compiled = torch.compile(scaffold, backend="eager", fullgraph=True)
    ours, expected = (gradients(scaffold, forward(**inputs).loss) for forward in (compiled, scaffold))
    torch.testing.assert_close(ours, expected)


def test_rows_with_trees_have_their_share_whatever_the_micro_batch(tree_data):
    def rows(size):
        parts = [batches(tree_data, size)[cursor] for cursor in range(0, 20, size)]
        return sorted(
            (ids.tolist(), bool(t.any())) for p in parts for ids, t in zip(p["input_ids"], p["trees"], strict=True)
        )

    assert rows(1) == rows(4) == rows(20)
    assert sum(has_trees for _, has_trees in rows(20)) == 6


@pytest.mark.slow
def test_trees_are_learned_and_wrong_ones_are_not(flags, tmp_path, monkeypatch):
    monkeypatch.setattr("model_cards.cards.FEWEST_ROWS", 1)
    monkeypatch.setitem(cards._ENVIRONMENT.globals, "FEWEST_ROWS", 1)
    longer = [*flags, "--syntax_loss=1", "--max_steps=100", "--learning_rate=1e-2", "--per_device_train_batch_size=8"]
    longer += ["--save_strategy=no", "--eval_strategy=no", "--syntax_share=1"]
    taught = pretrain(tmp_path / "taught", *longer)["stages"]["2"]["validation"]
    control = pretrain(tmp_path / "control", *longer, "--syntax_control")["stages"]["2"]["validation"]
    assert taught["uas"] >= taught["las"] > control["las"] + 0.05
    assert "trees of other text" in (tmp_path / "control" / "README.md").read_text()
    card = ModelCard.load(tmp_path / "taught" / "README.md")
    assert f"{taught['uas']:.1%} of the words' heads" in card.text and "distilled" in card.text
    assert {result.metric_type for result in card.data.eval_results} == {"loss", "accuracy"}


def test_the_result_is_a_plain_model_that_resuming_micro_batches_and_compiling_leave_alone(flags, tmp_path):
    flags = [
        *flags,
        "--syntax_loss=0.5",
        "--max_steps=4",
        "--save_steps=2",
        "--eval_strategy=no",
        "--adam_epsilon=1e-4",
    ]
    pretrain(tmp_path / "whole", *flags)
    _, report = AutoModelForMaskedLM.from_pretrained(tmp_path / "whole", output_loading_info=True)
    assert not any(report.values()) and not (tmp_path / "whole" / "heads.safetensors").exists()

    stopped_copy(tmp_path / "whole", "checkpoint-2", tmp_path / "resumed")
    pretrain(tmp_path / "resumed", *flags)
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "whole"), rtol=0, atol=0)

    pretrain(tmp_path / "other", *flags, "--per_device_train_batch_size=8", "--torch_compile_backend=eager")
    torch.testing.assert_close(weights(tmp_path / "other"), weights(tmp_path / "whole"), rtol=0, atol=1e-5)


@pytest.mark.parametrize("chunker", ["spacy", "learned"])
def test_dacbert_takes_the_target_too(treebank, tmp_path, chunker):
    flags = [f"--train_file={treebank}", f"--cache_dir={tmp_path}", "--vocab_size=300", "--max_seq_length=32", *SMALL]
    flags += [f"--chunker={chunker}", "--chunker_batch_size=4", "--max_steps=2", "--gradient_checkpointing"]
    record = pretrain(tmp_path / "out", *flags, "--syntax_loss=1", "--language=en")
    assert {"loss", "uas", "las"} <= set(record["stages"]["2"]["validation"])
    assert "uas" not in record["stages"]["1"]["validation"]
    assert DacbertModel.from_pretrained(tmp_path / "out").submodels
    cards = [(tmp_path / "out" / stage / "README.md").read_text() for stage in ("stage1", ".")]
    assert ["trained to predict dependency trees" in card for card in cards] == [False, True]


def test_the_card_names_the_language_only_if_it_is_known(treebank, tmp_path):
    flags = [f"--train_file={treebank}", f"--cache_dir={tmp_path}", "--vocab_size=300", "--max_seq_length=32", *SMALL]
    for language in ("de", None):
        named = [f"--language={language}"] if language else []
        pretrain(folder := tmp_path / str(language), *flags, *named, "--architecture=crammed", "--max_steps=1")
        card = ModelCard.load(folder / "README.md")
        assert card.data.language == language and "English" not in card.text
    further = [
        f"--model_name_or_path={tmp_path / 'de'}",
        *flags[:2],
        *SMALL_BATCHES,
        "--max_steps=1",
        "--syntax_loss=1",
    ]
    assert pretrain(tmp_path / "further", *further)["data"]["language"] == "de"


def test_the_plan_counts_the_passes_over_few_trees(flags, tree_data, tmp_path, capsys):
    main(
        [
            "pretrain",
            *flags,
            f"--output_dir={tmp_path}",
            "--syntax_loss=1",
            "--syntax_share=0.5",
            "--max_steps=10000",
            "--dry_run",
        ]
    )
    passes, said = 10_000 * 8 * 0.5 / tree_data.record.trees.rows.train, capsys.readouterr()
    assert f"and {passes:,.1f} over the rows with trees" in said.out + said.err
    assert f"read about {passes:,.0f} times" in said.out + said.err


def test_a_treebank_alone_gets_that_warning_too(treebank, tmp_path, capsys):
    flags = [f"--train_file={treebank}", f"--cache_dir={tmp_path}", "--vocab_size=300", *SMALL, "--syntax_loss=1"]
    main(
        [
            "pretrain",
            *flags,
            "--architecture=crammed",
            f"--output_dir={tmp_path / 'out'}",
            "--max_steps=10000",
            "--dry_run",
        ]
    )
    assert "learned by heart. Give more trees, or train less" in "".join(capsys.readouterr())


def test_by_default_the_trees_share_makes_them_last_and_a_resumed_run_keeps_it(flags, tree_data, tmp_path, monkeypatch):
    monkeypatch.setattr("training_dacbert.pretraining.stages.PLANNED_PASSES", 0.1)
    flags = [*flags, "--syntax_loss=1", "--max_steps=4", "--save_steps=2", "--eval_strategy=no"]
    stage = pretrain(tmp_path / "whole", *flags)["stages"]["2"]
    assert stage["tree_share"] == pytest.approx(0.1 * tree_data.record.trees.rows.train / 32, rel=0.05)
    assert stage["epochs"] == 32 / len(tree_data.train)
    stopped_copy(tmp_path / "whole", "checkpoint-2", tmp_path / "resumed")
    monkeypatch.undo()
    assert pretrain(tmp_path / "resumed", *flags)["stages"]["2"]["tree_share"] == stage["tree_share"] < 0.5


@pytest.mark.parametrize(
    "more, message",
    [
        (["--syntax_loss=1"], "has no trees for --syntax_loss"),
        (["--syntax_loss=-1"], "--syntax_loss must be at least 0"),
        (["--syntax_loss=nan"], "--syntax_loss must be at least 0"),
        (["--syntax_control"], "needs a --syntax_loss"),
        (["--syntax_loss=1", "--syntax_share=0"], "--syntax_share must be above 0"),
    ],
)
def test_refusals(data, tmp_path, capsys, more, message):
    flags = [f"--prepared_dir={data.folder}", f"--output_dir={tmp_path}", "--max_steps=1", *SMALL]
    assert message in error_of(capsys, "pretrain", *flags, *more)
