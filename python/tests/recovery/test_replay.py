import pytest

from yanagi import Idempotency, MemoryStore, Policy
from yanagi.recovery import ReplayIncomplete, areplay, reconcile, replay

pytestmark = pytest.mark.usefixtures("yanagi_clock")


def test_interrupted_replay_can_be_repeated():
    handled, faults = [], {3: ConnectionError(), 6: KeyboardInterrupt()}
    receive = Idempotency("ingress", store=MemoryStore(10)).protect(key=int)(handled.append)

    def send_id(record_id):
        receive(record_id)
        if record_id in faults:
            raise faults.pop(record_id)

    def replay_missing(handled_ids):
        return replay(reconcile(range(10), handled_ids, before=None), send_id, policy=Policy(), on=ConnectionError)

    with pytest.raises(KeyboardInterrupt):
        replay_missing(handled)
    assert [replay_missing(handled[:5]), replay_missing(handled)] == [5, 0]
    assert handled == list(range(10))


async def test_failed_id_does_not_block_later_ids():
    async def send_id(record_id):
        return 1 / record_id

    with pytest.raises(ReplayIncomplete, match="2 ids were sent, 1 failed; 0 failed with ZeroDivisionError"):
        await areplay([1, 0, 2], send_id, policy=Policy(), on=ConnectionError)
    with pytest.raises(TypeError, match="areplay"):
        replay([1], send_id, policy=Policy(), on=ConnectionError)


def test_result_classified_as_failure_is_not_counted_as_sent():
    outcomes = {200: "success", 400: "permanent", 503: "ambiguous"}
    with pytest.raises(ReplayIncomplete) as raised:
        replay([503, 200, 400, 200], int, policy=Policy(), classify=outcomes.get)
    assert (raised.value.sent, raised.value.failures) == (2, [(503, 503), (400, 400)])


def test_none_result_can_be_classified_as_failure():
    with pytest.raises(ReplayIncomplete) as raised:
        replay([1, 2], {2: "receipt"}.get, policy=Policy(), classify=lambda receipt: None if receipt else "transient")
    assert (raised.value.sent, raised.value.failures) == (1, [(1, None)])


def test_replay_stops_when_policy_rejects_a_call():
    def send_id(record_id):
        raise ConnectionError

    ids = iter(range(1000))
    with pytest.raises(ReplayIncomplete, match="the rest were not tried") as raised:
        replay(ids, send_id, policy=Policy(), on=ConnectionError)
    assert raised.value.stopped and next(ids) < 10
