#include "check.h"

#define LONG_OPEN_POLICY "{'breaker': {'consecutive_failures': 1, 'open': '100s'}}"

static uint8_t snapshot[YANAGI_POLICY_SNAPSHOT_SIZE];
static size_t len;

/* Writes a snapshot of an open breaker to `snapshot`, and returns its remaining open time. */
static uint32_t snapshot_open_breaker(void) {
    yanagi_policy_t *policy = create_policy(LONG_OPEN_POLICY);
    uint32_t open_ms = run_single_attempt(policy, YANAGI_OUTCOME_TRANSIENT, 500000).ms;
    ASSERT_OK(yanagi_policy_snapshot(policy, 500000, snapshot, sizeof snapshot, &len));
    return open_ms;
}

TEST(restored_breaker_stays_open_for_remaining_time) {
    uint32_t open_ms = snapshot_open_breaker();
    yanagi_policy_t *policy = create_policy(LONG_OPEN_POLICY);
    ASSERT_OK(yanagi_policy_restore(policy, snapshot, len, 20000, 0));
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0).ms, open_ms - 20000);
    ASSERT_EQUAL(yanagi_policy_snapshot(policy, 0, snapshot, len - 1, &len), YANAGI_ERROR_TOO_SMALL);
}

TEST(corrupted_or_truncated_snapshot_is_rejected_without_side_effects) {
    snapshot_open_breaker();
    yanagi_policy_t *policy = create_policy(LONG_OPEN_POLICY);
    for (size_t index = 0; index < len; index++) {
        snapshot[index] ^= (uint8_t)(1 << index % 8);
        ASSERT_EQUAL(yanagi_policy_restore(policy, snapshot, len, 0, 0), YANAGI_ERROR_SNAPSHOT_DAMAGED);
        snapshot[index] ^= (uint8_t)(1 << index % 8);
        ASSERT_EQUAL(yanagi_policy_restore(policy, snapshot, index, 0, 0), YANAGI_ERROR_SNAPSHOT_DAMAGED);
    }
    ASSERT_EQUAL(get_state(policy, 0), YANAGI_STATE_CLOSED);
}

TEST(newer_snapshot_version_is_rejected) {
    snapshot_open_breaker();
    snapshot[4]++;
    uint32_t crc = UINT32_MAX;
    for (size_t bit = 0; bit < (len - 4) * 8; bit++) {
        crc = crc >> 1 ^ ((crc ^ (uint32_t)snapshot[bit / 8] >> bit % 8) & 1 ? 0xEDB88320u : 0);
    }
    for (size_t byte = 0; byte < 4; byte++) {
        snapshot[len - 4 + byte] = (uint8_t)(~crc >> 8 * byte);
    }
    ASSERT_EQUAL(yanagi_policy_restore(create_policy("{}"), snapshot, len, 0, 0), YANAGI_ERROR_SNAPSHOT_NEWER);
}

TEST(restored_reconnect_continues_delay_sequence) {
    yanagi_reconnect_t before, restored;
    uint32_t expected = 0, wait = 0;
    ASSERT_OK(yanagi_reconnect_init(&before, yanagi_config_default(), 1));
    ASSERT_OK(yanagi_reconnect_init(&restored, yanagi_config_default(), 2));
    for (int failure = 0; failure < 5; failure++) {
        ASSERT_OK(yanagi_reconnect_disconnected(&before, 0, &wait));
    }
    ASSERT_OK(yanagi_reconnect_snapshot(&before, 0, snapshot, YANAGI_RECONNECT_SNAPSHOT_SIZE, &len));
    ASSERT_OK(yanagi_reconnect_restore(&restored, snapshot, len));
    ASSERT_OK(yanagi_reconnect_disconnected(&before, 0, &expected));
    ASSERT_OK(yanagi_reconnect_disconnected(&restored, 0, &wait));
    ASSERT_EQUAL(wait, expected);
    ASSERT_EQUAL(yanagi_policy_restore(create_policy("{}"), snapshot, len, 0, 0), YANAGI_ERROR_SNAPSHOT_KIND);
}

TEST(snapshot_is_restored_from_a_padded_flash_page) {
    fill_bytes(snapshot, 0xFF, sizeof snapshot);
    snapshot_open_breaker();
    yanagi_policy_t *policy = create_policy(LONG_OPEN_POLICY);
    ASSERT_TRUE(len < sizeof snapshot);
    ASSERT_OK(yanagi_policy_restore(policy, snapshot, sizeof snapshot, 1, 0));
    ASSERT_EQUAL(get_state(policy, 0), YANAGI_STATE_OPEN);
}

TEST(open_breaker_admits_a_probe_after_an_unknown_elapsed_time) {
    snapshot_open_breaker();
    yanagi_policy_t *policy = create_policy(LONG_OPEN_POLICY);
    ASSERT_OK(yanagi_policy_restore(policy, snapshot, len, 0, 0));
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_SUCCESS);
}

TEST(call_continues_after_deep_sleep) {
    const char *document = "{'retry': {'base': '5s', 'jitter': 'none'}}";
    for (int is_attached = 0; is_attached < 2; is_attached++) {
        yanagi_policy_t *policy = is_attached ? create_attached_policy(document, NULL, 0) : create_policy(document);
        yanagi_call_t call, restored = {0};
        uint8_t saved_call[YANAGI_CALL_SNAPSHOT_SIZE] = {0};
        ASSERT_EQUAL(yanagi_call_snapshot(policy, &restored, 0, saved_call, sizeof saved_call, &len),
                     YANAGI_ERROR_NOT_STARTED);
        yanagi_step_t step = yanagi_call_start(policy, &call, NULL, 7000);
        ASSERT_EQUAL(yanagi_call_snapshot(policy, &call, 7000, saved_call, sizeof saved_call, &len),
                     YANAGI_ERROR_NOT_WAITING);
        ASSERT_EQUAL(report_outcome(policy, &call, step, YANAGI_OUTCOME_TRANSIENT, 7000).ms, 5000);
        ASSERT_OK(yanagi_call_snapshot(policy, &call, 7000, saved_call, sizeof saved_call, &len));

        policy = is_attached ? create_attached_policy(document, NULL, 0) : create_policy(document);
        ASSERT_EQUAL(yanagi_call_restore(policy, &restored, saved_call, len - 1, 0, 0), YANAGI_ERROR_SNAPSHOT_DAMAGED);
        ASSERT_EQUAL(yanagi_call_restore(policy, NULL, saved_call, len, 0, 0), YANAGI_ERROR_NULL);
        ASSERT_EQUAL(yanagi_call_resume(policy, &restored, 0).status, YANAGI_ERROR_NOT_STARTED);
        ASSERT_OK(yanagi_call_restore(policy, &restored, saved_call, sizeof saved_call, 4000, 0));
        ASSERT_EQUAL(yanagi_call_resume(policy, &restored, 0).ms, 1000);
        step = yanagi_call_resume(policy, &restored, 1000);
        ASSERT_EQUAL(step.attempt, 2);
        ASSERT_EQUAL(report_outcome(policy, &restored, step, YANAGI_OUTCOME_TRANSIENT, 1000).ms, 10000);
    }
}
