"""The manual's links lead somewhere."""

import re

import pytest

from harness.environment import PACK

LINK = r"\[\D[^\]]*\]\(([\w./-]*)#?([\w-]*)\)"  # but not code, such as layers[0](x)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "docs/*.md"])
def test_every_link_has_its_file_and_its_heading(name):
    links = [
        (page.parent / (file or page.name), anchor)
        for page in PACK.glob(name)
        for file, anchor in re.findall(LINK, page.read_text("utf-8"))
    ]
    assert links
    for target, anchor in links:
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), (target, anchor)
