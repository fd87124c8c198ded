"""How a worker's doubt about NetworkPolicy comes and goes."""

from contextlib import closing
from unittest.mock import MagicMock

from sandpool.settings import Settings
from sandpool_worker.engines.kubernetes import network
from sandpool_worker.engines.kubernetes.pod import Facts


def pod_that(*, reaches):
    return MagicMock(inspect=lambda *_: Facts(reached=reaches))


def under_an_enforced_policy(kind):
    return pod_that(reaches=kind == "control")


def test_one_pod_that_got_through_costs_the_loopback_only_until_the_next_test(monkeypatch):
    clock = MagicMock(return_value=1000)
    monkeypatch.setattr(network, "time", MagicMock(monotonic=clock))
    guard = network.NetworkGuard(Settings(), "127.0.0.1")
    with closing(guard.listener):
        guard.test(under_an_enforced_policy)

        assert not guard.clear(pod_that(reaches=True), networked=False)
        assert not guard.clear(pod_that(reaches=False), networked=False)
        assert not guard.wants_another_test
        clock.return_value += 301
        assert guard.wants_another_test

        guard.test(under_an_enforced_policy)
        assert guard.clear(pod_that(reaches=False), networked=False)
