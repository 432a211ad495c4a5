import os

import pytest

from tests.support import SMALL, pretrain


@pytest.fixture
def shared_with_the_group():
    earlier = os.umask(0o007)
    yield
    os.umask(earlier)


def test_a_runs_files_follow_the_umask(tree_data, tmp_path, shared_with_the_group):
    flags = ["--architecture=crammed", "--syntax_loss=1", "--max_steps=2", "--save_steps=1", "--eval_strategy=no"]
    pretrain(tmp_path / "out", f"--prepared_dir={tree_data.folder}", *SMALL, *flags)
    files = [path for path in (tmp_path / "out").rglob("[!.]*") if path.is_file()]
    assert sum(path.suffix == ".safetensors" for path in files) == 4  # weights and heads, of checkpoint and result
    assert not [path for path in files if path.stat().st_mode & 0o777 != 0o660]
