import re

import pytest

from models.io import hub
from utils.messages import InputError


@pytest.mark.parametrize(("setting", "seconds"), [(None, 5), ("60", 60)])
def test_a_slow_network_can_be_given_more_time(setting, seconds, monkeypatch):
    waits = []

    def time_out(url, timeout):
        waits.append(timeout)
        raise TimeoutError

    monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
    if setting:
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", setting)
    monkeypatch.setattr(hub.hub, "get_hf_file_metadata", time_out)
    with pytest.raises(InputError, match="could not download"):
        hub.fetch("nobody/nothing")
    assert waits == [seconds]


@pytest.mark.parametrize("has_commits", [True, False], ids=["the hub", "a mirror of main"])
def test_dinov2_comes_from_its_pinned_commit_where_that_is_served(has_commits, monkeypatch):
    def serve(url, timeout):
        if not (has_commits or "/main/" in url):
            raise OSError(404)

    monkeypatch.setattr(hub.hub, "try_to_load_from_cache", lambda *_, revision: None)
    monkeypatch.setattr(hub.hub, "get_hf_file_metadata", serve)
    monkeypatch.setattr(hub.hub, "hf_hub_download", lambda *_, revision: revision)
    fetched = hub.fetch("facebook/dinov2-small")
    assert re.fullmatch("[0-9a-f]{40}" if has_commits else "main", fetched)
