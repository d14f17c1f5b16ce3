"""Judges on loopback: a mock that replies as a test tells it to, and a real `transformers serve`."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from leak.outcomes.rubric import COHERENCE_RUBRIC


@dataclass
class Response:
    """A whole HTTP response. The default header keeps the client's waits between retries short."""

    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    delay: float = 0


def completion(text, finish_reason="stop", delay=0):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return Response(body={"object": "chat.completion", "choices": [choice]}, delay=delay)


def asks_coherence(prompt):
    return prompt.startswith(COHERENCE_RUBRIC.partition("{")[0])


class MockJudge(ThreadingHTTPServer):
    """`with MockJudge(reply) as mock`, where `reply(prompt)` gives the model's text or a Response."""

    request_queue_size = 64

    def __init__(self, reply=lambda prompt: "100"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.url = reply, f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies, self.headers = [], []
        self.closing = threading.Event()

    @property
    def prompts(self):
        return [body["messages"][0]["content"] for body in self.bodies]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        found = self.path == "/v1/chat/completions"
        reply = self.server.reply(body["messages"][0]["content"]) if found else Response(404, "no such path")
        response = reply if isinstance(reply, Response) else completion(reply)
        if self.server.closing.wait(response.delay):
            return
        content = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.send_response(response.status)
        for name, value in {"Content-Type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def transformers_serve(model, log):
    """Serve `model` offline, with the server's output in the file `log`, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(model)]
    options = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "PYTHONUNBUFFERED": "1"}
    with (
        log.open("w") as output,
        subprocess.Popen([*command, *options], env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + 180
            while "Uvicorn running" not in log.read_text():
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()
