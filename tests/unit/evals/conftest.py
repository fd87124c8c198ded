import pytest

from tests.support.evals import Files


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "eval")
