import re
import sys

import pytest
import torch

from base_dacbert import cpu_products
from dacbert.cli import main
from dacbert.doctor import fast_paths
from modeling_dacbert.agreement_dacbert import DacbertSubmodel
from modeling_dacbert.parsing_dacbert import load_parser


@pytest.mark.slow
def test_it_passes_without_spacy_and_leaves_nothing_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "spacy", raising=False)
    load_parser.cache_clear()
    monkeypatch.setattr(
        "dacbert.doctor.rehearsal.ON_A_CPU", {"recipe": "syntax-tiny", "max_steps": 4, "total_batch_size": 2}
    )
    paths = fast_paths._paths
    monkeypatch.setattr(fast_paths, "_paths", lambda *args: [path for path in paths(*args) if not path.backend])  # slow
    main(["doctor", "--use_cpu"])
    shown = capsys.readouterr().out
    assert all(f"ok     {name}" in shown for name in ("ModernBERT with the syntax loss", "Muon", "teaching a BERT"))
    assert shown.count("it ends with the same weights") == 2 and shown.endswith("All checks passed on cpu.\n")
    assert re.search(r"ok +speed: [\d,]+ tokens/s, 0\.\d\d of peak", shown)
    assert not list(tmp_path.iterdir()) and "spacy" not in sys.modules


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_pytorch_cannot_use_is_a_failure(monkeypatch, capsys):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(fast_paths, "_paths", lambda *_: [])
    with pytest.raises(SystemExit, match="1"):
        main(["doctor", "--only", "paths"])
    assert "FAILED the GPU: NVIDIA's driver is here" in capsys.readouterr().out


def wrong_product(states, weight, bias=None):
    return torch.nn.functional.linear(states, weight, bias) * 1.01


@pytest.mark.parametrize(
    "owner, name, broken, failures",
    [
        (cpu_products, "linear_by_convolution", wrong_product, 4),
        (cpu_products, "linear_by_convolution", None, 4),
        (DacbertSubmodel, "_isolate_chunks", lambda *_: {"attention_mask": None}, 4),
    ],
    ids=["a wrong product", "a crash", "chunks that see each other"],
)
def test_it_reports_each_broken_path_and_goes_on(monkeypatch, capsys, owner, name, broken, failures):
    paths = [fast_paths.FastPath(convolutions=True), fast_paths.FastPath()]
    monkeypatch.setattr(fast_paths, "_paths", lambda *_: paths)
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(SystemExit, match="1"):
        main(["doctor", "--use_cpu", "--only", "paths"])
    shown = capsys.readouterr().out
    assert shown.count("FAILED") == failures and f"{failures} of 11 checks failed" in shown
