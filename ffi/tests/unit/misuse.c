/* Null pointers, uninitialized objects, out-of-range values and ABI mismatches. */
#include "check.h"

static union {
    yanagi_policy_t policy;
    yanagi_lru_t lru;
    yanagi_backoff_t backoff;
    yanagi_breaker_t breaker;
    yanagi_budget_t budget;
    yanagi_reconnect_t reconnect;
    yanagi_ticks_t ticks;
    yanagi_config_t config;
    yanagi_settings_t settings;
} object, scratch;

/* Calls every function that takes an object with `invalid_object`, and valid values for the other arguments. */
static void check_all_functions_fail(void *invalid_object, yanagi_status_t expected) {
    void *buffer = &scratch;
    const yanagi_config_t *valid_config = yanagi_config_default();
    const yanagi_http_response_t response = {.status = 200};
    const yanagi_report_t success = {.attempt = 1};
    fill_bytes(buffer, 0, sizeof scratch);
    const yanagi_status_t statuses[] = {
        yanagi_backoff_next(invalid_object, buffer),
        yanagi_backoff_delay(invalid_object, 1, buffer),
        yanagi_backoff_reset(invalid_object),
        yanagi_backoff_init_from(buffer, invalid_object, 0),
        yanagi_breaker_init(buffer, invalid_object, 0),
        yanagi_budget_init(buffer, invalid_object),
        yanagi_reconnect_init(buffer, invalid_object, 0),
        yanagi_policy_init(buffer, invalid_object, 0),
        yanagi_breaker_admit(invalid_object, 0, buffer),
        yanagi_breaker_record(invalid_object, buffer, 0, 0),
        yanagi_breaker_state(invalid_object, 0, buffer),
        yanagi_breaker_open(invalid_object),
        yanagi_breaker_reset(invalid_object),
        yanagi_breaker_take_event(invalid_object, buffer),
        yanagi_budget_withdraw(invalid_object, 0, buffer),
        yanagi_budget_deposit(invalid_object),
        yanagi_budget_refund(invalid_object),
        yanagi_budget_tokens(invalid_object, 0, buffer),
        yanagi_config_fingerprint(invalid_object, buffer),
        yanagi_config_needs_attachments(invalid_object, buffer),
        yanagi_http_request(invalid_object, "GET", false, buffer),
        yanagi_http_classify(invalid_object, buffer, &response, 1, 0, buffer),
        yanagi_lru_set_lock(invalid_object, NULL),
        yanagi_lru_usage(invalid_object, 0, buffer),
        yanagi_lru_claim(invalid_object, buffer, 0, buffer),
        yanagi_lru_take_over(invalid_object, buffer, 0, buffer),
        yanagi_lru_complete(invalid_object, buffer, 0),
        yanagi_lru_release(invalid_object, buffer, 0),
        yanagi_lru_abandon(invalid_object, buffer, 0),
        yanagi_lru_renew(invalid_object, buffer, 0),
        yanagi_lru_snapshot(invalid_object, NULL, 0, 0, buffer, 64, buffer),
        yanagi_lru_restore(invalid_object, buffer, 64, 0, 0, NULL, NULL),
        yanagi_policy_set_lock(invalid_object, NULL),
        yanagi_policy_attach(invalid_object, buffer, NULL),
        yanagi_policy_take_event(invalid_object, buffer),
        yanagi_policy_open(invalid_object),
        yanagi_policy_reset(invalid_object),
        yanagi_policy_reseed(invalid_object, 0),
        yanagi_policy_reconfigure(invalid_object, valid_config, 0),
        yanagi_policy_reconfigure(create_policy("{}"), invalid_object, 0),
        yanagi_policy_next_probe(invalid_object, 0, buffer),
        yanagi_policy_record_probe(invalid_object, 0, true, 0),
        yanagi_policy_snapshot(invalid_object, 0, buffer, 256, buffer),
        yanagi_policy_restore(invalid_object, buffer, 64, 0, 0),
        yanagi_policy_state(invalid_object, 0, buffer),
        yanagi_policy_budget(invalid_object, 0, buffer),
        yanagi_policy_stats(invalid_object, buffer),
        yanagi_policy_ended(invalid_object, 0, buffer),
        yanagi_policy_endpoint_health(invalid_object, 0, 0, buffer),
        yanagi_call_start(invalid_object, buffer, NULL, 0).status,
        yanagi_call_report(invalid_object, buffer, &success, 0).status,
        yanagi_call_resume(invalid_object, buffer, 0).status,
        yanagi_call_cancel(invalid_object, buffer, 0).status,
        yanagi_reconnect_connected(invalid_object, 0),
        yanagi_reconnect_disconnected(invalid_object, 0, buffer),
        yanagi_reconnect_failures(invalid_object, buffer),
        yanagi_reconnect_snapshot(invalid_object, 0, buffer, 64, buffer),
        yanagi_reconnect_restore(invalid_object, buffer, 25),
        yanagi_settings_config(invalid_object, buffer),
        yanagi_settings_name(invalid_object, buffer, 129),
        yanagi_settings_json(invalid_object, buffer, 2048),
        yanagi_settings_propagates_to(invalid_object, "", buffer),
        yanagi_ticks_now(invalid_object, 0, buffer),
    };
    for (size_t index = 0; index < ARRAY_LENGTH(statuses); index++) {
        check_equal(statuses[index], expected, "the status at this index", (int)index);
    }
}

