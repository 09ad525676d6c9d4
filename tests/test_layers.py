"""Imports run one way: nodes, nodes/host, frecas_core."""

import ast
import sys

import pytest

from harness.environment import PACK


def imports_in(folder):
    """Each absolute import's package, and the folder that each relative one reaches."""
    found = set()
    for path in (PACK / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found.add(node.module.partition(".")[0])
            elif isinstance(node, ast.ImportFrom):
                target = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                found.add(
                    (target if target.is_dir() else target.parent).relative_to(PACK).as_posix()
                )
    return found - sys.stdlib_module_names


def test_the_core_needs_only_torch_and_einops():
    assert imports_in("frecas_core") == {"torch", "einops", "frecas_core"}


@pytest.mark.parametrize("above", ["nodes", "comfy_api"])
def test_the_host_layer_knows_no_schemas(above):
    found = imports_in("nodes/host")
    assert "frecas_core" in found
    assert above not in found
