"""Reads what each release wrote in either language, and checks that this version writes the same bytes."""

import formats
from assertions import (
    assert_fields_match,
    assert_records_match,
    convert_to_version_1,
    fail_if_called,
    mask_rows,
    replace_budget_balance,
)
from formats import DictStore, capture_rows

import yanagi
from yanagi.testing import VirtualClock


def test_policy_files_have_same_settings(release, fixture, changes):
    for name, expected in fixture["settings"].items():
        settings = yanagi.Policy((release / "policies" / name).read_bytes().decode()).settings()
        assert_fields_match(settings, expected, name, changes.get("settings", {}).get(name))


def test_scenario_files_have_same_results(release, python_fixture):
    def select_no_retry(scenario):
        [result] = [result for result in scenario["results"] if result["contender"] == "no-retry"]
        return scenario | {"results": result}

    for name, expected in python_fixture["scenarios"].items():
        actual = formats.run_scenario(release / "scenarios" / name)
        assert_fields_match(select_no_retry(actual), select_no_retry(expected), name)


def test_policy_snapshots_restore_and_are_written_identically(cases, fixture, changes):
    for case, stored in zip(cases["policy_snapshots"], fixture["policy_snapshots"], strict=True):
        assert stored["restored"][0] == case["state"]
        assert formats.restore_policy_snapshot(case, stored["snapshot"]) == stored["restored"], case["name"]
        expected = stored
        if balance := changes.get("budget_balances", {}).get(case["name"]):
            snapshot, restored = (
                replace_budget_balance(value, balance) for value in (stored["snapshot"], stored["restored"][1])
            )
            expected = {"snapshot": snapshot, "restored": [case["state"], restored]}
        assert formats.write_policy_snapshot(case) == expected, case["name"]


def test_reconnect_snapshot_restores_and_is_written_identically(fixture):
    reconnect = yanagi.Reconnect(formats.RECONNECT_DOCUMENT, clock=VirtualClock(), seed=99)
    reconnect.restore(bytes.fromhex(fixture["reconnect"]["snapshot"]))
    assert [round(reconnect.disconnected() * 1000) for _ in range(3)] == fixture["reconnect"]["next_delays_ms"]
    assert formats.write_reconnect_snapshot() == fixture["reconnect"]


def test_memory_store_snapshot_restores(cases, python_fixture):
    store = yanagi.MemoryStore(100)
    store.restore(bytes.fromhex(python_fixture["memory_snapshot"]), elapsed="10s")
    assert len(store) == len(cases["records"])
    assert_records_match(store, cases["records"], is_snapshot=True)


def test_records_replay(cases, fixture):
    assert_records_match(DictStore(fixture["records"]), cases["records"])


def test_records_are_written_identically(cases, python_fixture):
    assert mask_rows(capture_rows(formats.write_records, cases["records"])) == mask_rows(python_fixture["records"])


def test_records_with_python_types_replay_and_are_written_identically(python_fixture):
    rows = python_fixture["language_records"]
    results = formats.call_with_python_types(DictStore(rows), fail_if_called)
    assert list(results.values()) == list(results)
    assert mask_rows(capture_rows(formats.call_with_python_types, str)) == mask_rows(rows)


def test_responses_replay_through_each_middleware(cases, fixture):
    for writer, stored in fixture["responses"].items():
        for case, rows in zip(cases["requests"], stored, strict=True):
            response = case["response"]
            length = [] if response["status"] == 204 else [["content-length", str(len(response["body"]) // 2)]]
            expected_headers = sorted([*response["headers"], *length, ["idempotent-replayed", "true"]])
            for reader, send_request in formats.MIDDLEWARE.items():
                status, headers, body = send_request(DictStore(rows), case)
                expected = (response["status"], expected_headers, response["body"])
                assert (status, sorted(headers), body) == expected, (writer, reader, case["headers"])


def test_responses_are_written_identically(cases, python_fixture):
    for name, send_request in formats.MIDDLEWARE.items():
        for case, rows in zip(cases["requests"], python_fixture["responses"][name], strict=True):
            assert mask_rows(capture_rows(send_request, case)) == mask_rows(rows), (name, case["headers"])


def test_redelivered_batches_do_not_run_handler(cases, fixture):
    for case, rows in zip(cases["batches"], fixture["batches"], strict=True):
        store = DictStore(rows)
        assert formats.process_batch(store, case) == (case["failures"], []), case["name"]
        assert [record.key for record in yanagi.Idempotency(formats.SCOPE, store=store).unknown()] == case["unknown"]


def test_batch_record_with_fingerprint_of_sns_envelope_replays():
    body = '{"Type": "Notification", "MessageId": "1", "TopicArn": "orders", "Message": "tea"}'
    store = DictStore()
    yanagi.Idempotency(formats.SCOPE, store=formats.FixedTimeStore(store)).run("o-1", str, payload=body.encode())
    rows = {key: [convert_to_version_1(value), expires] for key, (value, expires) in store.rows.items()}
    case = {"key_field": "order", "records": [{"messageId": "m-1", "order": "o-1", "body": body}]}
    assert formats.process_batch(DictStore(rows), case) == ([], [])


def test_batch_records_are_written_identically(cases, python_fixture):
    for case, rows in zip(cases["batches"], python_fixture["batches"], strict=True):
        assert mask_rows(capture_rows(formats.process_batch, case)) == mask_rows(rows), case["name"]


def test_remediator_continues_from_each_stored_state(python_fixture):
    rows = {}
    for index, expected in enumerate(python_fixture["remediator"]):
        assert formats.run_remediator_step(rows, index) == expected, index
        rows = expected["rows"]
