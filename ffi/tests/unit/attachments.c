#include "check.h"

TEST(limit_without_attachments_rejects_every_call) {
    yanagi_policy_t *policy = create_policy("{'concurrency': {'max': 1}}");
    yanagi_stats_t stats;
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_NOT_ATTACHED);
    ASSERT_EQUAL(yanagi_policy_stats(policy, &stats), YANAGI_ERROR_NOT_ATTACHED);
}

TEST(attach_preserves_breaker_state_and_enables_counters) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_attachments_t attachments;
    yanagi_call_t call;
    yanagi_stats_t stats;
    uint64_t rejected = 0;
    ASSERT_OK(yanagi_policy_open(policy));
    ASSERT_OK(yanagi_policy_attach(policy, &attachments, NULL));
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_CIRCUIT_OPEN);
    ASSERT_OK(yanagi_policy_reset(policy));
    report_outcome(policy, &call, yanagi_call_start(policy, &call, NULL, 0), YANAGI_OUTCOME_TRANSIENT, 0);
    report_outcome(policy, &call, yanagi_call_resume(policy, &call, 200), YANAGI_OUTCOME_SUCCESS, 200);
    run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 200);
    run_single_attempt(policy, YANAGI_OUTCOME_PERMANENT, 200);
    ASSERT_OK(yanagi_policy_stats(policy, &stats));
    ASSERT_TRUE(stats.calls == 4 && stats.attempts == 4 && stats.retries == 1 && stats.hedges == 0);
    ASSERT_TRUE(stats.successes == 2 && stats.failures == 1 && stats.rejections == 1 &&
                stats.limit == YANAGI_UNLIMITED);
    ASSERT_OK(yanagi_policy_ended(policy, YANAGI_REASON_CIRCUIT_OPEN, &rejected));
    ASSERT_EQUAL(rejected, 1);
}

TEST(queued_call_timeout_does_not_leak_permit) {
    yanagi_policy_t *policy = create_attached_policy("{'concurrency': {'max': 1}}", NULL, 0);
    yanagi_call_t a, b, c;
    yanagi_stats_t stats;
    yanagi_call_options_t short_deadline = YANAGI_CALL_OPTIONS_INIT;
    short_deadline.deadline_ms = 50;
    yanagi_step_t holder_attempt = yanagi_call_start(policy, &a, NULL, 0);
    ASSERT_EQUAL(yanagi_call_start(policy, &b, &short_deadline, 0).cause, YANAGI_CAUSE_QUEUE);
    ASSERT_OK(yanagi_policy_stats(policy, &stats));
    ASSERT_TRUE(stats.in_progress == 1 && stats.queued == 1 && stats.limit == 1);
    ASSERT_EQUAL(yanagi_call_resume(policy, &b, 50).reason, YANAGI_REASON_DEADLINE);
    report_outcome(policy, &a, holder_attempt, YANAGI_OUTCOME_SUCCESS, 60);
    ASSERT_EQUAL(yanagi_call_start(policy, &c, NULL, 60).kind, YANAGI_STEP_ATTEMPT);
}

TEST(abandoned_call_permit_is_reclaimed_unless_guarded) {
    for (int guarded = 0; guarded < 2; guarded++) {
        yanagi_policy_t *policy = create_attached_policy("{'concurrency': {'max': 1, 'queue': 0}}", NULL, 0);
        yanagi_call_t holder;
        yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
        options.guarded = guarded;
        yanagi_call_start(policy, &holder, &options, 0);
        ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 60000).reason,
                     guarded ? YANAGI_REASON_OVERLOADED : YANAGI_REASON_SUCCESS);
    }
}

TEST(calls_beyond_seat_count_are_rejected) {
    yanagi_policy_t *policy = create_attached_policy("{'concurrency': {'max': 2, 'queue': 100}}", NULL, 0);
    yanagi_call_t calls[4];
    for (size_t index = 0; index < ARRAY_LENGTH(calls); index++) {
        ASSERT_EQUAL(yanagi_call_start(policy, &calls[index], NULL, 0).kind,
                     index < 2 ? YANAGI_STEP_ATTEMPT : YANAGI_STEP_WAIT);
    }
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_OVERLOADED);
}

