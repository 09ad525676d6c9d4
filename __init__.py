"""ComfyUI's entry point."""

from typing import Any

WEB_DIRECTORY = "web"


def comfy_entrypoint() -> Any:
    from .nodes import FreCaSExtension  # not at the top, where it would break pytest's collection

    return FreCaSExtension()
