"""What several test files use."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from dacbert.cli import main
from modeling_dacbert import DacbertConfig, DacbertForMaskedLM
from modeling_dacbert.chunk_rules_dacbert import AGREEMENT_TYPES

SMALL_MODEL = ["--hidden_size=32", "--num_hidden_layers=1", "--num_submodel_layers=1", "--num_attention_heads=2"]
SMALL_BATCHES = ["--total_batch_size=8", "--stage1_batch_size=4", "--per_device_train_batch_size=2", "--use_cpu"]
SMALL = [*SMALL_MODEL, *SMALL_BATCHES]
SHORT_RUN = [*SMALL, "--stage1_max_steps=4", "--max_steps=8", "--save_steps=2", "--save_total_limit=0"]


def pretrain(folder, *flags):
    main(["pretrain", f"--output_dir={folder}", *map(str, flags)])
    return read_record(folder)


def read_record(folder):
    return json.loads((folder / "run.json").read_text())


def stopped_copy(run, checkpoint, folder):
    """What a run of one stage would have left, had it been stopped after that checkpoint."""
    shutil.copytree(run / checkpoint, folder / checkpoint)
    record = read_record(run) | {"finished": False, "stages": {}, "weights": None}
    (folder / "run.json").write_text(json.dumps(record))


def weights(folder):
    return load_file(folder / "model.safetensors")


def small_model(kind=DacbertForMaskedLM, **settings):
    """With large weights, so that a wrong attention pattern shows in the output."""
    torch.manual_seed(0)
    shape = {"vocab_size": 600, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    return kind(DacbertConfig(**shape | {"num_hidden_layers": 2, "initializer_range": 0.3} | settings)).eval()


def random_batch(rows=3, tokens=40, seed=0):
    """Chunks that overlap, pass their limits and run off the row."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(5, 600, (rows, tokens), generator=generator)
    lengths = torch.randint(1, 27, (rows, tokens, 4), generator=generator)
    lengths = torch.where(torch.rand(lengths.shape, generator=generator) < 0.8, lengths % 4 + 1, lengths)
    lengths *= torch.rand(lengths.shape, generator=generator) < 0.08
    labels = torch.where(torch.rand(ids.shape, generator=generator) < 0.3, ids, -100)
    return {"input_ids": ids, "chunk_lengths": lengths, "labels": labels}


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {name: p.grad.clone() if p.grad is not None else torch.zeros_like(p) for name, p in model.named_parameters()}


def chunk_texts(tokenizer, ids, chunk_lengths):
    return {
        name: [tokenizer.decode(ids[i : i + row[column]]) for i, row in enumerate(chunk_lengths) if row[column]]
        for column, name in enumerate(AGREEMENT_TYPES)
    }


def real_data(name):
    """A folder of data that the project may not ship."""
    folder = Path(os.environ.get("DACBERT_DATA_DIR", "/nonexistent"), name)
    if not folder.is_dir():
        pytest.skip(f"DACBERT_DATA_DIR does not name a folder that holds {name}/")
    return folder


def conllu(heads, forms=None, sent_id=None):
    """One sentence's block, with its blank line."""
    forms = forms or [f"w{number}" for number in range(len(heads))]
    rows = [
        f"{number}\t{form}\t_\t{'PUNCT' if form in '.,' else 'X'}\t_\t_\t{head}\tdep\t_\t_\n"
        for number, (form, head) in enumerate(zip(forms, heads, strict=True), start=1)
    ]
    return f"# sent_id = {sent_id}\n" * (sent_id is not None) + "".join(rows) + "\n"


def error_of(capsys, *argv):
    with pytest.raises(SystemExit, match="2"):
        main(list(map(str, argv)))
    return capsys.readouterr().err


def saved(folder, name, content):
    """The path of a new file with that text or those bytes."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def zero_a_run_of_bytes(path):
    """In the middle, as a failing disk might. The file is replaced, since it may be mapped into memory."""
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 64] = bytes(len(content[middle : middle + 64]))
    path.unlink()
    path.write_bytes(content)


def cut_short(path):
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[: len(content) * 4 // 5])
