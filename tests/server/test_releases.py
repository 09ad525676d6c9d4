"""Workflows and API prompts from every release still mean what they meant."""

import json

import pytest

from harness.releases import RELEASES, meanings, promises

FROZEN = sorted(RELEASES.iterdir(), key=lambda folder: [*map(int, folder.name.split("."))])
every_release = pytest.mark.parametrize("folder", FROZEN, ids=lambda folder: folder.name)


def kept(folder, name):
    return json.loads((folder / f"{name}.json").read_text("utf-8"))


def test_the_schemas_are_those_of_the_last_frozen_release(schemas):
    mend = "Raise the version, and run python tests/freeze_release.py VERSION."
    assert kept(FROZEN[-1], "nodes") == promises(schemas), mend


@every_release
def test_nodes_have_only_gained_optional_inputs_choices_and_outputs_at_the_end(folder, schemas):
    today = promises(schemas)
    for node_id, then in kept(folder, "nodes").items():
        inputs, outputs = today[node_id]["inputs"], today[node_id]["outputs"]
        assert outputs[: len(then["outputs"])] == then["outputs"], node_id
        assert {added["group"] for added in inputs[len(then["inputs"]) :]} <= {"optional"}, node_id
        for old, new in zip(then["inputs"], inputs[: len(then["inputs"])], strict=True):
            assert set(old.pop("choices")) <= set(new.pop("choices")), node_id
            assert old == new, node_id


@every_release
def test_saved_values_land_in_the_same_inputs(folder, schemas):
    assert meanings(folder, schemas) == kept(folder, "values") != {}
