"""A real ComfyUI server on loopback, with the pack installed in a folder of its own."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp

from .environment import PACK, find_comfyui
from .in_process import device_flags

type Json = dict[str, Any]
START_SECONDS = 600


class PromptError(Exception):
    """ComfyUI refused a prompt, or a node failed."""


class Server:
    def __init__(self, port: int, folder: Path, pid: int) -> None:
        self.url, self.folder, self.pid = f"http://127.0.0.1:{port}", folder, pid

    def request(self, route: str, body: Json | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        return json.loads(self.read(route, data) or "null")

    def read(self, route: str, data: bytes | None = None) -> bytes:
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with without_proxy.open(self.url + route, data) as reply:
                return reply.read()
        except urllib.error.HTTPError as error:
            raise PromptError(error.read().decode()) from None

    def run(self, prompt: Json, listen: Callable[[str, Any], None] | None = None) -> list[Path]:
        """Queue a prompt and wait for its images. `listen` gets each message's type and data."""
        following = self.follow(prompt, listen or (lambda *_: None))
        # Playwright keeps an event loop running in this thread, so ours needs another.
        return ThreadPoolExecutor(1).submit(asyncio.run, following).result()

    async def follow(self, prompt: Json, listen: Callable[[str, Any], None]) -> list[Path]:
        client, images = uuid.uuid4().hex, []
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{self.url}/ws?clientId={client}", max_msg_size=0) as messages,
        ):
            self.request("/prompt", {"prompt": prompt, "client_id": client})
            async for message in messages:
                if message.type is aiohttp.WSMsgType.BINARY:
                    listen("preview", message.data)
                    continue
                kind, data = message.json()["type"], message.json()["data"]
                listen(kind, data)
                if kind == "executed":
                    images += (data["output"] or {}).get("images", [])
                elif kind == "execution_error":
                    raise PromptError(f"{data['node_type']}: {data['exception_message']}")
                elif kind == "execution_interrupted":
                    raise PromptError("The run was cancelled.")
                elif kind == "execution_success":
                    return [
                        self.folder / i["type"] / i["subfolder"] / i["filename"] for i in images
                    ]
        raise PromptError("ComfyUI stopped during the run. It may have run out of memory.")


@contextmanager
def serve(checkpoints: Path | None = None, flags: Sequence[str] = ()) -> Iterator[Server]:
    """Nothing is written to ComfyUI's own folders, and none of its other packs are loaded."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        install(folder, checkpoints)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        command = [
            *(sys.executable, "-B", str(find_comfyui() / "main.py"), "--listen=127.0.0.1"),
            *(f"--port={port}", f"--base-directory={folder}", "--disable-api-nodes"),
            f"--database-url=sqlite:///{folder / 'comfyui.db'}",
            f"--extra-model-paths-config={folder / 'paths.yaml'}",
            *device_flags(),
            *flags,
        ]
        log = folder / "server.log"
        with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
            try:
                server = Server(port, folder, process.pid)
                wait_for(server, process, log)
                yield server
            finally:
                process.kill()


def install(folder: Path, checkpoints: Path | None) -> None:
    """Copies, since links need special rights on Windows."""
    packs = folder / "custom_nodes"
    unneeded = shutil.ignore_patterns(".*", "__pycache__", "tests", "benchmarks", "output", "venv")
    shutil.copytree(PACK, packs / "ComfyUI-FreCaS", ignore=unneeded)
    for loaders in ("small_model", "harness"):
        shutil.copytree(PACK / "tests" / loaders, packs / loaders, ignore=unneeded)
    paths = {"checkpoints": str(checkpoints or folder)}
    (folder / "paths.yaml").write_text(json.dumps({"user": paths}, ensure_ascii=False), "utf-8")


def wait_for(server: Server, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            server.request("/queue")
            return
        except OSError:
            time.sleep(0.25)
    raise RuntimeError(f"ComfyUI did not start:\n{log.read_text('utf-8', 'replace')}")