TEST(null_object_returns_error) { check_all_functions_fail(NULL, YANAGI_ERROR_NULL); }

TEST(uninitialized_object_returns_error) {
    const unsigned char patterns[] = {0x00, 0xFF, 0xA5, 0xCD, 0xDD};
    for (size_t index = 0; index < ARRAY_LENGTH(patterns); index++) {
        fill_bytes(&object, patterns[index], sizeof object);
        check_all_functions_fail(&object, YANAGI_ERROR_UNINITIALIZED);
    }
    ASSERT_OK(yanagi_ticks_init(&object.ticks, 0, 1000));
    ASSERT_EQUAL(yanagi_policy_open(&object.policy), YANAGI_ERROR_UNINITIALIZED);
}

TEST(null_argument_returns_error_without_side_effects) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_lru_slot_t slot;
    yanagi_claim_t claim;
    yanagi_event_t event;
    const yanagi_request_t request = {"scope", "key", 3, NULL, 0};
    const uint8_t secret[YANAGI_SECRET_SIZE] = {0};
    ASSERT_EQUAL(yanagi_policy_init(NULL, yanagi_config_default(), 0), YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_call_start(policy, NULL, NULL, 0).status, YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_policy_attach(policy, NULL, NULL), YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_policy_set_lock(policy, &(yanagi_lock_t){0}), YANAGI_ERROR_NULL);
    ASSERT_OK(yanagi_policy_open(policy));
    ASSERT_EQUAL(yanagi_policy_take_event(policy, NULL), YANAGI_ERROR_NULL);
    ASSERT_OK(yanagi_policy_take_event(policy, &event));
    ASSERT_EQUAL(yanagi_lru_init(&object.lru, NULL, 1, secret, NULL), YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_lru_init(&object.lru, &slot, 1, NULL, NULL), YANAGI_ERROR_NULL);
    ASSERT_OK(yanagi_lru_init(&object.lru, &slot, 1, secret, NULL));
    ASSERT_EQUAL(yanagi_lru_claim(&object.lru, NULL, 0, &claim), YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_lru_claim(&object.lru, &(yanagi_request_t){0}, 0, &claim), YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_lru_claim(&object.lru, &request, 0, NULL), YANAGI_ERROR_NULL);
    ASSERT_OK(yanagi_lru_claim(&object.lru, &request, 0, &claim));
    ASSERT_EQUAL(claim.answer, YANAGI_ANSWER_FRESH);
}

TEST(invalid_report_ends_call_and_releases_permit) {
    yanagi_policy_t *policy = create_attached_policy("{'concurrency': {'max': 1, 'queue': 0}}", NULL, 0);
    const yanagi_outcome_t invalid_outcomes[] = {6, 256, UINT32_MAX};
    yanagi_call_t call;
    for (size_t index = 0; index < ARRAY_LENGTH(invalid_outcomes); index++) {
        yanagi_step_t end =
            report_outcome(policy, &call, yanagi_call_start(policy, &call, NULL, 0), invalid_outcomes[index], 0);
        ASSERT_TRUE(end.kind == YANAGI_STEP_END && end.reason == YANAGI_REASON_MISUSE &&
                    end.status == YANAGI_ERROR_RANGE);
    }
    yanagi_call_start(policy, &call, NULL, 0);
    ASSERT_EQUAL(yanagi_call_report(policy, &call, NULL, 0).status, YANAGI_ERROR_NULL);
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_SUCCESS);
}

