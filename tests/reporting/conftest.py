import pytest

from tests.browsing import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
