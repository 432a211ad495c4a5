from types import SimpleNamespace

import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from base_dacbert.checkpoints import finding


@pytest.mark.parametrize("status, is_in_doubt", [(404, False), (503, True), (None, True)])
def test_a_mirror_that_lacks_a_file_is_not_out_of_reach(monkeypatch, caplog, status, is_in_doubt):
    def download(*_):
        response = SimpleNamespace(status_code=status, headers={}, request=None)
        raise LocalEntryNotFoundError("") from HfHubHTTPError("", response=response) if status else None

    monkeypatch.setattr(finding, "hf_hub_download", download)
    assert finding.file_of("owner/absent", "modules.json", is_vital=True) is None
    assert ("out of reach" in caplog.text) == is_in_doubt
