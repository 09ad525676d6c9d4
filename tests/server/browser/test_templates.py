"""Each template, from the template browser to its image."""

from itertools import combinations

import pytest
import torch
from playwright.sync_api import expect

from harness.browser import RENDERERS
from harness.reduced import EXAMPLE_SIDE, read_image, reduce_prompt
from harness.workflows import TEMPLATES, inputs_of, load_prompt, load_workflow, workflow_with
from small_model.measures import colour_masks, count_objects

AREAS = """app.graph.nodes.map((node) => {
  const shown = document.querySelector(`.lg-node[data-node-id="${node.id}"]`);
  const { x, y, width, height } = shown?.getBoundingClientRect() ?? node.boundingRect;
  return [node.title, x, y, x + width, y + height];
})"""


def overlaps(editor):
    pairs = combinations(editor.page.evaluate(AREAS), 2)
    return [
        (a[0], b[0])
        for a, b in pairs
        if a[1] < b[3] and b[1] < a[3] and a[2] < b[4] and b[2] < a[4]
    ]


def open_from_the_browser(editor, name):
    editor.command("Comfy.BrowseTemplates")
    editor.page.get_by_role("dialog").get_by_text("ComfyUI-FreCaS").first.click()
    card = editor.page.get_by_test_id(f"template-workflow-{name}")
    card.scroll_into_view_if_needed()
    expect(card.locator("img").first).not_to_have_js_property("naturalWidth", 0)
    card.click()
    editor.wait_for_workflow(name)
    expect(editor.page.get_by_role("dialog")).to_have_count(0)  # as one for missing nodes would be
    editor.frames()


def expected_size(name, prompt):
    if "upscale" in name:
        return (EXAMPLE_SIDE * inputs_of(prompt, "FreCaSUpscale")["scale"],) * 2
    size, growth = inputs_of(prompt, "Image size"), 2 if "by hand" in name else 1
    return size["height"] * growth, size["width"] * growth


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_opens_tidily_and_gives_its_image(name, editor, server, schemas):
    open_from_the_browser(editor, name)
    assert editor.page.evaluate("app.graph.nodes.filter((node) => node.has_errors).length") == 0
    assert overlaps(editor) == []
    _, prompt = editor.export()
    for key, saved in load_prompt(name, schemas).items():  # a newer widget may add to them
        assert prompt[key]["inputs"] == prompt[key]["inputs"] | saved["inputs"]

    images = server.run(reduce_prompt(prompt))
    (image,) = (read_image(path) for path in images if path.parent.name == "output")
    height, width = expected_size(name, prompt)
    assert image.shape == (height, width, 3)
    if "regions" in name:
        blue, red = (colour_masks(image)[colour].nonzero()[:, 1] for colour in ("blue", "red"))
        assert blue.float().mean() < width / 2 < red.float().mean()
    else:
        assert set(count_objects(image)) == {"red"}


@pytest.mark.parametrize("editor", RENDERERS[1:], indirect=True)
def test_no_nodes_overlap_at_their_larger_size(editor):
    for name in TEMPLATES:
        workflow = load_workflow(name)
        editor.load(workflow)
        expect(editor.page.locator(".lg-node")).to_have_count(len(workflow["nodes"]))
        assert overlaps(editor) == [], name


def test_an_output_png_restores_the_workflow_that_made_it(editor, server, schemas):
    name = "FreCaS with regions"
    prompt = reduce_prompt(load_prompt(name, schemas), seed=5)
    inputs_of(prompt, "Image size").update(width=144, height=144)
    editor.load(workflow_with(name, prompt, schemas))
    first = editor.saved_image(editor.run())

    editor.reset(vue_nodes=False)
    server.request("/free", {"free_memory": True})
    editor.page.locator("#comfy-file-input").set_input_files(first)
    editor.wait_for_workflow(first.stem)
    run = editor.run()
    assert dict(run["status"]["messages"])["execution_cached"]["nodes"] == []
    assert torch.equal(read_image(editor.saved_image(run)), read_image(first))
