from types import SimpleNamespace as Facts

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from base_dacbert.errors import InputError
from tasks_dacbert.glue import AVERAGED, GlueTexts
from tasks_dacbert.roles import Roles
from tasks_dacbert.task import Split, Task
from tasks_dacbert.text import Texts
from tasks_dacbert.text_labels import ONE_CLASS, SCORES, SEVERAL
from training_dacbert.finetuning.reports import Ablation, score_table
from training_dacbert.finetuning.sweep import describe_task

# The paper's own Table 4, and the average that it prints for each model.
SPLITS = ("RTE", "CoLA", "MRPC", "MNLI-m", "MNLI-mm", "QQP", "SST-2", "STS-B", "QNLI")
TABLE_4 = {
    "77.41": (54.39, 41.53, 84.70, 81.85, 82.21, 86.78, 91.59, 84.13, 89.48),
    "72.21": (54.63, 15.01, 81.62, 79.09, 79.24, 85.67, 88.61, 81.44, 84.62),
    "78.24": (57.52, 42.48, 86.96, 81.87, 82.24, 86.93, 91.74, 85.10, 89.32),
}


def task_of(metric, labels, classes=2, kind=Texts):
    split = Split("dev.tsv", [("a",)] * len(labels), list(labels))
    return Task(kind(tuple(map(str, range(classes))), metric, ONE_CLASS if classes else SCORES), split, {"t": split})


@pytest.mark.parametrize(
    "metric, classes, expected",
    [
        ("accuracy", 3, metrics.accuracy_score),
        ("f1", 2, metrics.f1_score),
        ("f1", 3, lambda *pair: metrics.f1_score(*pair, average="macro")),
        ("matthews", 2, metrics.matthews_corrcoef),
        ("pearson", 0, lambda *pair: stats.pearsonr(*pair).statistic),
        ("spearman", 0, lambda *pair: stats.spearmanr(*pair).statistic),
    ],
)
@pytest.mark.parametrize("kind", [Texts, GlueTexts])
def test_metrics_equal_the_libraries(metric, classes, expected, kind):
    generator = np.random.default_rng(0)
    gold, predicted = (generator.integers(classes, size=(2, 200)) if classes else generator.random((2, 200))).tolist()
    task = task_of(metric, gold, classes, kind)
    assert task.kind.score(task.train, predicted) == pytest.approx(expected(gold, predicted), abs=1e-12)


def test_f1_counts_each_of_several_labels_and_each_labelled_argument():
    texts = Split("dev", [], [(0, 1), (2,), ()])
    assert Texts(("a", "b", "c"), "micro_f1", SEVERAL).score(texts, [(0,), (1, 2), (1,)]) == pytest.approx(2 * 2 / 7)
    roles = Split("dev", [], [("ARG0", "_", "ARG1"), ("ARGA", "_", "_")])
    assert Roles(("_", "ARG0", "ARG1")).score(roles, [{0: "ARG0", 2: "ARG0"}, {}]) == pytest.approx(2 * 1 / (3 + 2))


def majority_scores(task):
    return describe_task(task, task).majority


def test_undefined_metrics_get_no_number():
    assert majority_scores(task_of("pearson", [0.5, 1.0, 1.0], 0)) == {"t": None}
    assert majority_scores(task_of("f1", [0, 1, 1])) == {"t": pytest.approx(0.8)}
    task = task_of("matthews", [1, 1])
    with pytest.raises(InputError, match=r"dev\.tsv: matthews is undefined"):
        task.kind.check(task.train)


def table_of(scores_by_model, subset=None, rates=(4e-5,)):
    """One task for each dev set, and one run for each of a model's lists of scores."""
    names = next(iter(scores_by_model.values()))[0]

    def task(name):
        splits = {"train": Facts(rows=9, is_subset=name == subset), name: Facts(is_subset=False)}
        return Facts(metric="m", majority={name: 0.5}, splits=splits, majority_errors={}, dev_file=None, is_glue=True)

    tasks = {name: task(name) for name in names}
    chosen = {
        model: {
            n: [Facts(scores={n: run[n]}, problems={}, cuts=[], notes=[], learning_rate=rates[0]) for run in runs]
            for n in names
        }
        for model, runs in scores_by_model.items()
    }
    return score_table(tasks, chosen, list(rates), {})


def test_the_average_is_the_papers_and_is_called_glue_only_when_it_is():
    assert set(SPLITS) == set(AVERAGED)
    runs = {
        name: [dict(zip(SPLITS, np.divide(row, 100), strict=True)) | {"WNLI": 0.1}] for name, row in TABLE_4.items()
    }
    header, majority, *rows = table_of(runs, subset="WNLI").rows
    assert (header[-1], majority[0]) == ("GLUE", "majority class")
    assert [row[-1] for row in rows] == list(TABLE_4)
    partial = table_of(runs, subset="QQP")
    assert (partial.rows[0][-1], "QQP*" in partial.rows[0], "not the GLUE score" in str(partial)) == (
        "mean of 9",
        True,
        True,
    )


def test_deviation_undefined_scores_and_a_picked_rate():
    table = table_of({"a|<b>": [{"RTE": 0.5, "STS-B": 0.1}, {"RTE": 0.7, "STS-B": None}]}, rates=(1e-4, 1e-5))
    assert table.rows[2] == ["a|<b>", "60.00 ± 14.14", "undefined", "undefined"]
    assert "picked among 2 on the dev set" in str(table)
    assert r"| a\|&lt;b&gt;" in table.markdown()
    assert "<b>" not in table.markdown()


def test_a_share_of_no_score_is_not_shown():
    ablation = Ablation("t", {"RTE": 0.5, "CoLA": 0.0}, {"RTE": 0.5, "CoLA": 0.0}, {"SV": {"RTE": 0.4, "CoLA": 0.1}})
    assert ablation.table().rows[3] == ["without SV", "40.00 (80.0%)", "10.00"]
