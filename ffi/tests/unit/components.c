/* The standalone components: backoff, breaker, budget, reconnect and tick conversion. */
#include "check.h"

static uint32_t compute_delay(yanagi_growth_t growth, yanagi_jitter_t jitter, uint32_t base, uint64_t seed,
                              uint32_t retry) {
    yanagi_backoff_t backoff;
    uint32_t ms = 0;
    ASSERT_OK(yanagi_backoff_init(&backoff, growth, jitter, base, 20000, seed));
    ASSERT_OK(yanagi_backoff_delay(&backoff, retry, &ms));
    return ms;
}

TEST(delays_match_range_of_each_growth_and_jitter) {
    ASSERT_EQUAL(compute_delay(YANAGI_GROWTH_CONSTANT, YANAGI_JITTER_NONE, 100, 0, 3), 100);
    ASSERT_EQUAL(compute_delay(YANAGI_GROWTH_LINEAR, YANAGI_JITTER_NONE, 100, 0, 3), 300);
    ASSERT_EQUAL(compute_delay(YANAGI_GROWTH_EXPONENTIAL, YANAGI_JITTER_NONE, 100, 0, 3), 400);
    const struct {
        yanagi_jitter_t jitter;
        uint32_t low, high;
    } ranges[] = {{YANAGI_JITTER_FULL, 0, 8}, {YANAGI_JITTER_EQUAL, 4, 8}, {YANAGI_JITTER_DECORRELATED, 2, 6}};
    for (size_t index = 0; index < ARRAY_LENGTH(ranges); index++) {
        uint32_t seen = 0;
        for (uint64_t seed = 0; seed < 200; seed++) {
            seen |= 1u << compute_delay(YANAGI_GROWTH_EXPONENTIAL, ranges[index].jitter, 2, seed, 3);
        }
        ASSERT_EQUAL(seen, (2u << ranges[index].high) - (1u << ranges[index].low));
    }
}

TEST(large_retry_number_does_not_overflow) {
    const uint32_t retries[] = {64, 1025, UINT32_MAX};
    for (size_t index = 0; index < ARRAY_LENGTH(retries); index++) {
        ASSERT_EQUAL(compute_delay(YANAGI_GROWTH_EXPONENTIAL, YANAGI_JITTER_NONE, 200, 0, retries[index]), 20000);
        ASSERT_EQUAL(compute_delay(YANAGI_GROWTH_LINEAR, YANAGI_JITTER_NONE, 400, 0, retries[index]), 20000);
        ASSERT_EQUAL(compute_delay(YANAGI_GROWTH_EXPONENTIAL, YANAGI_JITTER_FULL, 0, 0, retries[index]), 0);
    }
}

TEST(consecutive_seeds_produce_uniform_delays) {
    unsigned per_second[11] = {0};
    for (uint64_t serial = 5000; serial < 6000; serial++) {
        per_second[compute_delay(YANAGI_GROWTH_EXPONENTIAL, YANAGI_JITTER_EQUAL, 200, serial, 50) / 1000 - 10]++;
    }
    for (size_t second = 0; second < 10; second++) {
        ASSERT_TRUE(per_second[second] > 60 && per_second[second] < 140);
    }
}

TEST(backoff_uses_config_and_resets) {
    yanagi_backoff_t backoff;
    uint32_t ms[3] = {0};
    ASSERT_OK(yanagi_backoff_init_from(&backoff,
                                       parse_config("{'retry': {'base': '1s', 'factor': 1.5, 'jitter': 'none'}}"), 0));
    ASSERT_OK(yanagi_backoff_next(&backoff, &ms[0]));
    ASSERT_OK(yanagi_backoff_next(&backoff, &ms[1]));
    ASSERT_OK(yanagi_backoff_reset(&backoff));
    ASSERT_OK(yanagi_backoff_next(&backoff, &ms[2]));
    ASSERT_TRUE(ms[0] == 1000 && ms[1] == 1500 && ms[2] == 1000);
}

TEST(a_breaker_opens_probes_and_closes) {
    yanagi_breaker_t breaker;
    yanagi_admission_t admission;
    yanagi_event_t event;
    yanagi_state_t actual;
    ASSERT_OK(yanagi_breaker_init(&breaker, parse_config("{'breaker': {'consecutive_failures': 1}}"), 1));
    ASSERT_OK(yanagi_breaker_admit(&breaker, 0, &admission));
    ASSERT_OK(yanagi_breaker_record(&breaker, &admission, YANAGI_OUTCOME_TRANSIENT, 0));
    ASSERT_OK(yanagi_breaker_take_event(&breaker, &event));
    ASSERT_EQUAL(event.to, YANAGI_STATE_OPEN);
    ASSERT_OK(yanagi_breaker_admit(&breaker, 0, &admission));
    ASSERT_TRUE(!admission.admitted && admission.retry_after_ms >= 250 && admission.retry_after_ms <= 500);
    ASSERT_EQUAL(yanagi_breaker_record(&breaker, &admission, YANAGI_OUTCOME_SUCCESS, 0), YANAGI_ERROR_RANGE);
    ASSERT_OK(yanagi_breaker_admit(&breaker, 500, &admission));
    ASSERT_OK(yanagi_breaker_state(&breaker, 500, &actual));
    ASSERT_EQUAL(actual, YANAGI_STATE_HALF_OPEN);
    ASSERT_OK(yanagi_breaker_record(&breaker, &admission, YANAGI_OUTCOME_SUCCESS, 510));
    ASSERT_OK(yanagi_breaker_state(&breaker, 510, &actual));
    ASSERT_EQUAL(actual, YANAGI_STATE_CLOSED);
    ASSERT_OK(yanagi_breaker_open(&breaker));
    ASSERT_OK(yanagi_breaker_admit(&breaker, 1000000, &admission));
    ASSERT_TRUE(!admission.admitted);
    ASSERT_OK(yanagi_breaker_reset(&breaker));
    ASSERT_OK(yanagi_breaker_admit(&breaker, 1000000, &admission));
    ASSERT_TRUE(admission.admitted);
}

