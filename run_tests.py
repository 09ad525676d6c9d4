"""Runs the tests against a real ComfyUI, which it sets up if need be. Arguments go to pytest."""

import os
import sys

from tests.harness.environment import PACK, enter_environment

WORKERS = 2

if __name__ == "__main__":
    enter_environment()
    import pytest

    os.chdir(PACK)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // WORKERS)))
    raise SystemExit(pytest.main([f"-n={WORKERS}", "--dist=loadgroup", *sys.argv[1:]]))
