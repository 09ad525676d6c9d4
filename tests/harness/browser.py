"""ComfyUI's editor in a real Chromium, which can reach nothing but loopback."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
DEBIAN = ("--no-install-recommends", "chromium", "fonts-liberation")
FLAGS = (
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
RENDERERS = ("classic canvas", "Nodes 2.0")
PATIENCE = 180_000  # milliseconds; it runs out only when something is broken
SETTINGS = {
    "Comfy.TutorialCompleted": True,
    "Comfy.Minimap.Visible": False,
    "Comfy.Canvas.SelectionToolbox": False,
    "Comfy.Notification.ShowVersionUpdates": False,
    "Comfy.VersionCompatibility.DisableWarnings": True,
    "Comfy.Workflow.ShowMissingModelsWarning": False,  # it would ask each link for its size
    "Comfy.VueNodes.Enabled": False,
}


def find_chromium():
    """The path of an installed one, or None for Playwright's own."""
    return os.environ.get("FRECAS_CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)


def install_chromium():
    """Debian's package where the tests run as root, as in a container. Elsewhere, Playwright's."""
    is_root = sys.platform == "linux" and os.geteuid() == 0
    if is_root and platform.freedesktop_os_release()["ID"] == "debian":
        subprocess.run(["apt-get", "-qq", "update"], check=True)
        subprocess.run(["apt-get", "-qq", "install", *DEBIAN], check=True)
    else:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)


@contextmanager
def open_editor(server):
    if not find_chromium():
        install_chromium()
    server.request("/settings", SETTINGS)
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=FLAGS, timeout=PATIENCE
        )
        page = browser.new_page(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
        editor = Editor(page, server)
        page.goto(server.url)
        editor.wait_until_ready()
        yield editor


def is_queueing(response):
    return response.request.method == "POST" and response.url.endswith("/prompt")


class Editor:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.errors, self.outside, self.vue_nodes = [], [], False
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: self.note(error.message, error.stack))
        page.on("console", lambda m: m.type == "error" and self.note(m.text, m.location["url"]))
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), self.refuse)

    def note(self, text, source):
        """ComfyUI logs errors of its own, such as a missing user.css. Only the pack's count."""
        if re.search("ComfyUI-FreCaS|'FreCaS'", f"{text} {source}"):
            self.errors.append(f"{text} ({source})")

    def refuse(self, route):
        self.outside.append(route.request.url)
        route.abort()

    def wait_until_ready(self):
        self.page.wait_for_function(
            "window.app?.extensionManager?.workflow.activeWorkflow && !app.extensionManager.spinner"
        )

    def wait_for_workflow(self, name):
        self.page.wait_for_function(
            "(name) => app.extensionManager.workflow.activeWorkflow.filename === name", arg=name
        )

    def frames(self):
        """Let the page draw what has changed."""
        self.page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )

    def reset(self, vue_nodes):
        """An empty workflow in a new tab, with no dialog over it."""
        self.close_dialogs()
        self.command("Comfy.NewBlankWorkflow")
        self.page.evaluate(
            "(on) => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', on)", vue_nodes
        )
        self.vue_nodes = vue_nodes

    def close_dialogs(self):
        for _ in range(100):
            if not self.page.get_by_role("dialog").count():
                return
            self.page.keyboard.press("Escape")
            self.page.wait_for_timeout(200)
        raise AssertionError("A dialog will not close.")

    def command(self, name):
        self.page.evaluate("(name) => app.extensionManager.command.execute(name)", name)

    def load(self, workflow):
        self.page.evaluate("(text) => app.loadGraphData(JSON.parse(text))", json.dumps(workflow))
        self.frames()

    def export(self):
        """The workflow, and its API prompt."""
        both = json.loads(self.page.evaluate("app.graphToPrompt().then(JSON.stringify)"))
        return both["workflow"], both["output"]

    def on_node(self, node_type, body, argument=None):
        """Run a function's body with the first `node` of a type, and `argument`."""
        find = f"const node = app.graph.nodes.find((n) => n.type === '{node_type}');"
        return self.page.evaluate(f"(argument) => {{ {find} {body} }}", argument)

    def look_at(self, node_type, zoom=0.8):
        self.on_node(
            node_type,
            """app.canvas.ds.scale = argument;
            app.canvas.ds.offset = [400 / argument - node.pos[0], 200 / argument - node.pos[1]];
            app.canvas.setDirty(true, true);""",
            zoom,
        )
        self.frames()

    def queue(self):
        """As the Run button does. Gives the prompt's id."""
        self.page.evaluate("""() => {
          window.ended = new Set();
          for (const end of ["execution_success", "execution_error"]) {
            app.api.addEventListener(end, ({ detail }) => ended.add(detail.prompt_id));
          }
        }""")
        with self.page.expect_response(is_queueing) as sent:
            self.command("Comfy.QueuePrompt")
        assert sent.value.ok, sent.value.text()
        return sent.value.json()["prompt_id"]

    def wait_for_run(self, prompt_id):
        """Until the page has heard of its end. Gives its entry in the history."""
        self.page.wait_for_function(
            "(id) => ended.has(id)", arg=prompt_id, polling=200, timeout=5 * PATIENCE
        )
        while not (history := self.server.request(f"/history/{prompt_id}")):
            self.page.wait_for_timeout(100)
        self.frames()
        return history[prompt_id]

    def run(self):
        return self.wait_for_run(self.queue())

    def saved_image(self, run):
        assert run["status"]["status_str"] == "success", run["status"]["messages"][-1]
        images = (image for output in run["outputs"].values() for image in output["images"])
        (name,) = (image["filename"] for image in images if image["type"] == "output")
        return self.server.folder / "output" / name

    def save_and_reopen(self, name):
        """Save on the server, and open that file in a page that remembers nothing."""
        self.page.evaluate("void app.extensionManager.command.execute('Comfy.SaveWorkflowAs')")
        field = self.page.get_by_role("dialog").get_by_role("textbox")
        field.fill(name)
        with self.page.expect_response(
            lambda r: r.request.method == "POST" and "userdata" in r.url
        ):
            field.press("Enter")
        self.page.add_init_script("localStorage.clear(); sessionStorage.clear();")
        self.page.reload()
        self.wait_until_ready()
        self.page.locator(".workflows-tab-button").click()
        self.page.locator(".comfyui-workflows-browse").get_by_text(name).click()
        self.wait_for_workflow(name)
        self.page.locator(".workflows-tab-button").click()
