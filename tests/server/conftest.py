"""One real server for all these tests."""

from pathlib import Path

import pytest

from harness.server import serve


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """They stay on one worker, or each worker would start a server and a browser."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.xdist_group("server"))


@pytest.fixture(scope="session")
def server():
    with serve(flags=["--preview-method=latent2rgb"]) as running:
        yield running


@pytest.fixture(scope="session")
def schemas(server):
    return server.request("/object_info")
