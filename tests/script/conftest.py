import pytest

from tune.script import seccomp


@pytest.fixture
def watched():
    if not seccomp.is_available():
        pytest.skip("commands cannot be watched on this system")


@pytest.fixture(params=["watched", "unwatched"])
def either_way(request, monkeypatch):
    if request.param == "watched":
        request.getfixturevalue("watched")
    else:
        monkeypatch.setenv("TUNE_WATCH", "0")
