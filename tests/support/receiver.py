import queue
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    headers: dict
    body: bytes


class Receiver:
    """Takes webhooks on loopback. Each path answers with its own codes in turn, then with 200."""

    HANG = None

    def __init__(self):
        self.requests = requests = defaultdict(queue.Queue)
        self._answers = answers = {}
        self._closing = closing = threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                code = next(answers.get(self.path, iter(())), 200)
                requests[self.path].put(Request(dict(self.headers), body))
                if code is Receiver.HANG:
                    closing.wait()
                    return
                self.send_response(code)
                self.send_header("location", "/redirected")
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def url(self, path, *answers):
        self._answers[path] = iter(answers)
        self.requests[path] = queue.Queue()
        return f"http://127.0.0.1:{self._server.server_port}{path}"

    def next(self, path):
        return self.requests[path].get(timeout=60)

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
