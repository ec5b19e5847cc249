/* Edge cases of the call loop. */
#include "check.h"

#define OPENS_ON_FIRST_FAILURE "'breaker': {'consecutive_failures': 1, 'open': '1s', 'open_cap': '1s'}"

static yanagi_step_t start_with_deadline(yanagi_policy_t *policy, yanagi_call_t *call, uint32_t deadline_ms,
                                         uint64_t now) {
    yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    options.deadline_ms = deadline_ms;
    return yanagi_call_start(policy, call, &options, now);
}

TEST(unreported_probe_expires_and_admits_next_call) {
    yanagi_policy_t *policy = create_policy("{" OPENS_ON_FIRST_FAILURE "}");
    yanagi_call_t probe;
    run_single_attempt(policy, YANAGI_OUTCOME_TRANSIENT, 0);
    ASSERT_EQUAL(yanagi_call_start(policy, &probe, NULL, 1000).kind, YANAGI_STEP_ATTEMPT);
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 2999).reason, YANAGI_REASON_CIRCUIT_OPEN);
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 3000).reason, YANAGI_REASON_SUCCESS);
    ASSERT_EQUAL(get_state(policy, 3000), YANAGI_STATE_CLOSED);
}

TEST(half_open_breaker_admits_only_configured_probe_count) {
    yanagi_policy_t *policy = create_policy("{'breaker': {'consecutive_failures': 1, 'probes': 3}}");
    unsigned admitted = 0, rejected = 0;
    run_single_attempt(policy, YANAGI_OUTCOME_TRANSIENT, 0);
    for (int caller = 0; caller < 50; caller++) {
        yanagi_call_t call;
        yanagi_step_t step = yanagi_call_start(policy, &call, NULL, 500);
        admitted += step.kind == YANAGI_STEP_ATTEMPT;
        rejected += step.kind == YANAGI_STEP_END && step.reason == YANAGI_REASON_CIRCUIT_OPEN && step.attempt == 0;
    }
    ASSERT_EQUAL(admitted, 3);
    ASSERT_EQUAL(rejected, 47);
}

TEST(late_success_keeps_breaker_open_and_emits_no_event) {
    yanagi_policy_t *policy = create_policy("{" OPENS_ON_FIRST_FAILURE "}");
    yanagi_call_t slow;
    yanagi_event_t event;
    yanagi_step_t attempt = yanagi_call_start(policy, &slow, NULL, 0);
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_TRANSIENT, 10).attempt,
                 1); /* The attempt ran, so the call was not rejected. */
    ASSERT_OK(yanagi_policy_take_event(policy, &event));
    ASSERT_TRUE(event.kind == YANAGI_EVENT_BREAKER && event.from == YANAGI_STATE_CLOSED &&
                event.to == YANAGI_STATE_OPEN);
    ASSERT_EQUAL(report_outcome(policy, &slow, attempt, YANAGI_OUTCOME_SUCCESS, 20).reason, YANAGI_REASON_SUCCESS);
    ASSERT_EQUAL(get_state(policy, 20), YANAGI_STATE_OPEN);
    ASSERT_EQUAL(yanagi_policy_take_event(policy, &event), YANAGI_NO_EVENT);
}

TEST(cancel_ends_call_without_changing_breaker_or_budget) {
    yanagi_policy_t *policy = create_policy("{'breaker': {'consecutive_failures': 1}}");
    yanagi_call_t call;
    uint64_t tokens = 0;
    yanagi_call_start(policy, &call, NULL, 0);
    ASSERT_EQUAL(yanagi_call_cancel(policy, &call, 5).reason, YANAGI_REASON_CANCELLED);
    yanagi_step_t step =
        report_outcome(policy, &call, yanagi_call_start(policy, &call, NULL, 5), YANAGI_OUTCOME_THROTTLED, 5);
    ASSERT_EQUAL(step.kind, YANAGI_STEP_WAIT);
    ASSERT_EQUAL(yanagi_call_cancel(policy, &call, 5).reason, YANAGI_REASON_CANCELLED);
    ASSERT_EQUAL(yanagi_call_resume(policy, &call, 5).kind, YANAGI_STEP_END);
    ASSERT_EQUAL(get_state(policy, 5), YANAGI_STATE_CLOSED);
    ASSERT_OK(yanagi_policy_budget(policy, 5, &tokens));
    ASSERT_EQUAL(tokens, 300000000);
}

