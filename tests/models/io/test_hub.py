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
