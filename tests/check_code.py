"""Runs ruff on all the code, and mypy on the source."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.environment import PACK, enter_environment


def run(*arguments, cwd=PACK):
    if status := subprocess.call([sys.executable, "-m", *arguments], cwd=cwd):
        raise SystemExit(status)


if __name__ == "__main__":
    enter_environment()
    run("ruff", "check")
    run("ruff", "format", "--check")
    # mypy needs the pack's folder to have a valid module name, which a checkout may not.
    with tempfile.TemporaryDirectory() as scratch:
        for package in ("frecas_core", "nodes"):
            shutil.copytree(PACK / package, Path(scratch, "frecas", package))
        shutil.copy(PACK / "__init__.py", Path(scratch, "frecas"))
        settings = (
            f"--config-file={PACK / 'pyproject.toml'}",
            f"--cache-dir={PACK / '.mypy_cache'}",
        )
        run("mypy", *settings, "-p", "frecas", cwd=scratch)
        shutil.copytree(PACK / "tests" / "harness", Path(scratch, "tests", "harness"))
        for script in ("generate.py", "run_tests.py"):
            shutil.copy(PACK / script, scratch)
        run(
            "mypy", *settings, "--follow-imports=silent", "generate.py", "run_tests.py", cwd=scratch
        )