TEST(cancelling_hung_attempts_opens_breaker) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_call_t call;
    for (uint64_t now = 0; now < 25000; now += 5000) {
        ASSERT_EQUAL(yanagi_call_start(policy, &call, NULL, now).kind, YANAGI_STEP_ATTEMPT);
        yanagi_call_cancel(policy, &call, now + 5000);
    }
    ASSERT_EQUAL(get_state(policy, 25000), YANAGI_STATE_OPEN);
}

TEST(short_caller_deadlines_do_not_open_breaker) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_call_t long_call, short_calls[19];
    for (uint64_t now = 0; now < 60000; now += 3000) {
        yanagi_step_t attempt = yanagi_call_start(policy, &long_call, NULL, now);
        size_t short_call_count = now == 0 ? 0 : ARRAY_LENGTH(short_calls);
        for (size_t index = 0; index < short_call_count; index++) {
            ASSERT_EQUAL(start_with_deadline(policy, &short_calls[index], 2500, now).ms, 2500);
        }
        yanagi_report_t timeout = {.attempt = 1, .outcome = YANAGI_OUTCOME_AMBIGUOUS, .timed_out = true};
        for (size_t index = 0; index < short_call_count; index++) {
            yanagi_call_report(policy, &short_calls[index], &timeout, now + 2500);
        }
        ASSERT_EQUAL(report_outcome(policy, &long_call, attempt, YANAGI_OUTCOME_SUCCESS, now + 3000).reason,
                     YANAGI_REASON_SUCCESS);
    }
}

TEST(concurrent_calls_succeed_after_brief_outage) {
    static yanagi_call_t calls[100];
    yanagi_policy_t *policy = create_policy("{}");
    run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0);
    for (size_t index = 0; index < ARRAY_LENGTH(calls); index++) {
        yanagi_step_t attempt = yanagi_call_start(policy, &calls[index], NULL, 5000 + 2 * index);
        ASSERT_EQUAL(report_outcome(policy, &calls[index], attempt, YANAGI_OUTCOME_TRANSIENT, 5000 + 2 * index).kind,
                     YANAGI_STEP_WAIT);
    }
    for (size_t index = 0; index < ARRAY_LENGTH(calls); index++) {
        yanagi_step_t attempt = yanagi_call_resume(policy, &calls[index], 5400);
        ASSERT_EQUAL(report_outcome(policy, &calls[index], attempt, YANAGI_OUTCOME_SUCCESS, 5400).reason,
                     YANAGI_REASON_SUCCESS);
    }
}

TEST(waits_never_exceed_deadline) {
    yanagi_policy_t *policy = create_policy("{'retry': {'base': '1s', 'jitter': 'none'}, 'timeout': {'total': '5s'}}");
    yanagi_call_t call;
    uint64_t now = 0;
    yanagi_step_t step = yanagi_call_start(policy, &call, NULL, now);
    while (step.kind == YANAGI_STEP_ATTEMPT) {
        ASSERT_EQUAL(now + step.ms, 5000);
        step = report_outcome(policy, &call, step, YANAGI_OUTCOME_TRANSIENT, now);
        if (step.kind == YANAGI_STEP_WAIT) {
            step = yanagi_call_resume(policy, &call, now += step.ms);
        }
    }
    ASSERT_EQUAL(step.reason, YANAGI_REASON_DEADLINE);
    ASSERT_EQUAL(now, 3000);
}

TEST(clock_regression_and_jump_preserve_waits_and_deadlines) {
    yanagi_policy_t *policy = create_policy("{'retry': {'jitter': 'none'}}");
    yanagi_call_t call;
    yanagi_step_t attempt = yanagi_call_start(policy, &call, NULL, 1000);
    ASSERT_EQUAL(report_outcome(policy, &call, attempt, YANAGI_OUTCOME_TRANSIENT, 900).ms, 200);
    ASSERT_EQUAL(yanagi_call_resume(policy, &call, 1001).ms, 199);
    ASSERT_EQUAL(yanagi_call_resume(policy, &call, 3600000).reason, YANAGI_REASON_DEADLINE);
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, UINT64_MAX / 2).reason, YANAGI_REASON_SUCCESS);
}

