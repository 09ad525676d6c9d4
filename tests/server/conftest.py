"""One real server for all these tests."""

import pytest

from harness.server import serve


@pytest.fixture(scope="session")
def server():
    with serve(flags=["--preview-method=latent2rgb"]) as running:
        yield running


@pytest.fixture(scope="session")
def schemas(server):
    return server.request("/object_info")
