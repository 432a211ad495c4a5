import subprocess
import sys

import pytest
import torch


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_doctor_passes_on_the_gpu():
    result = subprocess.run([sys.executable, "-m", "dacbert", "doctor"], capture_output=True, text=True)
    assert result.returncode == 0 and "paper's shape" in result.stdout, result.stdout + result.stderr
