import subprocess
import sys
from pathlib import Path

import pytest

LAUNCHER = "import subprocess, sys; print('status', subprocess.run([sys.executable, '-c', *sys.argv[1:2]]).returncode)"
CHILD = """
import os, psutil, time
from base_dacbert.launcher import hold_launcher_until_exit
hold_launcher_until_exit()
while psutil.Process(os.getppid()).status() != psutil.STATUS_STOPPED:
    time.sleep(0.01)
"""


@pytest.mark.parametrize(("end", "status"), [("", 0), ("os.kill(os.getpid(), 9)", -9)], ids=["exits", "killed"])
def test_a_held_launcher_goes_on_however_its_child_ends(end, status):
    command = [sys.executable, "-c", LAUNCHER, CHILD + end, "accelerate", "launch"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert result.stdout == f"status {status}\n"
