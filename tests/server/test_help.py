"""What a newcomer finds: tooltips, help pages, search aliases and templates."""

import re
from urllib.parse import urlsplit

import pytest

from frecas.nodes.aliases import ALIASES
from harness.workflows import TEMPLATES, load_workflow, model_links


@pytest.fixture(scope="module")
def ours(schemas):
    found = {name: s for name, s in schemas.items() if s["python_module"].endswith("-FreCaS")}
    assert set(found) == set(ALIASES)
    return found


def inputs_in(schema):
    return schema["input"]["required"] | schema["input"].get("optional", {})


def test_the_pack_adds_only_its_own_nodes_and_explains_every_socket(ours):
    for name, schema in ours.items():
        assert name.startswith(("FreCaS", "MultiDiffusion"))
        assert schema["description"]
        assert all(schema["output_tooltips"])
        assert all(options["tooltip"] for _, options in inputs_in(schema).values())


def test_each_help_page_covers_its_inputs_and_names_a_template_that_uses_it(ours, server):
    for name, schema in ours.items():
        page = server.read(f"/extensions/ComfyUI-FreCaS/docs/{name}.md").decode()
        assert page.startswith(f"# {schema['display_name']}")
        assert set(re.findall(r"`(\w+)`", page)) >= set(inputs_in(schema)), name
        (template,) = re.findall(r"the template \*\*(.+)\*\*", page)
        assert name in {node["type"] for node in load_workflow(template)["nodes"]}


def test_aliases_reach_any_host_that_has_them(ours, schemas):
    has_aliases = "search_aliases" in schemas["KSampler"]
    for name, schema in ours.items():
        assert schema.get("search_aliases") == (list(ALIASES[name]) if has_aliases else None)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_has_a_note_and_a_link_for_each_model(name):
    workflow = load_workflow(name)
    values = [value for node in workflow["nodes"] for value in node["widgets_values"]]
    (note,) = (n["widgets_values"][0] for n in workflow["nodes"] if n["type"] == "MarkdownNote")
    files = [value for value in values if str(value).endswith(".safetensors")]
    assert files
    for file, link in zip(files, model_links(workflow), strict=True):
        assert file == link["name"] == urlsplit(link["url"]).path.rpartition("/")[2]
        assert link["url"] in note
