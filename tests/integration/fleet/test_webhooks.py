from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from sandpool import InvalidJob
from sandpool.models.reports import Delivery
from sandpool_worker.webhooks.standard import RETRY_AFTER_S, next_step
from tests.support.fleet import Fleet
from tests.support.receiver import Receiver
from tests.support.waiting import eventually

SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.close()


@pytest.fixture(scope="module")
def hooked(base_images, tmp_path_factory):
    """A client of one worker with one slot, which may send webhooks to loopback."""
    fleet = Fleet(tmp_path_factory.mktemp("hooked"))
    try:
        fleet.start_worker(slots=1, webhook_allow="127.0.0.1")
        yield fleet.client
    finally:
        fleet.close()


def verified(request, secret):
    return Webhook(secret).verify(request.body, request.headers)


def settled(handle):
    eventually(lambda: handle.info().webhook.state in ("delivered", "abandoned"), 60)
    return handle.info().webhook


def test_a_webhook_is_signed_and_carries_the_result(hooked, receiver):
    code = "import sys; print('é'); print('x' * 50_000, file=sys.stderr)"
    handle = hooked.submit(code, webhook_url=receiver.url("/"), metadata={"order": 17})

    request = receiver.next("/")

    message = verified(request, hooked.webhook_secret())
    assert message["type"] == "job.finished"
    expected = {"job_id": handle.id, "status": "ok", "stdout": "é\n", "metadata": {"order": 17}}
    assert message["data"].items() >= {**expected, "stderr": None}.items()
    with pytest.raises(WebhookVerificationError):
        verified(request, SECRET)


def test_a_redirect_is_not_followed_and_the_same_message_is_tried_again(hooked, receiver):
    handle = hooked.submit("pass", webhook_url=receiver.url("/", 307))

    first, second = receiver.next("/"), receiver.next("/")

    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])
    webhook = settled(handle)
    assert [delivery.status_code for delivery in webhook.deliveries] == [307, 200]
    assert "Redirects are not followed" in webhook.deliveries[0].error
    assert receiver.requests["/redirected"].empty()


def test_a_receiver_that_answers_gone_is_not_tried_again(hooked, receiver):
    handle = hooked.submit("pass", webhook_url=receiver.url("/", 410))
    assert settled(handle).state == "abandoned"


def test_a_receiver_that_hangs_holds_up_neither_jobs_nor_other_webhooks(hooked, receiver):
    hooked.submit("pass", webhook_url=receiver.url("/hangs", Receiver.HANG))
    receiver.next("/hangs")
    eventually(lambda: hooked.status().workers[0].busy == 0)

    assert settled(hooked.submit("pass", webhook_url=receiver.url("/"))).state == "delivered"


def test_a_batch_sends_one_webhook_when_its_last_job_ends(hooked, receiver):
    batch = hooked.submit_batch(["pass", "1 / 0", "pass"], webhook_url=receiver.url("/"))

    message = verified(receiver.next("/"), hooked.webhook_secret())

    assert message["type"] == "batch.finished"
    assert message["data"] == {"batch_id": batch.id, "total": 3, "statuses": {"ok": 2, "error": 1}}
    eventually(lambda: batch.progress().webhook.state == "delivered")
    assert receiver.requests["/"].empty()


def test_a_webhook_survives_its_sender_and_redis_and_is_checked_at_each_try(fleet, receiver):
    url = receiver.url("/", Receiver.HANG)
    with pytest.raises(InvalidJob, match="SANDPOOL_WEBHOOK_ALLOW"):
        fleet.client.submit("pass", webhook_url=url)
    allowing = {"webhook_allow": "127.0.0.0/8", "webhook_secret": SECRET, "warm": 0}
    first = fleet.start_worker(**allowing)
    handle = fleet.client.submit("pass", webhook_url=url)
    unanswered = receiver.next("/")
    eventually(lambda: not fleet.containers())

    first.kill()
    fleet.redis.kill()
    fleet.redis.start()

    def make_it_due():
        assert fleet.redis.client.zadd(f"{fleet.namespace}:webhooks", {handle.id: 0}, ch=True) == 1

    assert handle.info().webhook.next_try_at
    make_it_due()
    strict = fleet.start_worker(warm=0)
    refused = eventually(lambda: handle.info().webhook.deliveries)[0]
    strict.stop()
    assert "SANDPOOL_WEBHOOK_ALLOW" in refused.error
    assert receiver.requests["/"].empty()

    make_it_due()
    fleet.start_worker(**allowing)
    assert verified(receiver.next("/"), SECRET) == verified(unanswered, SECRET)
    assert settled(handle).state == "delivered"


def test_the_pauses_between_tries_grow_and_then_end():
    failure = Delivery(at=datetime.now(UTC), status_code=500)
    *tries, last = (next_step(failure, earlier) for earlier in range(len(RETRY_AFTER_S) + 1))

    assert tries == [("pending", pause_s) for pause_s in sorted(set(RETRY_AFTER_S))]
    assert last == ("abandoned", 0)
