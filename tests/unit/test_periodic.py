from unittest.mock import MagicMock

import pytest

from sandpool import RedisUnavailable
from sandpool_worker.periodic import PeriodicTask
from tests.support.waiting import eventually


@pytest.mark.parametrize(("every_s", "after_failure_s"), [(0, 0.5), (1, 0.5), (30, 30)])
def test_a_task_that_fails_neither_spins_nor_waits_long(every_s, after_failure_s):
    outcomes = [RedisUnavailable("It is away."), None]

    def action():
        if not outcomes:
            task.stop()
        elif error := outcomes.pop(0):
            raise error

    task = PeriodicTask("test", every_s, action)
    task._woken = woken = MagicMock()
    task.start()

    eventually(lambda: woken.wait.call_count == 2)
    assert [call.args for call in woken.wait.call_args_list] == [(after_failure_s,), (every_s,)]
