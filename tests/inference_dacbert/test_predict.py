import csv
import gzip
import json
import shutil

import datasets
import pandas as pd
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification, AutoTokenizer, pipeline

import dacbert
from base_dacbert.checkpoints.finding import model_in
from dacbert.cli import main
from inference_dacbert import runner
from preprocessing.rows.vocabulary import without_excess
from tasks_dacbert.tags import Tags
from tasks_dacbert.task import Example, Guess
from tasks_dacbert.text import Texts
from tests.support import conllu, error_of, saved

TEXTS = ["It is.", "The class has a true value in the list.", "", "=1+1", "A name, and a module. " * 30, "No"]
WORDS = ["Davis", "saw", "New", "York", "."]
TAGS = ["B-PER", "O", "B-LOC", "I-LOC", "O"]
TAGGED = "".join(f"{word}\t{tag}\n" for word, tag in zip(WORDS, TAGS, strict=True)) + "\n"
ROLES = "# sent_id = a\n" + "".join(
    "\t".join([str(number), word, *"_" * 8, "see.01" if role == "V" else "_", role]) + "\n"
    for number, (word, role) in enumerate(zip(WORDS, ["ARG0", "V", "_", "ARG1", "_"], strict=True), start=1)
)
ROLES += "\n"


def finetune(model, folder, name, content, *flags):
    task = saved(folder, name, content)
    files = [f"--{split}_file={task}" for split in ("train", "validation", "test")]
    places = [f"--model_name_or_path={model}", f"--output_dir={folder / 'out'}", f"--cache_dir={folder / 'cache'}"]
    main(["finetune", *files, *places, "--use_cpu", "--seed=1", "--max_steps=40", "--learning_rate=1e-2", *flags])
    return folder / "out"


def with_head(kind, bert, folder, **settings):
    torch.manual_seed(0)
    kind.from_pretrained(bert, **settings).save_pretrained(folder)
    AutoTokenizer.from_pretrained(bert).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def classifier(bert, tmp_path_factory):
    labels = {0: "no", 1: "=yes", 2: "maybe"}
    return with_head(AutoModelForSequenceClassification, bert, tmp_path_factory.mktemp("classifier"), id2label=labels)


@pytest.fixture(scope="module")
def tagger(bert, tmp_path_factory):
    return finetune(bert, tmp_path_factory.mktemp("tagger"), "task.conll", TAGGED * 2, "--max_seq_length=16")


@pytest.fixture(scope="module")
def labeller(bert, tmp_path_factory):
    return finetune(bert, tmp_path_factory.mktemp("roles"), "task.conllu", ROLES * 2)


@pytest.fixture(scope="module")
def expected(classifier):
    return pipeline("text-classification", str(classifier), device="cpu")(TEXTS, truncation=True, max_length=100)


def command(model, input_file, output_file, *flags):
    files = [f"--input_file={input_file}", f"--output_file={output_file}"]
    return ["predict", f"--model_name_or_path={model}", *files, "--use_cpu", *flags]


def predict(model, input_file, *flags, suffix=".jsonl"):
    output = input_file.with_name(f"predictions{suffix}")
    main(command(model, input_file, output, *flags))
    text = output.read_text(encoding="utf-8")
    return list(map(json.loads, text.splitlines())) if suffix == ".jsonl" else text


def assert_as_expected(rows, expected):
    assert [row["predicted_label"] for row in rows] == [answer["label"] for answer in expected]
    assert [row["probability"] for row in rows] == pytest.approx([answer["score"] for answer in expected], abs=1e-5)


def test_each_line_gets_the_pipelines_answer_in_its_place(classifier, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "GROUP_ROWS", 4)
    rows = predict(classifier, saved(tmp_path, "new.txt.gz", gzip.compress("\r\n".join(TEXTS).encode())))
    assert [row["text"] for row in rows] == TEXTS
    assert_as_expected(rows, expected)
    said = capsys.readouterr().out
    assert "1 of 6 rows was truncated to 100 tokens" in said and "1 row with an empty text" in said


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".parquet"])
def test_a_table_keeps_its_columns(suffix, classifier, expected, tmp_path):
    table, path = pd.DataFrame({"id": list("abcdef"), "Sentence": TEXTS, "probability": "?"}), tmp_path / f"a{suffix}"
    if suffix == ".parquet":
        table.to_parquet(path)
    elif "json" in suffix:
        table.to_json(path, orient="records", lines=suffix == ".jsonl")
    else:
        table.to_csv(path, sep=";" if suffix == ".csv" else "\t", index=False)
    rows = predict(classifier, path)
    assert pd.DataFrame(rows)[table.columns].equals(table)
    assert_as_expected([row | {"probability": row["probability_2"]} for row in rows], expected)


