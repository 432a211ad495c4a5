from concurrent.futures import ThreadPoolExecutor
from threading import local

from benchmarks import gpu
from benchmarks.rival import Readiness, Setup
from benchmarks.timing import Failure


def test_rivals_that_fail_are_reported_and_the_others_go_on(monkeypatch):
    rival = local()

    def get_ready(name, setup):
        rival.name = name
        if name == "joined":
            raise RuntimeError("wrong gradients")
        return Readiness(operations=1.0, note="")

    def time_step():
        if rival.name == "rows_x2":
            raise MemoryError("no room")
        return {"shipped": 4.0, "batched": 2.0}[rival.name]

    monkeypatch.setattr(gpu, "new_process", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(gpu, "peak_rate", lambda *_: 1.0)
    monkeypatch.setattr(gpu, "get_ready", get_ready)
    monkeypatch.setattr(gpu, "time_step", time_step)
    setup = Setup("tiny", "cpu", "aot_eager", 8, 2, None)
    results = gpu.race_rivals(["joined", "rows_x2", "batched"], setup, jobs=2, rounds=2)
    assert [(one.measure, one.cause if isinstance(one, Failure) else list(one.ratios)) for one in results] == [
        ("joined", "RuntimeError: wrong gradients"),
        ("shipped, share of peak", [0.25, 0.25]),
        ("rows_x2", "MemoryError: no room"),
        ("batched, share of peak", [0.5, 0.5]),
        ("shipped, time over batched", [2.0, 2.0]),
    ]
