import pytest
import torch

from benchmarks.parity import check_parity
from benchmarks.rows import Rows


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_each_gpu_path_equals_the_plain_one():
    assert len(list(check_parity(Rows(None)))) >= 8  # it raises at one that does not