def test_a_spreadsheet_gets_text_and_every_rows_columns(classifier, tmp_path):
    path = saved(tmp_path, "a.jsonl", '{"text": "=1+1", "n": NaN}\n{"text": "It is.", "@late": [1, "é"]}\n')
    first, second = csv.DictReader(predict(classifier, path, "--all_probabilities", suffix=".csv").splitlines())
    assert (first["text"], first["'@late"], second["'@late"]) == ("'=1+1", "", '[1, "é"]')
    assert sum(float(first[f"probability_{label}"]) for label in ("no", "=yes", "maybe")) == pytest.approx(1, abs=1e-5)
    assert predict(classifier, path)[0]["n"] is None


@pytest.mark.parametrize(
    "lines",
    [
        ["text number 1", "", "text number 2", "text number 3"],
        ["GO HOME", "NO WAY", ""] * 3 + ["I DO"],
        ["1 egg", "2 figs"],
    ],
)
def test_short_sentences_are_not_taken_for_columns(lines, classifier, tagger, tmp_path):
    for model in (classifier, tagger):
        assert [row["text"] for row in predict(model, saved(tmp_path, "a.txt", "\n".join(lines)))] == lines


def test_bare_words_in_a_text_file_need_the_flag_and_get_a_warning(tagger, tmp_path, capsys):
    path = saved(tmp_path, "a.txt", "\n".join([*WORDS, "", *WORDS]))
    assert len(predict(tagger, path)) == 11 and "give --input_format conll" in capsys.readouterr().out
    assert [row["predicted_tags"] for row in predict(tagger, path, "--input_format=conll")] == [TAGS] * 2


def test_a_spreadsheet_has_the_rows_of_the_input(classifier, tmp_path):
    frame = pd.DataFrame({"text": ["One\r@two", "", "Three\r\nfour\n"], "note": ["a", "", "c"]})
    frame.to_csv(tmp_path / "a.csv", index=False, lineterminator="\r\n")
    predict(classifier, tmp_path / "a.csv", suffix=".tsv")
    assert pd.read_csv(tmp_path / "predictions.tsv", sep="\t", keep_default_na=False)[frame.columns].equals(frame)


def test_several_files_follow_each_other(classifier, expected, tmp_path):
    files = [saved(tmp_path, "a.txt", TEXTS[0]), saved(tmp_path, "b.csv", f"id,text\n7,{TEXTS[1]}\n")]
    for rows in (predict(classifier, files[0], "--input_file", str(files[1])), dacbert.predict(classifier, files)):
        assert [row["input_file"] for row in rows] == list(map(str, files))
        assert_as_expected(rows, expected[:2])


def test_only_an_earlier_output_is_replaced_and_it_keeps_its_mode(classifier, tmp_path, capsys):
    lines, output = saved(tmp_path, "a.txt", "It is."), saved(tmp_path, "gold.csv", "text,label\nNo,no\n")
    assert "would be lost" in error_of(capsys, *command(classifier, lines, output))
    assert output.read_text() == "text,label\nNo,no\n"
    output.chmod(0o600)
    main(command(classifier, lines, output, "--overwrite_output_file"))
    main(command(classifier, lines, output))
    assert "It is." in output.read_text() and output.stat().st_mode & 0o777 == 0o600


def test_a_script_without_spaces_is_tagged_by_the_character(tagger):
    (row,) = dacbert.predict(tagger, ["Davis住在東京。"])
    assert row["words"] == ["Davis", *"住在東京。"] and None not in row["probabilities"]


def test_a_tagger_with_bilou_labels_gives_entities():
    tags = ["U-PER", "O", "B-LOC", "L-LOC", "U-LOC"]
    answer = Tags(("O", *set(tags))).answer(Example("", {}, (" ".join(WORDS),)), WORDS, Guess(tags, [1.0] * 5))
    assert [entity["text"] for entity in answer["entities"]] == ["Davis", "New York", "."]


@pytest.mark.parametrize("problem", ["regression", "multi_label_classification"])
def test_scores_and_several_labels(problem, bert, tmp_path):
    settings = {"problem_type": problem, "num_labels": 1 if problem == "regression" else 5}
    model = with_head(AutoModelForSequenceClassification, bert, tmp_path, **settings)
    pair = {"text": "It is.", "text_pair": "It is not."}
    scores = pipeline("text-classification", str(model), device="cpu")([pair], top_k=None)[0]
    (label,) = dacbert.predict(model, [tuple(pair.values())]).labels
    if problem == "regression":
        assert label == pytest.approx(scores[0]["score"], abs=1e-5)
    else:
        assert label == sorted(score["label"] for score in scores if score["score"] > 0.5)


