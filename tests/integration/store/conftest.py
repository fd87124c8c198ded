import pytest

from tests.support.redis_server import RedisServer
from tests.support.store import Store


@pytest.fixture(scope="session")
def store_redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("store"), "--appendonly", "no")
    yield server
    server.kill()


@pytest.fixture
def store(store_redis, tmp_path):
    store = Store(store_redis.url, tmp_path / "blobs")
    yield store
    store_redis.client.config_set("maxmemory", 0)
    store.close()