TEST(out_of_range_argument_returns_error) {
    uint64_t count;
    const yanagi_endpoint_t endpoints[1] = {{0}};
    yanagi_attach_options_t options = YANAGI_ATTACH_OPTIONS_INIT;
    options.endpoints = endpoints;
    options.endpoint_count = YANAGI_MAX_ENDPOINTS + 1;
    ASSERT_EQUAL(yanagi_policy_attach(create_policy("{}"), (void *)&scratch, &options), YANAGI_ERROR_RANGE);
    ASSERT_EQUAL(yanagi_backoff_init(&object.backoff, 3, YANAGI_JITTER_NONE, 1, 2, 0), YANAGI_ERROR_RANGE);
    ASSERT_EQUAL(yanagi_backoff_init(&object.backoff, YANAGI_GROWTH_LINEAR, 256, 1, 2, 0), YANAGI_ERROR_RANGE);
    ASSERT_EQUAL(yanagi_ticks_init(&object.ticks, 0, 0), YANAGI_ERROR_RANGE);
    ASSERT_EQUAL(yanagi_policy_ended(create_attached_policy("{}", NULL, 0), 99, &count), YANAGI_ERROR_RANGE);
}

TEST(call_from_other_policy_returns_not_started) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_call_t call = {0};
    ASSERT_OK(yanagi_policy_init(&object.policy, yanagi_config_default(), 0));
    ASSERT_EQUAL(yanagi_call_resume(policy, &call, 0).status, YANAGI_ERROR_NOT_STARTED);
    yanagi_step_t attempt = yanagi_call_start(policy, &call, NULL, 0);
    ASSERT_EQUAL(report_outcome(&object.policy, &call, attempt, YANAGI_OUTCOME_SUCCESS, 0).status,
                 YANAGI_ERROR_NOT_STARTED);
    ASSERT_EQUAL(report_outcome(policy, &call, attempt, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_SUCCESS);
    ASSERT_OK(yanagi_policy_attach(policy, (void *)&scratch, NULL));
    ASSERT_EQUAL(yanagi_call_cancel(policy, &call, 0).status, YANAGI_ERROR_NOT_STARTED);
}

TEST(abi_mismatch_is_detected_before_any_write) {
    const uint32_t library_abi = YANAGI_ABI(yanagi_policy_t);
    yanagi_config_t mismatched_config = *yanagi_config_default();
    yanagi_call_t call;
    fill_bytes(&object, 0, sizeof object);
    ASSERT_EQUAL(yanagi_policy_init_abi(&object.policy, &mismatched_config, 0, library_abi + 1), YANAGI_ERROR_MISMATCH);
    ASSERT_EQUAL(yanagi_policy_init_abi(&object.policy, &mismatched_config, 0, library_abi - (8 << 8)),
                 YANAGI_ERROR_MISMATCH);
    mismatched_config.stamp ^= 1;
    ASSERT_EQUAL(yanagi_policy_init(&object.policy, &mismatched_config, 0), YANAGI_ERROR_MISMATCH);
    for (size_t index = 0; index < ARRAY_LENGTH(object.policy.opaque); index++) {
        ASSERT_EQUAL(object.policy.opaque[index], 0);
    }
    ASSERT_EQUAL(yanagi_call_start(create_policy("{}"), &call, &(yanagi_call_options_t){0}, 0).status,
                 YANAGI_ERROR_MISMATCH);
}

TEST(timed_out_report_without_an_outcome_is_a_failure) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_call_t call;
    yanagi_step_t step = yanagi_call_start(policy, &call, NULL, 0);
    step = yanagi_call_report(policy, &call, &(yanagi_report_t){.attempt = step.attempt, .timed_out = true}, 0);
    ASSERT_EQUAL(step.reason, YANAGI_REASON_OUTCOME_UNKNOWN);
}

TEST(report_of_a_failed_classification_is_a_failure) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_call_t call;
    yanagi_report_t report = {.attempt = yanagi_call_start(policy, &call, NULL, 0).attempt};
    yanagi_http_classify(yanagi_config_default(), &(yanagi_http_request_t){0}, &(yanagi_http_response_t){0},
                         report.attempt, 0, &report);
    ASSERT_EQUAL(yanagi_call_report(policy, &call, &report, 0).reason, YANAGI_REASON_OUTCOME_UNKNOWN);
}
