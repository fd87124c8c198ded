"""Configures the Celery app of workers and Flower. Producers need none: see lua/queue.lua."""

import os
import ssl
from typing import Any
from urllib.parse import quote

from celery import Celery
from redis.connection import parse_url

from sandpool.settings import Settings
from sandpool.store.address import redis_url
from sandpool.store.connection.primary import primary_of
from sandpool_worker.celery.transport import BrokerSockets, FailoverTransport

_CERT_REQUIREMENTS = {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL}


def forget_foreign_settings() -> None:
    """Unset the variables that override any Celery app. Never call this in a user's process."""
    for name in list(os.environ):
        if name.startswith(("CELERY_", "FLOWER_")) or name == "DJANGO_SETTINGS_MODULE":
            del os.environ[name]


def make_app(settings: Settings, **transport_options: Any) -> Celery:
    """An app that shares no task, setting, key or channel with the user's own."""
    app = Celery("sandpool", set_as_current=False, fixups=[], loader="app")
    primary = primary_of(redis_url(settings))
    app.conf.update(
        **_broker(primary.route.url),
        broker_transport=f"{FailoverTransport.__module__}:{FailoverTransport.__name__}",
        task_acks_late=True,  # Flow control: with early acks a busy worker hoards jobs.
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        task_ignore_result=True,
        worker_send_task_events=True,
        worker_hijack_root_logger=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        accept_content=["json"],
        broker_transport_options={
            "global_keyprefix": f"{settings.namespace}:",
            # Leases replace it: it reruns healthy jobs, and redelivers a dead worker's late.
            "ack_emulation": False,
            "priority_steps": [0],
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "sockets": BrokerSockets(primary),
            **transport_options,
        },
    )
    return app


def broker_url(settings: Settings) -> str:
    """kombu's URL for the current primary, including the password."""
    return str(_broker(primary_of(redis_url(settings)).route.url)["broker_url"])


def _broker(url: str) -> dict[str, Any]:
    """Translate a redis-py URL into Celery's broker settings."""
    parts = parse_url(url)  # type: ignore[no-untyped-call]
    user, password = (quote(parts.get(name, ""), safe="") for name in ("username", "password"))
    login = f"{user}:{password}@" if user or password else ""
    database = parts.get("db", 0)
    if url.startswith("unix:"):
        path = quote(parts["path"])
        return {"broker_url": f"redis+socket://{login}{path}?virtual_host={database}"}
    host = parts.get("host", "localhost")
    place = f"{login}{f'[{host}]' if ':' in host else host}:{parts.get('port', 6379)}/{database}"
    if url.startswith("redis:"):
        return {"broker_url": f"redis://{place}"}
    # Unless told, kombu would not verify the server.
    tls = {name: value for name, value in parts.items() if name.startswith("ssl_")}
    tls["ssl_cert_reqs"] = _CERT_REQUIREMENTS.get(tls.get("ssl_cert_reqs", ""), ssl.CERT_REQUIRED)
    return {"broker_url": f"redis://{place}", "broker_use_ssl": tls}
