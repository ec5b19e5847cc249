import hashlib
import zlib

import formats
import pytest

import yanagi
from yanagi.idempotency import InFlight, OutcomeUnknown, PayloadMismatch, ResultLost

STATE_ERRORS = {"lost": ResultLost, "running": InFlight, "lapsed": OutcomeUnknown, "unknown": OutcomeUnknown}
GUARD_LIFETIME_MS = (24 * 60 + 5) * 60_000


def fail_if_called(*arguments):
    pytest.fail("the handler ran although its record exists")


def compute_stable_key(key):
    parts = (formats.SCOPE.encode(), key.encode())
    return hashlib.sha256(b"".join(len(part).to_bytes(8, "big") + part for part in parts)).hexdigest()


def assert_records_match(store, cases, *, is_snapshot=False):
    """Checks the state, result and payload fingerprint of each record. A snapshot restores `running` as unknown."""
    once = yanagi.Idempotency(formats.SCOPE, store=store)
    errors = STATE_ERRORS | ({"running": OutcomeUnknown} if is_snapshot else {})
    if not is_snapshot:
        keys = [case["key"] for case in cases if errors.get(case["state"]) is OutcomeUnknown]
        expected = sorted((key[:1024], compute_stable_key(key)) for key in keys)
        assert sorted((record.key, record.stable_key) for record in once.unknown()) == expected
    for case in cases:
        if case["state"] in errors:
            with pytest.raises(errors[case["state"]]):
                once.run(case["key"], fail_if_called, payload=case["payload"])
        else:
            assert once.run(case["key"], fail_if_called, payload=case["payload"]) == case["result"], case["key"]
        with pytest.raises(PayloadMismatch):
            once.run(case["key"], fail_if_called, payload="different payload")


def convert_to_version_1(value):
    """Removes the fields that version 2 adds to a record, and to the response in it. `value` is in hex."""
    if value[:2] == "01":
        return value
    labels_and_body = value[142 + 2 * int(value[138:142], 16) :]
    if value[2:4] == "02" and value[136:138] == "01":
        assert labels_and_body[8:10] == "02", "a response under a guard has no credentials"
        labels_and_body = labels_and_body[:8] + labels_and_body[74:]
    return "01" + value[2:118] + labels_and_body


def is_guard(value, expires):
    return value[:6] == "020200" and expires == formats.WRITE_TIME_MS + GUARD_LIFETIME_MS


def mask_rows(rows):
    """Removes guards, the additions of version 2, the owner's random token and the message of a lost result."""
    converted = {key: (convert_to_version_1(row[0]), row[1]) for key, row in rows.items() if not is_guard(*row)}
    return {
        key: (value[:22], value[54:126] if value[4:6] == "03" else value[54:], expires)
        for key, (value, expires) in converted.items()
    }


def assert_fields_match(actual, expected, path, changes=None):
    """Checks each field of `expected`, or its replacement in `changes`. A later version may add fields."""
    if not isinstance(expected, dict):
        assert actual == (expected if changes is None else changes), path
        return
    for name, value in expected.items():
        assert_fields_match(actual[name], value, f"{path}: {name}", (changes or {}).get(name))


def replace_budget_balance(snapshot, balance):
    """Returns the policy `snapshot` with another `balance` and a new checksum. All are in hex."""
    content = bytes.fromhex(snapshot[:26] + balance + snapshot[42:-8])
    return (content + zlib.crc32(content).to_bytes(4, "little")).hex()
