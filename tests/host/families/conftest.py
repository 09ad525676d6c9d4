"""Every transformer family goes through the same tests."""

import pytest

from harness.bench import Bench


@pytest.fixture
def bench(family):
    return Bench(family)
