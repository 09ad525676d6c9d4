import json
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from frecas.frecas_core import Size, Window, bounds, core_of
from frecas.frecas_core.boxes import Box, parse_boxes

BOAT = {"prompt": "a boat", "x": 0.25, "y": 0.5, "width": 0.5, "height": 0.25}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


def document(*boxes):
    return json.dumps({"version": 1, "boxes": boxes})


def test_version_1_as_the_editor_saves_it():
    saved = """{"version": 1, "boxes": [
      {"prompt": "a boat", "x": 0.1, "y": 0.5, "width": 0.4, "height": 0.3, "weight": 2, \
"feather": 0.05}
    ]}"""
    assert parse_boxes(saved) == [Box("a boat", 0.1, 0.5, 0.4, 0.3, weight=2, feather=0.05)]


@pytest.mark.parametrize("text", [json.dumps({"boxes": [BOAT]}), f"\ufeff{document(BOAT)}\r\n"])
def test_what_people_write_by_hand(text):
    assert parse_boxes(text) == [Box(**BOAT, weight=1, feather=0)]


@pytest.mark.parametrize("text", ["", " \n", document()])
def test_no_boxes(text):
    assert parse_boxes(text) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"boxes": [\n  {"x" 1}]}', "boxes is not JSON at line 2, column 8"),
        (str({"boxes": []}), "line 1, column 2"),
        ('{"version": 2, "layers": []}', "version other than 1"),
        (json.dumps([BOAT]), "must have the form"),
        ('{"boxes": [], "regions": []}', "must have the form"),
        pytest.param("[" * 100_000, "must have the form", id="nested"),
        pytest.param(" " * 1_000_001, "length of boxes comes to 1,000,001", id="long"),
        (document(BOAT, [0, 0, 1, 1]), "box 2: it is not an object"),
        (document(BOAT, BOAT | {"wieght": 2}), "box 2: 'wieght' is not a key"),
        (document({"prompt": "a", "x": 0}), "box 1: y is missing"),
        (document(BOAT | {"prompt": " "}), "box 1: it has no prompt"),
        (document(BOAT | {"x": "0.1"}), 'box 1: x is "0.1". Give a number'),
        (document(BOAT | {"width": 512}), "box 1: width is 512"),
        (document(BOAT | {"width": 10**400}), "box 1: width is inf"),
        (document(BOAT | {"feather": float("nan")}), "box 1: feather is nan"),
        (document(BOAT | {"y": 0.9}), "box 1: y is 0.9 and height is 0.25"),
        (document(BOAT | {"height": 0}), "box 1: y is 0.5 and height is 0"),
    ],
)
def test_a_refusal_names_the_place(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse_boxes(text)


@given(st.sampled_from([*BOAT, "weight", "feather"]), JSON)
def test_any_value_gives_a_mask_or_a_refusal(key, value):
    try:
        (box,) = parse_boxes(document(BOAT | {key: value}))
    except ValueError as error:
        assert str(error).startswith("boxes, box 1: ")
    else:
        assert 0 < box.mask(Size(16, 1024)).max() <= 1


@given(st.text().filter(str.strip))
def test_a_prompt_is_kept_as_it_is(prompt):
    assert parse_boxes(document(BOAT | {"prompt": prompt}))[0].prompt == prompt


@pytest.mark.parametrize("feather", [0, 0.1])
def test_the_mask_lies_where_the_box_does(feather):
    mask = Box(**BOAT, feather=feather).mask(Size(40, 80))
    assert bounds(core_of(mask)) == Window(20, 20, 10, 40)
    assert bounds(mask > 1e-4).size == (Size(14, 48) if feather else Size(10, 40))


@given(st.floats(0.05, 0.95), st.floats(0, 0.5))
def test_boxes_that_share_out_the_canvas_leave_no_background(split, feather):
    boxes = Box("a", 0, 0, split, 1, 1, feather), Box("b", split, 0, 1 - split, 1, 1, feather)
    total = sum(box.mask(Size(9, 50)) for box in boxes)
    assert torch.allclose(total, torch.ones(9, 50), atol=1e-5)
