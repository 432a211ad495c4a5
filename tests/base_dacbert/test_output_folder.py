import pytest

from base_dacbert.errors import InputError
from base_dacbert.files.output_folder import OutputFile, OutputFolder, earlier_reports
from tests.support import saved


def write(block, **files):
    with block as scratch:
        for name, text in files.items():
            saved(scratch, name, text)


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.suffix != ".json"}


def mode(path):
    return path.stat().st_mode & 0o777


def test_a_report_replaces_its_own_earlier_files_and_keeps_their_modes(tmp_path):
    folder = OutputFolder(tmp_path, "rank")
    write(folder.writing(), table="old", batch="old")
    saved(tmp_path, "notes", "mine")
    (tmp_path / "table").chmod(0o600)
    write(folder.writing(), table="new")
    assert texts(tmp_path) == {"table": "new", "notes": "mine"}
    assert mode(tmp_path / "table") == 0o600 and folder.foreign_names() == {"notes"}


@pytest.mark.parametrize("name", ["table", "page", "rank.json"])
def test_a_report_replaces_a_users_file_only_when_told_to(tmp_path, name):
    write(OutputFolder(tmp_path, "rank").writing(), table="old")
    mine = saved(tmp_path, name, "mine")
    with pytest.raises(InputError, match=f"{name} .*--overwrite_output_dir"):
        write(OutputFolder(tmp_path, "rank").writing(), table="new", page="new")
    assert mine.read_text() == "mine"
    write(OutputFolder(tmp_path, "rank", overwrite=True).writing(), table="new", page="new")
    assert texts(tmp_path) == {"table": "new", "page": "new"}


def test_adding_sets_an_edit_aside_and_clearing_leaves_it(tmp_path):
    folder = OutputFolder(tmp_path)
    write(folder.adding(), weights="old", config="old", vocabulary="old")
    saved(tmp_path, "config", "edited")
    assert folder.changed_file() == "config"
    write(folder.adding(), weights="new", config="new")
    assert texts(tmp_path) == {"weights": "new", "config": "new", "vocabulary": "old", "kept-1-config": "edited"}
    assert folder.changed_file() is None
    folder.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["kept-1-config"]


@pytest.mark.parametrize("way", ["writing", "adding"])
def test_a_write_that_fails_changes_nothing(tmp_path, way):
    folder = OutputFolder(tmp_path)
    write(folder.adding(), table="old")
    with pytest.raises(KeyboardInterrupt), getattr(folder, way)() as scratch:
        saved(scratch, "table", "half")
        raise KeyboardInterrupt
    assert texts(tmp_path) == {"table": "old"} and folder.changed_file() is None


def test_a_second_run_is_kept_out_and_a_run_that_wrote_nothing_leaves_no_folder(tmp_path):
    folder = OutputFolder(tmp_path / "out")
    with folder.locked(), pytest.raises(InputError, match="another run is using"), folder.locked():
        pass
    assert not folder.path.exists()


@pytest.mark.parametrize("own", ["[1, 2]", '{"files": 3}', "first,second", '{"format_version": 7}', b"\xff\xfe{"])
def test_a_users_file_with_the_name_of_a_list_is_no_report(tmp_path, own):
    saved(tmp_path, "probe.json", own)
    write(OutputFolder(tmp_path, "norms").writing(), table="ours")
    assert earlier_reports(tmp_path) == {tmp_path / "norms.json", tmp_path / "table"}


def write_one(path, text, overwrite=False):
    with OutputFile(path, overwrite).writing() as scratch:
        scratch.write_text(text)


def test_one_file_replaces_its_own_earlier_output_and_keeps_its_mode_and_its_link(tmp_path):
    path, link = saved(tmp_path, "labels.csv", ""), tmp_path / "latest.csv"
    link.symlink_to(path)
    write_one(path, "old")
    path.chmod(0o640)
    write_one(link, "new")
    assert path.read_text() == "new" and mode(path) == 0o640 and link.is_symlink()


@pytest.mark.parametrize("was_ours", [False, True])
def test_one_file_replaces_a_users_work_only_when_told_to(tmp_path, was_ours):
    path = tmp_path / "labels.csv"
    if was_ours:
        write_one(path, "predicted")
    path.write_text("corrected")
    with pytest.raises(InputError, match="--overwrite_output_file"):
        write_one(path, "new")
    with pytest.raises(InputError, match="is the input file"):
        OutputFile(path, overwrite=True).check([path])
    assert path.read_text() == "corrected"
    write_one(path, "new", overwrite=True)
    assert path.read_text() == "new"
