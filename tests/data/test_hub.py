"""`download` in a process of its own, against a stand-in for the hub on this machine."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from ctgcn.data.hub import REVISIONS

PINNED = "facebook/dinov2-small"
PROGRAM = """
import sys
from ctgcn.data.hub import WeightsUnavailable, download
try:
    print(download(sys.argv[1]).read_text())
except WeightsUnavailable as error:
    print(error)
"""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.asked.append(self.path)
        if hub.status is None:
            hub.closing.wait()
            return
        self.send_response(hub.status)
        self.send_header("ETag", f'"{hub.content}"')
        self.send_header("X-Repo-Commit", hub.commit)
        self.send_header("Content-Length", str(len(hub.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content.encode())

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    status, content, commit = 200, "weights", REVISIONS[PINNED]  # a status of None never answers

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.home, self.asked, self.closing = home, [], threading.Event()

    def download(self, repository, **variables):
        """The file's content, or the error's message. The client's retries would take over 20 s."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
        ours = {"HF_HOME": str(self.home), "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}"}
        return subprocess.check_output(
            [sys.executable, "-c", PROGRAM, repository],
            env=kept | ours | {"no_proxy": "127.0.0.1"} | variables,
            cwd=Path(__file__).parents[2],
            text=True,
            timeout=20,
        ).strip()


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_pinned_revision_is_fetched_once_and_then_needs_no_hub(hub):
    assert hub.download(PINNED) == "weights"
    assert f"/{PINNED}/resolve/{REVISIONS[PINNED]}/model.safetensors" in hub.asked
    hub.asked.clear()
    assert hub.download(PINNED) == "weights"
    assert not hub.asked


def test_another_repository_gives_its_newest_file_or_else_the_cached_one(hub):
    assert hub.download("our/own") == "weights"
    hub.content, hub.commit = "newer", "1" * 40
    assert hub.download("our/own") == "newer"
    hub.status = 503
    assert hub.download("our/own") == "newer"


@pytest.mark.parametrize(
    ("status", "variables", "cause"),
    [
        (404, {}, "404"),
        (503, {}, "503"),
        (None, {"HF_HUB_ETAG_TIMEOUT": "1"}, "no answer in 1 seconds"),
        (200, {"HF_HUB_OFFLINE": "1"}, "offline"),
    ],
)
def test_weights_that_cannot_be_had_are_a_prompt_error(hub, status, variables, cause):
    hub.status = status
    message = hub.download(PINNED, **variables)
    assert message.startswith(f"Cannot get model.safetensors of '{PINNED}'")
    assert cause in message
