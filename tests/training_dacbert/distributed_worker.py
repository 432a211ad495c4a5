"""What each process of the distributed tests runs."""

import atexit
import copy
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer

from dacbert.cli import main
from modeling_dacbert.layers_dacbert import DacbertLayer
from preprocessing.corpus import shards as corpus
from tests.support import random_batch, small_model


def sharded():
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    assert torch.distributed.get_world_size() == 2
    plain, batch = small_model().train(), random_batch(4)
    batch["chunk_lengths"][2:, :, 1] = 0  # the second process has no DOBJ
    model, mesh = copy.deepcopy(plain), torch.distributed.init_device_mesh("cpu", (2,))
    for module in [*(layer for layer in model.modules() if isinstance(layer, DacbertLayer)), model]:
        fully_shard(module, mesh=mesh)
    assert isinstance(model, FSDPModule) and model.decoder.weight.to_local().shape[0] == 300

    labelled = (batch["labels"] != -100).sum()
    (2 * model(**{k: v.chunk(2)[rank] for k, v in batch.items()}, num_items_in_batch=labelled).loss).backward()
    plain(**batch).loss.backward()
    found = {name: weight.grad.full_tensor() for name, weight in model.named_parameters()}
    torch.testing.assert_close(found, {name: w.grad for name, w in plain.named_parameters()}, atol=1e-5, rtol=1e-4)
    print("equal gradients")
    torch.distributed.destroy_process_group()


def gloo_threads():
    """Only Linux lists them."""
    names = []
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has just ended
            names.append((thread / "comm").read_text().strip())
    return names.count("pt_gloo_runloop")


def report_gloo_threads():
    """One that outlives the interpreter aborts the process now and then."""
    deadline = time.monotonic() + 5  # a thread stays listed for a moment after it is joined
    while gloo_threads() and time.monotonic() < deadline:
        time.sleep(0.1)
    print(f"{gloo_threads()} gloo threads at exit")


def command(argv):
    atexit.register(report_gloo_threads)  # before the command registers anything, so that it runs last
    training_step, steps = Trainer.training_step, []

    def checked_step(self, model, *args):
        assert isinstance(model, DistributedDataParallel) and torch.distributed.get_world_size() == 2
        steps.append(None)
        if os.environ["RANK"] == "1" and str(len(steps)) == os.environ.get("STOP_AT"):
            os.kill(os.getpid(), signal.SIGUSR1)
        return training_step(self, model, *args)

    Trainer.training_step, corpus.SHARD_CHARS = checked_step, 5000
    main(argv)
    print(f"{len(steps)} steps under DDP")


if __name__ == "__main__":
    sharded() if sys.argv[1] == "sharded" else command(sys.argv[1:])
