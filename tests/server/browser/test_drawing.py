"""The region editor under a real mouse and keyboard."""

import json
import re

import pytest
import torch
from playwright.sync_api import expect

from harness.browser import RENDERERS
from harness.reduced import read_image, reduce_prompt
from harness.workflows import inputs_of, load_prompt, workflow_with
from small_model.measures import colour_masks

TEMPLATE = "MultiDiffusion regions"
NODE = "MultiDiffusionRegionEditor"
SIDES = ("x", "y", "width", "height")
both_renderers = pytest.mark.parametrize("editor", RENDERERS, indirect=True)


class Pad:
    """The editor of the regions template, with no boxes yet. Points are fractions of its canvas."""

    def __init__(self, editor, schemas):
        self.editor, self.page, self.keys = editor, editor.page, editor.page.keyboard
        self.root = self.page.locator(".frecas-editor").first
        self.canvas = self.root.get_by_label("Region boxes")
        self.drawn = self.root.locator(".frecas-box")
        prompt = reduce_prompt(load_prompt(TEMPLATE, schemas))
        inputs_of(prompt, NODE)["boxes"] = ""
        inputs_of(prompt, "Image size")["width"] = 160
        editor.load(workflow_with(TEMPLATE, prompt, schemas))
        editor.look_at(NODE)

    def point_to(self, x, y):
        self.canvas.hover()  # waits until it lies still and uncovered
        area = self.canvas.bounding_box()
        return area["x"] + x * area["width"], area["y"] + y * area["height"]

    def drag(self, start, end, *keys):
        start, end = self.point_to(*start), self.point_to(*end)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.press(*keys)
        self.page.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.keys.press(key)
            self.editor.frames()  # ComfyUI acts on undo and redo in the next frame

    def texts(self):
        nodes = self.editor.export()[1].values()
        return [node["inputs"]["boxes"] for node in nodes if node["class_type"] == NODE]

    def boxes(self):
        return json.loads(self.texts()[0])["boxes"]

    def assert_places(self, *places):
        """In the API prompt, and on the screen."""
        expect(self.drawn).to_have_count(len(places))
        for index, (box, place) in enumerate(zip(self.boxes(), places, strict=True)):
            assert [box[side] for side in SIDES] == pytest.approx(place, abs=0.01)
            shown = self.root.locator(f'.frecas-box[data-index="{index}"]').evaluate(
                """(box) => {
                  const [own, all] = [box, box.parentNode].map((e) => e.getBoundingClientRect());
                  return [(own.x - all.x) / all.width, (own.y - all.y) / all.height,
                          own.width / all.width, own.height / all.height];
                }"""
            )
            assert shown == pytest.approx(place, abs=0.01)


@pytest.fixture
def pad(editor, schemas):
    return Pad(editor, schemas)


@both_renderers
def test_drawn_boxes_survive_a_reload_and_place_their_objects(editor, pad):
    expect(pad.root).to_contain_text("160 \u00d7 128")
    area = pad.canvas.bounding_box()
    assert area["width"] / area["height"] == pytest.approx(160 / 128, rel=0.01)
    pad.drag((0.9, 0.5), (0.55, 0.1))
    pad.keys.type("blue square")
    pad.drag((0.2, 0.2), (0.4, 0.4))
    pad.keys.type("red disc")
    pad.drag((0.3, 0.35), (0.2, 0.65))
    pad.drag((0.3, 0.7), (0.45, 0.92))
    places = {"blue": (0.55, 0.1, 0.35, 0.4), "red": (0.1, 0.5, 0.35, 0.42)}
    pad.assert_places(*places.values())

    before = pad.texts()
    editor.save_and_reopen(f"boxes {editor.vue_nodes}")
    editor.look_at(NODE)
    pad.assert_places(*places.values())
    assert pad.texts() == before

    saved = editor.saved_image(editor.run())
    found = colour_masks(read_image(saved))
    for colour, (x, y, width, height) in places.items():
        box = torch.zeros(128, 160, dtype=torch.bool)
        box[int(y * 128) : int((y + height) * 128), int(x * 160) : int((x + width) * 160)] = True
        assert found[colour][box].sum() > max(0.15 * box.sum(), 3 * found[colour][~box].sum())
    backdrop = pad.canvas.locator("img")
    expect(backdrop).to_have_attribute("src", re.compile(saved.name))
    expect(backdrop).to_be_visible()


