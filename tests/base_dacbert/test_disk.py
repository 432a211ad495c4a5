import os
import shutil
from types import SimpleNamespace

import pytest

from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_room, check_writable, describe_room, size_of


def test_a_new_folder_is_checked_without_being_made(tmp_path):
    check_writable(tmp_path / "a" / "b")
    assert not list(tmp_path.iterdir())


def test_a_file_or_a_broken_link_in_the_way_is_named(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    for name, message in [("file", "file is a file"), ("file/a/b", "file is a file"), ("link/a", "a broken link")]:
        with pytest.raises(InputError, match=message):
            check_room({tmp_path / name: 1})


@pytest.mark.parametrize("flag, message", [(os.ST_RDONLY, "read-only file system"), (0, "no permission")])
def test_a_folder_that_refuses_writes_says_why(tmp_path, monkeypatch, flag, message):
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=flag))
    with pytest.raises(InputError, match=message):
        check_writable(tmp_path / "out")


def test_sizes_add_up_over_files_and_folders(tmp_path):
    (tmp_path / "a/b/empty").mkdir(parents=True)
    (tmp_path / "a/b/c").write_text("123")
    (tmp_path / "d").write_text("1234")
    assert size_of(tmp_path / "a", tmp_path / "d", tmp_path / "a/b/empty", tmp_path / "missing") == 7


def test_folders_on_one_file_system_share_its_room(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000_000))
    monkeypatch.setenv("HOME", str(tmp_path))
    needs = {tmp_path / "out": 60_000_000, tmp_path / "cache": 60_000_000}
    assert describe_room(needs) == ["120MB for ~/out and ~/cache, of 100MB free"]
    check_room({tmp_path / "out": 60_000_000})
    with pytest.raises(InputError, match=r"file system at /.* has 100MB free.*--cache_dir"):
        check_room(needs)