def test_a_dacbert_for_pairs_gives_what_finetune_gave(finished_run, tmp_path, capsys):
    task = "a,b,label\n" + "".join(f"The class has a value.,{text},{n}.5\n" for n, text in enumerate(TEXTS[:2]))
    out = finetune(finished_run, tmp_path, "task.csv", task, "--text_column_names=a,b", "--max_steps=2")
    earlier = pd.read_csv(out / "predictions/out/custom.tsv", sep="\t")["prediction"]
    assert [row["predicted_score"] for row in predict(out, tmp_path / "task.csv")] == pytest.approx(earlier, abs=1e-4)
    lines = saved(tmp_path, "a.txt", "It is.")
    assert "reads pairs of texts" in error_of(capsys, *command(out, lines, tmp_path / "a.csv"))


def test_running_text_gets_tags_and_entities(tagger, tmp_path):
    text = " Davis saw New  York."
    first, blank, long = predict(tagger, saved(tmp_path, "new.txt", f"{text}\n\n{text * 20} \u200b\n"))
    assert (first["words"], first["predicted_tags"]) == (WORDS, TAGS)
    entities = [(entity["text"], text[entity["start"] : entity["end"]], entity["type"]) for entity in first["entities"]]
    assert entities == [("Davis", "Davis", "PER"), ("New  York", "New  York", "LOC")]
    assert blank["predicted_tags"] == []
    assert [probability is None for probability in long["probabilities"]] == [False] * 100 + [True]


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.conll", TAGGED),
        ("a.txt", TAGGED.replace("\t", " ") * 2),
        ("a.csv", "sentence,word\n" + "".join(f"{number},{word}\n" for number in (1, 2) for word in WORDS)),
        ("a.tsv", f"word\ttag\n{TAGGED * 2}"),
        ("a.conllu", conllu([2, 0, 4, 2, 2], WORDS)),
        ("a.jsonl", json.dumps({"tokens": WORDS})),
    ],
    ids=["conll", "spaces", "rows", "tsv", "conllu", "jsonl"],
)
def test_words_that_come_split_are_tagged_as_they_are(name, content, tagger, tmp_path):
    row, *_ = predict(tagger, saved(tmp_path, name, content))
    assert (row["words"], row["predicted_tags"]) == (WORDS, TAGS)


def test_a_count_of_words_is_not_taken_for_the_words(tagger, tmp_path):
    for name, content in [("a.csv", "text,words\nDavis saw,2\n"), ("a.jsonl", '{"text": "Davis saw", "words": 2}')]:
        (row,) = predict(tagger, saved(tmp_path, name, content))
        assert row["words_2"] == WORDS[:2]


def test_the_words_are_in_the_column_of_training(bert, tmp_path):
    content = "".join(f"doc\t{line}" if line.strip() else line for line in TAGGED.splitlines(keepends=True)) * 2
    model = finetune(bert, tmp_path, "task.conll", content, "--text_column_names=2", "--max_steps=1")
    for path in (tmp_path / "task.conll", saved(tmp_path, "alone.conll", "\n".join(WORDS))):
        assert predict(model, path)[0]["words"] == WORDS


def test_a_json_object_of_columns_is_a_table(bert, tmp_path):
    content = json.dumps({"review": TEXTS[:2], "label": ["a", "b"]})
    model = finetune(bert, tmp_path, "task.json", content, "--text_column_names=review", "--max_steps=1")
    rows = predict(model, tmp_path / "task.json")
    assert [row["review"] for row in rows] == TEXTS[:2] and {row["predicted_label"] for row in rows} <= {"a", "b"}


def test_a_classifier_is_used_as_it_was_trained(bert, tmp_path):
    task = "review,label\nIt is.,0\nNo,1\n"
    model = finetune(bert, tmp_path, "task.csv", task, "--text_column_names=review", "--max_seq_length=16")
    assert dacbert.predict(model, ["It is.", "No"]).labels == [0, 1]
    assert dacbert.predict(model, [["It", "is", "."]]).labels == [0]
    with pytest.raises(dacbert.InputError, match="one text at a time"):
        dacbert.predict(model, [("It is.", "No")])
    assert len(dacbert.embed(model, tmp_path / "task.csv")) == 2
    assert (
        dacbert.predict(model, TEXTS).truncated == 1
        and AutoTokenizer.from_pretrained(model_in(str(model))).model_max_length == 16
    )