static unsigned drain_budget(yanagi_budget_t *budget) {
    unsigned withdrawn_count = 0;
    for (uint32_t wait = 0; yanagi_budget_withdraw(budget, 0, &wait) == YANAGI_OK && wait == 0;) {
        withdrawn_count++;
    }
    return withdrawn_count;
}

TEST(budget_ratio_60_percent_allows_six_retries_per_ten_successes) {
    yanagi_budget_t budget;
    uint64_t tokens = 0;
    ASSERT_OK(yanagi_budget_init(&budget, parse_config("{'budget': {'ratio': 0.6, 'burst': 20, 'per_second': 2}}")));
    ASSERT_EQUAL(drain_budget(&budget), 20);
    for (int success = 0; success < 10; success++) {
        ASSERT_OK(yanagi_budget_deposit(&budget));
    }
    ASSERT_EQUAL(drain_budget(&budget), 6);
    ASSERT_OK(yanagi_budget_refund(&budget));
    ASSERT_OK(yanagi_budget_tokens(&budget, 250, &tokens));
    ASSERT_EQUAL(tokens, 1500000);
}

TEST(reconnect_delays_grow_until_connection_is_stable) {
    yanagi_reconnect_t reconnect;
    uint32_t wait = 0, failures = 0;
    uint64_t now = 0;
    ASSERT_OK(
        yanagi_reconnect_init(&reconnect, parse_config("{'retry': {'jitter': 'none', 'reset_after': '10s'}}"), 0));
    for (uint32_t expected = 200; expected <= 12800; expected *= 2) {
        ASSERT_OK(yanagi_reconnect_connected(&reconnect, now += wait));
        ASSERT_OK(yanagi_reconnect_disconnected(&reconnect, now += 9999, &wait));
        ASSERT_EQUAL(wait, expected);
    }
    ASSERT_OK(yanagi_reconnect_failures(&reconnect, &failures));
    ASSERT_EQUAL(failures, 7);
    ASSERT_OK(yanagi_reconnect_connected(&reconnect, now));
    ASSERT_OK(yanagi_reconnect_disconnected(&reconnect, now + 10000, &wait));
    ASSERT_EQUAL(wait, 200);
}

TEST(ticks_stay_monotonic_across_counter_wrap) {
    yanagi_ticks_t ticks;
    uint64_t before = 0, later = 0, stale = 0;
    ASSERT_OK(yanagi_ticks_init(&ticks, UINT32_MAX - 32767, 32768));
    ASSERT_OK(yanagi_ticks_now(&ticks, UINT32_MAX - 32767, &before));
    ASSERT_OK(yanagi_ticks_now(&ticks, 32768, &later));
    ASSERT_OK(yanagi_ticks_now(&ticks, UINT32_MAX, &stale));
    ASSERT_EQUAL(later - before, 2000);
    ASSERT_EQUAL(stale, later);
}

TEST(ticks_advance_across_wraps_of_a_24_bit_counter) {
    yanagi_ticks_t ticks;
    uint64_t now = 0;
    ASSERT_OK(yanagi_ticks_init(&ticks, 0, 32768));
    for (uint32_t seconds = 0; seconds <= 2000; seconds += 100) {
        ASSERT_OK(yanagi_ticks_now(&ticks, seconds * 32768 & 0xFFFFFF, &now));
        ASSERT_EQUAL(now, seconds * 1000);
    }
}

TEST(reconnect_can_be_reset_and_reconfigured) {
    yanagi_reconnect_t reconnect;
    uint32_t wait_ms = 0;
    ASSERT_OK(yanagi_reconnect_init(&reconnect, yanagi_config_default(), 1));
    ASSERT_OK(yanagi_reconnect_disconnected(&reconnect, 0, &wait_ms));
    ASSERT_OK(yanagi_reconnect_reconfigure(&reconnect, parse_config("{'retry': {'base': '1s', 'jitter': 'none'}}")));
    ASSERT_OK(yanagi_reconnect_disconnected(&reconnect, 0, &wait_ms));
    ASSERT_EQUAL(wait_ms, 2000);
    ASSERT_OK(yanagi_reconnect_reset(&reconnect));
    ASSERT_OK(yanagi_reconnect_disconnected(&reconnect, 0, &wait_ms));
    ASSERT_EQUAL(wait_ms, 1000);
    ASSERT_EQUAL(yanagi_reconnect_reset(NULL), YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_reconnect_reconfigure(&reconnect, NULL), YANAGI_ERROR_NULL);
}
