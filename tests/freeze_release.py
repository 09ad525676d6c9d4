"""Keeps today's schemas and templates in tests/releases/VERSION, for later releases to honour."""

import sys

from harness.environment import enter_environment

if __name__ == "__main__":
    enter_environment()
    from harness.in_process import import_comfyui

    import_comfyui()
    from harness.releases import freeze
    from harness.server import serve

    with serve() as server:
        freeze(sys.argv[1], server.request("/object_info"))
