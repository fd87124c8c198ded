import pytest


@pytest.fixture
def session(client):
    with client.session() as session:
        yield session
