import pytest

from tests.evals.support import Files


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "eval")
