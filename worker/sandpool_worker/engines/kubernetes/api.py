"""The connection to the API server. Objects stay plain JSON, as the official client receives them.

Its generated models take a second to import, and more time to build than a request takes.
"""

import json
import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode, urlsplit

import urllib3
import websocket
from kubernetes import client, config
from kubernetes.stream.ws_client import websocket_proxycare

from sandpool.errors import EngineUnavailable
from sandpool_worker.sandbox.interface import EngineError

Object = dict[str, Any]

_TIMEOUT_S = 10
_WATCH_S = 30
_CONNECTIONS = 32
_EXEC_PROTOCOL = "v4.channel.k8s.io"
_CONNECTION_ERRORS = (
    OSError,
    urllib3.exceptions.HTTPError,
    websocket.WebSocketException,
    client.ApiException,
    config.ConfigException,
)


class Refused(EngineError):
    """The API server answered a request with an error."""

    def __init__(self, doing: str, status: int, body: bytes) -> None:
        try:
            reason = str(json.loads(body)["message"])
        except (ValueError, KeyError, TypeError):
            reason = f"status {status}"
        super().__init__(f"Kubernetes refused to {doing}: {reason.rstrip('.')[:600]}.")
        self.status = status
        self.reason = reason


class Api:
    """Requests within one namespace. Each raises `EngineError`, in which `doing` names it."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self.jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        self._config = _load_config()
        self._client = client.ApiClient(self._config)
        self.url: str = self._config.host

    def get(self, doing: str, path: str, **query: str) -> Object:
        return self._request(doing, "GET", f"{path}?{urlencode(query)}")

    def create(self, doing: str, path: str, body: Object) -> Object:
        return self._request(doing, "POST", path, body)

    def patch(self, doing: str, path: str, body: Object) -> Object:
        return self._request(doing, "PATCH", path, body)

    def delete(self, doing: str, path: str) -> None:
        """Begin to delete an object and all that it owns, unless it is gone already."""
        try:
            self._request(doing, "DELETE", path, {"propagationPolicy": "Background"})
        except Refused as error:
            if error.status != 404:
                raise

    def watch(self, doing: str, path: str, **query: str) -> Iterator[Object]:
        """The events of half a minute. That bound is how a silently lost connection shows."""
        query |= {"watch": "1", "timeoutSeconds": str(_WATCH_S), "allowWatchBookmarks": "true"}
        with self._translating(doing):
            response = self._send(doing, "GET", f"{path}?{urlencode(query)}", None, _WATCH_S)
            pending = b""
            for chunk in response.stream():
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(json.loads, lines)

    def exec(self, pod: str, container: str, command: list[str]) -> websocket.WebSocket:
        """Run a command. The client's own `stream` has no timeout, and is not thread-safe."""
        doing = "connect to a sandbox's pod"
        query = {"container": container, "command": command}
        query |= dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        url = f"ws{self.url.removeprefix('http')}{self.pods}/{pod}/exec?{urlencode(query, True)}"
        with self._translating(doing):
            options = {"header": self._headers(), "subprotocols": [_EXEC_PROTOCOL]}
            options = websocket_proxycare(options, self._config, url, None)
            try:
                return websocket.create_connection(
                    url, 3 * _TIMEOUT_S, sslopt=self._tls(), skip_utf8_validation=True, **options
                )
            except websocket.WebSocketBadStatusException as error:
                raise Refused(doing, error.status_code, error.resp_body or b"") from None

    def local_address(self) -> str:
        """This host's address on its route to the API server. Finding it sends nothing."""
        server = urlsplit(self.url)
        with self._translating("find its address"):
            found = socket.getaddrinfo(server.hostname, server.port or 443, type=socket.SOCK_DGRAM)
            family, kind, _, _, address = found[0]
            with socket.socket(family, kind) as route:
                route.connect(address)
                return str(route.getsockname()[0])

    def _request(self, doing: str, method: str, path: str, body: Object | None = None) -> Object:
        with self._translating(doing):
            return dict(json.loads(self._send(doing, method, path, body).data))

    def _send(
        self, doing: str, method: str, path: str, body: Object | None, longer_s: float = 0
    ) -> Any:
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = self._headers() | {"Content-Type": f"application/{kind}"}
        timeouts_s = _TIMEOUT_S, _TIMEOUT_S + longer_s
        reply = self._client.call_api(method, self.url + path, headers, body, None, timeouts_s)
        if reply.status >= 300:
            raise Refused(doing, reply.status, reply.response.data)
        return reply.response

    def _headers(self) -> dict[str, str]:
        """Asked for each request, since the client renews a token only then."""
        logins: Mapping[str, Any] = self._config.auth_settings()
        return {"User-Agent": "sandpool"} | {each["key"]: each["value"] for each in logins.values()}

    def _tls(self) -> dict[str, Any]:
        given = self._config
        options = {
            "ca_certs": given.ssl_ca_cert,
            "certfile": given.cert_file,
            "keyfile": given.key_file,
            "server_hostname": given.tls_server_name,
        }
        checks = {"cert_reqs": ssl.CERT_REQUIRED if given.verify_ssl else ssl.CERT_NONE}
        return checks | {name: value for name, value in options.items() if value}

    @contextmanager
    def _translating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (*_CONNECTION_ERRORS, json.JSONDecodeError) as error:
            cause = getattr(error, "reason", None) or error
            detail = str(getattr(cause, "__cause__", None) or cause).rstrip(".")[:200]
            raise EngineError(
                f"Kubernetes did not answer a request to {doing} ({detail}); check that the "
                f"worker can reach the API server at {self.url}."
            ) from error


def _load_config() -> Any:
    """In kubectl's order: KUBECONFIG, then ~/.kube/config, then the pod's service account."""
    loaded = client.Configuration()
    path = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not any(
            map(os.path.exists, path.split(os.pathsep))
        ):
            config.load_incluster_config(client_configuration=loaded)
        else:
            config.load_kube_config(path, client_configuration=loaded, persist_config=False)
    except Exception as error:  # A damaged file raises whatever its parser does.
        reason = str(error).partition("\n")[0].rstrip(".")
        raise EngineUnavailable(
            f"There is no usable login for Kubernetes ({reason}); set KUBECONFIG, or run the "
            "worker in a pod that has a service account's token."
        ) from None
    loaded.connection_pool_maxsize = _CONNECTIONS
    # The server may have closed an idle connection. Only a POST is unsafe to repeat.
    loaded.retries = urllib3.Retry(1, allowed_methods=["GET", "DELETE", "PATCH"])
    return loaded
