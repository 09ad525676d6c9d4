"""One real Chromium for all these tests. Each fails if the pack logs an error in its console."""

import pytest

from harness.browser import open_editor
from harness.reduced import draw_example
from harness.workflows import TEMPLATES, load_workflow, model_links


@pytest.fixture(scope="session")
def window(server):
    # With an empty file wherever a template says its model goes, the editor asks for no link.
    for name in TEMPLATES:
        for link in model_links(load_workflow(name)):
            file = server.folder / "models" / link["directory"] / link["name"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    draw_example(server.folder / "input" / "example.png")
    with open_editor(server) as editor:
        yield editor


@pytest.fixture
def editor(window, request):
    """On the classic canvas, unless a test asks for "Nodes 2.0" as this fixture's parameter."""
    window.reset(vue_nodes=getattr(request, "param", None) == "Nodes 2.0")
    yield window
    errors, window.errors = window.errors, []
    assert errors == []
    assert not [url for url in window.outside if "huggingface" in url]
