"""Runs the tests against a real ComfyUI, which it sets up if need be. Arguments go to pytest."""

import os
import sys

from tests.harness.environment import PACK, enter_environment

if __name__ == "__main__":
    enter_environment()
    import pytest

    os.chdir(PACK)
    raise SystemExit(pytest.main(sys.argv[1:]))