TEST(outer_call_does_not_retry_unknown_outcome) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_call_t outer;
    yanagi_call_start(policy, &outer, NULL, 0);
    yanagi_step_t inner = run_single_attempt(policy, YANAGI_OUTCOME_AMBIGUOUS, 0);
    ASSERT_EQUAL(inner.reason, YANAGI_REASON_OUTCOME_UNKNOWN);
    yanagi_report_t failure = {.attempt = 1, .outcome = YANAGI_OUTCOME_TRANSIENT};
    ASSERT_OK(yanagi_report_caused_by(&failure, &inner));
    yanagi_step_t end = yanagi_call_report(policy, &outer, &failure, 0);
    ASSERT_TRUE(end.kind == YANAGI_STEP_END && end.reason == YANAGI_REASON_OUTCOME_UNKNOWN && end.unknown);
}

TEST(reconfigure_preserves_breaker_state_and_token_balance) {
    yanagi_policy_t *policy = create_policy("{'budget': {'burst': 2}, " OPENS_ON_FIRST_FAILURE "}");
    uint64_t tokens = 0;
    run_single_attempt(policy, YANAGI_OUTCOME_TRANSIENT, 0);
    ASSERT_OK(yanagi_policy_reconfigure(policy, parse_config("{'budget': {'burst': 500}}"), 0));
    ASSERT_OK(yanagi_policy_budget(policy, 0, &tokens));
    ASSERT_EQUAL(tokens, 2000000);
    ASSERT_EQUAL(get_state(policy, 0), YANAGI_STATE_OPEN);
}

TEST(reseed_changes_jitter_of_policy_copy) {
    yanagi_policy_t *parent = create_policy("{'retry': {'base': '10s'}}");
    yanagi_policy_t copy = *parent, child = *parent;
    ASSERT_OK(yanagi_policy_reseed(&child, 2));
    uint32_t wait = run_single_attempt(parent, YANAGI_OUTCOME_TRANSIENT, 0).ms;
    ASSERT_EQUAL(run_single_attempt(&copy, YANAGI_OUTCOME_TRANSIENT, 0).ms, wait);
    ASSERT_TRUE(run_single_attempt(&child, YANAGI_OUTCOME_TRANSIENT, 0).ms != wait);
}

TEST(report_marked_last_is_not_retried) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_call_t call;
    yanagi_report_t failure = {.attempt = 1, .outcome = YANAGI_OUTCOME_TRANSIENT, .last = true};
    yanagi_call_start(policy, &call, NULL, 0);
    ASSERT_EQUAL(yanagi_call_report(policy, &call, &failure, 0).reason, YANAGI_REASON_ATTEMPTS);
}

TEST(minimal_policy_rejects_a_config_that_needs_more) {
    yanagi_policy_t policy;
    const yanagi_config_t *rate = parse_config("{'breaker': false, 'rate': true}");
    ASSERT_EQUAL(yanagi_policy_init_minimal(&policy, yanagi_config_default(), 1), YANAGI_ERROR_NO_BREAKER);
    ASSERT_EQUAL(yanagi_policy_init_minimal(&policy, rate, 1), YANAGI_ERROR_NOT_ATTACHED);
    ASSERT_OK(yanagi_policy_init_minimal(&policy, parse_config("{'breaker': false}"), 1));
    ASSERT_EQUAL(yanagi_policy_reconfigure(&policy, yanagi_config_default(), 0), YANAGI_ERROR_NO_BREAKER);
    ASSERT_EQUAL(yanagi_policy_reconfigure(&policy, rate, 0), YANAGI_ERROR_NOT_ATTACHED);
    ASSERT_EQUAL(yanagi_policy_open(&policy), YANAGI_ERROR_NO_BREAKER);
    ASSERT_EQUAL(run_single_attempt(&policy, YANAGI_OUTCOME_TRANSIENT, 0).kind, YANAGI_STEP_WAIT);
    ASSERT_EQUAL(run_single_attempt(&policy, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_SUCCESS);
}

TEST(minimal_policy_does_not_restore_an_open_breaker) {
    uint8_t snapshot[YANAGI_POLICY_SNAPSHOT_SIZE];
    size_t len = 0;
    yanagi_policy_t *policy = create_policy("{}");
    ASSERT_OK(yanagi_policy_open(policy));
    ASSERT_OK(yanagi_policy_snapshot(policy, 0, snapshot, sizeof snapshot, &len));
    ASSERT_OK(yanagi_policy_init_minimal(policy, parse_config("{'breaker': false}"), 1));
    ASSERT_OK(yanagi_policy_restore(policy, snapshot, len, 1, 0));
    ASSERT_EQUAL(get_state(policy, 0), YANAGI_STATE_CLOSED);
}
