"""The plan on its node, against what the same run then does."""

import re

import pytest
from playwright.sync_api import expect

from harness.browser import RENDERERS
from harness.reduced import reduce_prompt
from harness.workflows import inputs_of, load_prompt, workflow_with

HINT = "The plan appears here"


def load(editor, name, schemas, **size):
    prompt = reduce_prompt(load_prompt(name, schemas))
    inputs_of(prompt, "Image size").update(size)
    editor.load(workflow_with(name, prompt, schemas))


def test_a_cascades_plan_shows_in_its_own_tab_and_is_not_saved(editor, schemas):
    name, picture = "FreCaS SDXL 2048", editor.page.locator(".frecas-plan")
    load(editor, name, schemas, width=144, height=144)
    saved = editor.on_node("FreCaSSampler", "return node.serialize().widgets_values.length")
    prompt_id = editor.queue()
    load(editor, name, schemas)
    editor.wait_for_run(prompt_id)
    expect(picture).to_contain_text(HINT)

    editor.command("Workspace.PreviousOpenedWorkflow")
    first, last = (picture.locator(".frecas-stage").nth(index) for index in (0, 1))
    expect(first).to_contain_text(re.compile(r"^128.128\d+ steps. 14\.6 . 0\.\d+no tiles"))
    expect(last).to_contain_text(re.compile(r"^144.144\d+ steps"))
    expect(picture).to_contain_text("the cost of 20 direct steps")
    assert editor.on_node("FreCaSSampler", "return node.serialize().widgets_values.length") == saved


@pytest.mark.parametrize("editor", RENDERERS[1:], indirect=True)
def test_tiles_under_a_plain_sampler_show_on_the_tiles_node(editor, schemas):
    load(editor, "MultiDiffusion seamless texture", schemas, width=128, height=64)
    picture = editor.page.locator(".lg-node", has_text="tile_width").locator(".frecas-plan")
    expect(picture).to_contain_text(HINT)
    editor.run()
    expect(picture).to_contain_text("2 tiles of 128\u00d780")
    assert picture.locator(".frecas-tile").count() > 2  # since they wrap
