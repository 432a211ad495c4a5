import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser

import pytest
import torch

import dacbert
from dacbert.cli import main
from dacbert.doctor import reference
from tests.support import small_model

TEXT, PAIR = "Davis had seen Mason in the bar", "Davis was very busy at the office"


@pytest.fixture
def checkpoint(tokenizer, tmp_path):
    tokenizer.add_tokens(['<img src="x"/>'])
    small_model(vocab_size=601, num_submodel_layers=1, position_embedding_type="sinusoidal").save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return tmp_path


def test_attention_and_scores_equal_the_plain_reference(checkpoint, tokenizer):
    explanation = dacbert.explain(checkpoint, TEXT, PAIR)
    assert [chunk.text for chunk in explanation.chunks["POBJ"]] == ["in the bar", "at the office"]
    model, encoded = (
        small_model(vocab_size=601, num_submodel_layers=1).model,
        tokenizer(TEXT, PAIR, return_tensors="pt"),
    )
    projected = []
    for submodel in model.submodels.values():
        submodel.stack.layers[0].attention.qkv_proj.register_forward_hook(lambda *args: projected.append(args[2]))
    found = [chunk for chunks in explanation.chunks.values() for chunk in chunks]
    expected = reference.each_chunk(model, encoded["input_ids"][0], encoded["chunk_lengths"][0])
    totals = Counter()
    for chunk, (name, start, _, states) in zip(found, expected, strict=True):
        query, key, _ = projected[-1].unflatten(1, (3, 2, 8)).permute(1, 2, 0, 3)
        attention = (query @ key.mT / 8**0.5).softmax(dim=-1).mean(dim=(0, 1))
        assert chunk.start == start
        torch.testing.assert_close(torch.tensor(chunk.attention), attention)
        torch.testing.assert_close(
            torch.tensor(chunk.scores), model.agreement.scores[name](states)[:, 0], atol=1e-4, rtol=0
        )
        totals.update(dict(enumerate(chunk.weights, start)))
    assert list(totals.values()) == pytest.approx([1] * len(totals))


def test_the_page_is_self_contained_and_text_stays_text(checkpoint, capsys):
    page, hostile = checkpoint / "view" / "page.html", 'He saw <img src="x"/> in </div><script>alert(1)</script>'
    main(["explain", f"--model_name_or_path={checkpoint}", hostile, PAIR, f"--output_file={page}"])
    assert "COMP  was very busy" in capsys.readouterr().out
    tags, attributes, texts, parser = Counter(), set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, pairs: (tags.update([tag]), attributes.update(dict(pairs)))
    parser.handle_data = texts.append
    parser.feed(page.read_text(encoding="utf-8"))
    assert (tags["section"], tags["script"], tags["img"], tags["link"]) == (4, 0, 0, 0)
    assert attributes <= {"lang", "charset", "name", "content", "style", "class", "title"}
    assert '<img src="x"/>' in texts
    assert dacbert.explain(checkpoint, hostile, PAIR)._repr_html_() in page.read_text(encoding="utf-8")


def test_a_chunk_that_the_model_cuts_is_counted(checkpoint, caplog):
    dacbert.explain(checkpoint, TEXT)
    assert not caplog.text
    dacbert.explain(checkpoint, "He sat in the very big old dark quiet wooden village bar")
    assert "at 10 tokens, which 1 POBJ chunk reached" in caplog.text


def test_a_text_without_chunks(checkpoint):
    assert str(dacbert.explain(checkpoint, "Yes")).count("none") == 4


def test_what_cannot_be_shown_is_refused(finished_run, crammed_run):
    for model, text, message in [
        (crammed_run, TEXT, "no agreement submodels"),
        (finished_run / "stage1", TEXT, "stage 1"),
        (finished_run, " ", "empty"),
        (finished_run, ["a", "b"], "not a list"),
        (finished_run, "caf\udce9", "not UTF-8"),
        ("out/typo", TEXT, "no such folder"),
    ]:
        with pytest.raises(dacbert.InputError, match=message):
            dacbert.explain(model, text)


@pytest.mark.slow
def test_the_api_works_beside_a_users_own_modules(finished_run, treebank, tmp_path):
    for name in ("analysis", "preprocessing"):
        (tmp_path / f"{name}.py").write_text("OWNER = 'user'")
    script = f"""
import analysis, dacbert
assert isinstance(dacbert.explain({str(finished_run)!r}, "It works."), dacbert.Explanation)
assert len(dacbert.study_norms({str(treebank)!r}, {str(finished_run)!r}, control=False).correlations)
import preprocessing, analysis as again
assert preprocessing.OWNER == again.OWNER == "user"
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_an_edited_page_is_set_aside_and_an_untouched_one_replaced(checkpoint, tmp_path):
    explanation, page = dacbert.explain(checkpoint, PAIR), tmp_path / "page.html"
    explanation.save(page)
    explanation.save(page)
    page.write_bytes(edited := page.read_bytes().replace(b"<section", b"My notes<section"))
    explanation.save(page)
    assert [path.read_bytes() for path in tmp_path.glob("kept-*")] == [edited]