@both_renderers
def test_keys_fields_and_undo(editor, pad):
    pad.root.get_by_role("button", name="Add box").click()
    pad.press("ArrowRight", "Shift+ArrowDown")
    first = (0.31, 0.3, 0.4, 0.41)
    assert [pad.boxes()[0][side] for side in SIDES] == list(first)
    pad.root.get_by_label("weight").fill("2.5")
    pad.root.get_by_label("feather").fill("9")
    assert (pad.boxes()[0]["weight"], pad.boxes()[0]["feather"]) == (2.5, 0.5)

    pad.keys.down("Shift")
    pad.drag((0.5, 0.5), (1.05, 1.05))
    pad.keys.up("Shift")
    second = (0.5, 0.5, 0.5, 0.5)
    pad.assert_places(first, second)
    pad.drag((0.9, 0.9), (0.1, 0.1), "Escape")
    pad.assert_places(first, second)
    pad.press("Shift+Tab", "Delete", "Delete")  # the second finds no box, and spares the node
    pad.assert_places(second)
    pad.press("Control+z")
    pad.assert_places(first, second)
    pad.press("Control+y")
    pad.assert_places(second)


@both_renderers
def test_the_wheel_zooms_and_a_pasted_node_has_boxes_of_its_own(editor, pad):
    pad.page.mouse.move(*pad.point_to(0.5, 0.5))
    pad.page.mouse.wheel(0, -120)
    pad.page.wait_for_function("app.canvas.ds.scale > 0.8")
    pad.drag((0.1, 0.2), (0.5, 0.6))
    pad.assert_places((0.1, 0.2, 0.4, 0.4))

    editor.on_node(NODE, "app.canvas.deselectAll(); app.canvas.select(node);")
    pad.press("Control+c")
    pad.page.mouse.click(1000, 800)
    pad.press("Control+v")
    expect(pad.page.locator(".frecas-box")).to_have_count(2)
    original, copy = pad.texts()
    assert copy == original
    pad.drag((0.6, 0.6), (0.9, 0.9))
    assert pad.texts()[0] != original
    assert pad.texts()[1] == copy


def test_a_prompt_stays_text(editor, pad):
    text = (
        '"a" \\n {b|c}, <img src=x onerror="window.ran=1"> </textarea> &amp;\n'
        " \U0001f98a \u72d0 \u062b\u0639\u0644\u0628 "
    )
    pad.drag((0.1, 0.1), (0.9, 0.9))
    pad.root.get_by_label("Prompt").fill(text)
    editor.load(editor.export()[0])
    assert pad.boxes()[0]["prompt"] == text
    assert pad.root.locator(".frecas-label bdi").text_content() == text
    assert pad.drawn.locator("img").count() == 0
    assert pad.page.evaluate("window.ran") is None


def test_broken_text_is_kept_and_refused_by_its_place(editor, pad):
    broken = (
        '{"boxes": [\n  {"prompt": "<b>red disc</b>" "x": 0, "y": 0, "width": 1, "height": 1}]}'
    )
    pad.root.get_by_role("button", name="JSON").click()
    source = pad.root.get_by_label("Boxes as JSON")
    source.fill(broken)
    editor.load(editor.export()[0])
    editor.look_at(NODE)
    expect(source).to_have_value(broken)
    expect(pad.root.get_by_role("alert")).to_be_visible()

    kind, error = editor.run()["status"]["messages"][-1]
    assert (kind, error["exception_type"]) == ("execution_error", "ValueError")
    assert "line 2, column 32" in error["exception_message"]
    assert pad.texts() == [broken]

    editor.close_dialogs()
    mended = broken.replace('" "x"', '", "x"')
    source.fill(mended)
    expect(pad.drawn).to_have_count(1)
    assert pad.texts() == [mended]