def test_a_folder_stands_for_the_trained_model_with_the_best_mean(tagger, tmp_path):
    folder = shutil.copytree(tagger, tmp_path / "out")
    (trained,) = folder.glob("models/*/custom")
    sweep, record = (json.loads(path.read_text()) for path in (folder / "results.json", trained / "finetuning.json"))
    (facts,), runs = sweep["models"].values(), []
    for name, scores in {"lucky": (0.9, 0.1), "steady": (0.7, 0.6), "untrained": (1, 1)}.items():
        of_model = [record["run"] | {"model": name, "seed": n, "scores": {"custom": s}} for n, s in enumerate(scores)]
        changed = record | {"run": of_model[0], "is_untrained": name == "untrained"}
        saved(folder, f"models/{name}/custom/finetuning.json", json.dumps(changed))
        sweep["models"][name], runs = facts, runs + of_model
    shutil.rmtree(trained)
    saved(folder, "results.json", json.dumps(sweep | {"runs": runs}))
    assert model_in(str(folder)) == str(folder / "models/steady/custom")


def test_the_end_of_a_long_pair_never_reaches_the_tokenizer(bert):
    tokenizer, pair = AutoTokenizer.from_pretrained(bert), ("The class has a value. " * 50, "It is a name. " * 60)
    shortened = without_excess(tokenizer, pair, 21)
    assert [len(tokenizer.tokenize(text)) for text in shortened] == [43, 43]
    assert tokenizer(*shortened, truncation=True, max_length=21) == tokenizer(*pair, truncation=True, max_length=21)


def test_doubtful_rows_are_named_wherever_they_stand(classifier, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "GROUP_ROWS", 2)
    rows = 'text\n-1e-05\n=1\n"Это банк\nили 12"\n'
    assert "\n-1e-05," in predict(classifier, saved(tmp_path, "a.csv", rows), suffix=".csv")
    said = capsys.readouterr().out
    assert "stray quote has not joined rows" in said and "are unknown to" in said and "got a ' in front" in said


def test_a_conll_file_gains_a_column(tagger, tmp_path):
    written = predict(tagger, saved(tmp_path, "a.conll", TAGGED * 200), suffix=".conll")
    assert written == ("".join(f"{w}\t{tag}\t{tag}\n" for w, tag in zip(WORDS, TAGS, strict=True)) + "\n") * 200


def test_a_stock_tagger_agrees_with_its_pipeline(bert, tmp_path):
    model = with_head(AutoModelForTokenClassification, bert, tmp_path, id2label=dict(enumerate(["X", "Y", "Z"])))
    pieces = pipeline("token-classification", str(model), device="cpu")(TEXTS[1])
    firsts = [piece for piece in pieces if not piece["word"].startswith("##")]
    (row,) = dacbert.predict(model, TEXTS[1:2])
    assert row["predicted_tags"] == [piece["entity"] for piece in firsts] and "entities" not in row
    assert row["probabilities"] == pytest.approx([piece["score"] for piece in firsts], abs=1e-5)


def test_roles_for_given_predicates_and_for_verbs(labeller, tmp_path):
    given = "".join(f"{line.rpartition(chr(9))[0] or line}\n" for line in ROLES.splitlines())
    assert predict(labeller, saved(tmp_path, "a.conllu", given), suffix=".conllu") == ROLES
    other = ROLES.replace("_\t_\tsee.01\tV", "Y\tsee.01\t_").replace("\t_" * 9, "\t_" * 8)  # as outside English
    assert predict(labeller, saved(tmp_path, "b.conllu", other), suffix=".conllu") == other
    lines = saved(tmp_path, "a.txt", "Davis saw New York.\n")
    assert predict(labeller, lines, suffix=".conllu") == ROLES.partition("\n")[2].replace("see.01", "Y")
    (predicate,), none = dacbert.predict(labeller, [{"words": WORDS, "predicates": p} for p in ([1], [])]).labels
    arguments = [(argument["word"], argument["role"]) for argument in predicate["arguments"]]
    assert (predicate["predicate"], arguments, none) == ("saw", [("Davis", "ARG0"), ("York", "ARG1")], [])


