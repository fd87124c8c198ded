import sys
from pathlib import Path

import pytest

from tests.support.machine import Machine


@pytest.fixture
def machine(tmp_path: Path) -> Machine:
    if sys.platform != "linux":
        pytest.skip("the pretend machine borrows setsid and /proc from Linux")
    return Machine(tmp_path)