TEST(hedge_uses_other_endpoint_and_first_success_ends_call) {
    const yanagi_endpoint_t endpoints[] = {{.zone = 0}, {.zone = 1}};
    yanagi_policy_t *policy = create_attached_policy("{'hedge': {'after': '50ms'}}", endpoints, 2);
    yanagi_call_t call;
    yanagi_hedges_t hedges;
    yanagi_endpoint_health_t health;
    yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    options.idempotent = true;
    options.hedges = &hedges;
    yanagi_step_t first = yanagi_call_start(policy, &call, &options, 0);
    ASSERT_EQUAL(first.hedge_after_ms, 50);
    yanagi_step_t second = yanagi_call_resume(policy, &call, 50);
    ASSERT_EQUAL(second.endpoint, 1 - first.endpoint);
    ASSERT_OK(yanagi_policy_endpoint_health(policy, first.endpoint, 50, &health));
    ASSERT_EQUAL(health.load, 1);
    ASSERT_EQUAL(report_outcome(policy, &call, second, YANAGI_OUTCOME_SUCCESS, 60).reason, YANAGI_REASON_SUCCESS);
    ASSERT_OK(yanagi_policy_endpoint_health(policy, first.endpoint, 60, &health));
    ASSERT_TRUE(health.up && health.load == 0);
}

TEST(failed_health_probes_route_traffic_to_standby) {
    const yanagi_endpoint_t endpoints[] = {{.priority = 0}, {.priority = 1}};
    yanagi_policy_t *policy = create_attached_policy("{}", endpoints, 2);
    yanagi_call_t call;
    yanagi_probe_t probe;
    yanagi_endpoint_health_t health;
    uint64_t now = 0;
    ASSERT_EQUAL(yanagi_call_start(policy, &call, NULL, now).endpoint, 0);
    for (int iteration = 0; iteration < 15; iteration++) {
        ASSERT_OK(yanagi_policy_next_probe(policy, now, &probe));
        if (probe.endpoint == YANAGI_NO_ENDPOINT) {
            now += probe.wait_ms;
        } else {
            ASSERT_OK(yanagi_policy_record_probe(policy, probe.endpoint, probe.endpoint == 1, now));
        }
    }
    ASSERT_OK(yanagi_policy_endpoint_health(policy, 0, now, &health));
    ASSERT_TRUE(!health.up);
    ASSERT_EQUAL(yanagi_call_start(policy, &call, NULL, now).endpoint, 1);
    ASSERT_EQUAL(yanagi_policy_record_probe(policy, 256, true, now), YANAGI_ERROR_RANGE);
    ASSERT_EQUAL(yanagi_policy_endpoint_health(policy, 2, now, &health), YANAGI_ERROR_RANGE);
}

TEST(reconfigure_rejects_a_limit_without_its_storage) {
    static yanagi_attachments_t attachments;
    const yanagi_config_t *rate = parse_config("{'rate': {'limit': 5}}");
    const yanagi_config_t *concurrency = parse_config("{'concurrency': true}");
    yanagi_policy_t *policy = create_policy("{}");
    ASSERT_EQUAL(yanagi_policy_reconfigure(policy, rate, 0), YANAGI_ERROR_NOT_ATTACHED);
    ASSERT_EQUAL(yanagi_policy_reconfigure(policy, concurrency, 0), YANAGI_ERROR_NOT_ATTACHED);
    ASSERT_EQUAL(yanagi_policy_reconfigure(policy, parse_config("{'retry': {'share_hint': true}}"), 0),
                 YANAGI_ERROR_NOT_ATTACHED);
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_SUCCESS);

    ASSERT_OK(yanagi_policy_attach(policy, &attachments, NULL));
    ASSERT_OK(yanagi_policy_reconfigure(policy, rate, 0));
    ASSERT_EQUAL(yanagi_policy_reconfigure(policy, concurrency, 0), YANAGI_ERROR_NOT_ATTACHED);
    ASSERT_EQUAL(run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0).reason, YANAGI_REASON_SUCCESS);
}