def test_python_takes_lists_frames_and_data_sets(classifier, tagger, expected, tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "id": range(6)}, index=list("uvwxyz"))
    for data in (TEXTS, datasets.Dataset.from_dict({"text": TEXTS}), frame):
        result = dacbert.predict(classifier, data, batch_size=2, output_file=tmp_path / "a.tsv")
        assert_as_expected(result, expected)
    assert result.truncated == 1 and len(pd.read_csv(tmp_path / "a.tsv", sep="\t")) == 6
    assert result.to_pandas()[frame.columns].equals(frame)
    assert "<table" in result._repr_html_() and "1 was truncated" in repr(result)
    assert dacbert.predict(tagger, [WORDS]).labels == [TAGS]
    for data, message in [("It is.", "put it in a list"), ([], "no rows"), ([{"a": "b"}], "no column 'text'")]:
        with pytest.raises(dacbert.InputError, match=message):
            dacbert.predict(classifier, data)


@pytest.mark.parametrize(
    "name, content, output, flag, message",
    [
        ("a.csv", "text\nIt is.\n", "./a.csv", "", "is the input file"),
        ("a.csv", "text\nIt is.\n", "b.conll", "", "must end in .jsonl or .csv or .tsv"),
        ("a.csv", "id,review\n1,It is.\n", "b.csv", "", "no column 'text', only ['id', 'review']"),
        ("a.csv", "id,text\n1,It is.\n2,It is, too.\n", "b.csv", "", "line 3: 3 cells"),
        ("a.jsonl", '{"text": {"a": 1}, "id": 1}', "b.csv", "", "line 1: expected a text"),
        ("a.txt", "", "b.csv", "", "has no rows"),
        ("a.txt", "It is.", "b.csv", "--input_file=.", "is a folder"),
        ("a.txt", "It is.", "b.csv", "--max_seq_length=101", "more than the 100"),
        ("a.txt", "It is.", "b.csv", "--model_name_or_path={bert}", "Train a head with `dacbert finetune`"),
    ],
)
def test_bad_input_gets_one_line(name, content, output, flag, message, classifier, bert, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path, name, content)
    (line,) = error_of(capsys, *command(classifier, path, output, *flag.format(bert=bert).split())).splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == content


def test_broken_rows_can_be_skipped(classifier, tmp_path, capsys):
    rows = predict(classifier, saved(tmp_path, "a.csv", "id,text\n1,It is.\n2,It is, too.\n3,No\n"), "--skip_broken")
    assert [row["id"] for row in rows] == ["1", "3"]
    assert capsys.readouterr().out.count("Leaving out") == 1
    rows = predict(classifier, saved(tmp_path, "b.csv", "id,sentence\n1,It is, too.\n2,No\n"), "--skip_broken")
    assert [row["sentence"] for row in rows] == ["No"]


def test_a_failure_leaves_the_earlier_output(classifier, tmp_path, monkeypatch, capsys):
    lines, output = saved(tmp_path, "a.txt", "It is."), saved(tmp_path, "b.csv", "earlier")
    monkeypatch.setattr(Texts, "reduce", lambda _, logits: logits / 0)
    assert "not finite" in error_of(capsys, *command(classifier, lines, output, "--overwrite_output_file"))
    assert sorted(tmp_path.iterdir()) == [lines, output] and output.read_text() == "earlier"


def test_a_sweep_of_several_tasks_asks_which(tagger, tmp_path, capsys):
    shutil.copytree(tagger, tmp_path / "out")
    other = shutil.copytree(tagger / "models/bert/custom", tmp_path / "out/models/bert/rte") / "finetuning.json"
    other.write_text(json.dumps(json.loads(other.read_text()) | {"task": "rte"}))
    assert "has models for custom, rte" in error_of(capsys, *command(tmp_path / "out", "a.txt", "b.csv"))


def test_lines_with_codes_that_look_like_tags_stay_lines(classifier, tmp_path):
    path, out = saved(tmp_path, "a.txt", "Flight B-52\nRoute I-95\nHangar S-3\n"), tmp_path / "out.csv"
    main(["predict", f"--model_name_or_path={classifier}", f"--input_file={path}", f"--output_file={out}"])
    assert pd.read_csv(out)["text"].tolist() == path.read_text().splitlines()


def test_a_csv_may_hold_lists_of_words(tagger, tmp_path):
    pd.DataFrame({"tokens": [WORDS]}).to_csv(path := tmp_path / "a.csv", index=False)
    main(["predict", f"--model_name_or_path={tagger}", f"--input_file={path}", f"--output_file={tmp_path}/b.jsonl"])
    assert json.loads((tmp_path / "b.jsonl").read_text())["words"] == WORDS
