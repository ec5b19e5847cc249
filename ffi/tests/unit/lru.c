#include "check.h"

static const uint8_t secret[YANAGI_SECRET_SIZE] = {3, 1, 4, 1, 5, 9, 2, 6};
static yanagi_lru_t lru;
static yanagi_lru_slot_t slots[3];

static void init_lru(size_t capacity, const yanagi_retention_t *retention) {
    fill_bytes(slots, 0xA5, sizeof slots);
    ASSERT_OK(yanagi_lru_init(&lru, slots, capacity, secret, retention));
}

static yanagi_request_t create_request(const char *scope, const char *key, const char *payload) {
    return (yanagi_request_t){scope, key, get_length(key), payload, get_length(payload)};
}

static yanagi_claim_t claim_request(yanagi_request_t request, uint64_t now) {
    yanagi_claim_t claim = {0};
    ASSERT_OK(yanagi_lru_claim(&lru, &request, now, &claim));
    return claim;
}

static yanagi_claim_t claim_key(const char *key, uint64_t now) {
    return claim_request(create_request("unlock", key, ""), now);
}

TEST(completed_key_replays_slot_and_detects_payload_mismatch) {
    init_lru(3, NULL);
    claim_key("other", 0);
    yanagi_claim_t first = claim_request(create_request("unlock", "k", "door 1"), 0);
    ASSERT_OK(yanagi_lru_complete(&lru, &first, 1));
    yanagi_claim_t again = claim_request(create_request("unlock", "k", "door 1"), 2);
    ASSERT_TRUE(again.answer == YANAGI_ANSWER_REPLAY && again.slot == first.slot);
    ASSERT_EQUAL(yanagi_lru_release(&lru, &again, 2), YANAGI_ERROR_STALE);
    ASSERT_EQUAL(claim_request(create_request("unlock", "k", "door 2"), 2).answer, YANAGI_ANSWER_MISMATCH);
    ASSERT_EQUAL(claim_request(create_request("lock", "k", "door 1"), 2).answer, YANAGI_ANSWER_FRESH);
}

TEST(a_running_record_is_never_evicted) {
    yanagi_lru_usage_t usage;
    init_lru(2, NULL);
    ASSERT_EQUAL(claim_key("k1", 0).answer, YANAGI_ANSWER_FRESH);
    ASSERT_EQUAL(claim_key("k2", 0).answer, YANAGI_ANSWER_FRESH);
    ASSERT_EQUAL(claim_key("k3", 0).answer, YANAGI_ANSWER_FULL);
    ASSERT_EQUAL(claim_key("k1", 0).answer, YANAGI_ANSWER_IN_FLIGHT);
    ASSERT_OK(yanagi_lru_usage(&lru, 0, &usage));
    ASSERT_TRUE(usage.records == 2 && usage.capacity == 2 && usage.needed_capacity > 2);
}

TEST(stale_owner_cannot_modify_record_after_takeover) {
    init_lru(2, NULL);
    yanagi_request_t request = create_request("unlock", "k", "");
    yanagi_claim_t a = claim_request(request, 0), b;
    ASSERT_OK(yanagi_lru_renew(&lru, &a, 30000));
    ASSERT_EQUAL(claim_request(request, 89999).answer, YANAGI_ANSWER_IN_FLIGHT);
    ASSERT_EQUAL(claim_request(request, 90000).answer, YANAGI_ANSWER_UNKNOWN);
    ASSERT_OK(yanagi_lru_take_over(&lru, &request, 90000, &b));
    ASSERT_OK(yanagi_lru_complete(&lru, &b, 90001));
    ASSERT_EQUAL(yanagi_lru_complete(&lru, &a, 90002), YANAGI_ERROR_STALE);
    ASSERT_EQUAL(yanagi_lru_release(&lru, &a, 90002), YANAGI_ERROR_STALE);
    ASSERT_EQUAL(claim_request(request, 90003).answer, YANAGI_ANSWER_REPLAY);
}

TEST(only_release_allows_key_to_run_again) {
    init_lru(2, NULL);
    yanagi_claim_t owner = claim_key("k", 0);
    ASSERT_OK(yanagi_lru_release(&lru, &owner, 0));
    owner = claim_key("k", 0);
    ASSERT_OK(yanagi_lru_abandon(&lru, &owner, 0));
    ASSERT_EQUAL(claim_key("k", 0).answer, YANAGI_ANSWER_UNKNOWN);
}

TEST(retention_is_applied_and_validated) {
    yanagi_retention_t retention = YANAGI_RETENTION_INIT;
    retention.keep_at_least_ms = 100;
    init_lru(1, &retention);
    yanagi_claim_t owner = claim_key("k1", 0);
    ASSERT_OK(yanagi_lru_complete(&lru, &owner, 0));
    ASSERT_EQUAL(claim_key("k2", 99).answer, YANAGI_ANSWER_FULL);
    ASSERT_EQUAL(claim_key("k2", 100).answer, YANAGI_ANSWER_FRESH);
    retention.ttl_ms = 50;
    ASSERT_EQUAL(yanagi_lru_init(&lru, slots, 1, secret, &retention), YANAGI_ERROR_KEPT_PAST_TTL);
    retention.lease_ms = 0;
    ASSERT_EQUAL(yanagi_lru_init(&lru, slots, 1, secret, &retention), YANAGI_ERROR_ZERO_DURATION);
    ASSERT_EQUAL(yanagi_lru_init(&lru, slots, 0, secret, NULL), YANAGI_ERROR_RANGE);
}

TEST(an_empty_scope_or_key_is_an_error) {
    yanagi_claim_t answer;
    init_lru(1, NULL);
    ASSERT_EQUAL(yanagi_lru_claim(&lru, &(yanagi_request_t){"", "k", 1, NULL, 0}, 0, &answer),
                 YANAGI_ERROR_EMPTY_SCOPE);
    ASSERT_EQUAL(yanagi_lru_claim(&lru, &(yanagi_request_t){"s", NULL, 0, NULL, 0}, 0, &answer),
                 YANAGI_ERROR_EMPTY_KEY);
}

TEST(snapshot_restores_records_and_results) {
    uint8_t snapshot[YANAGI_LRU_SNAPSHOT_SIZE(2, 3)];
    const void *results = NULL;
    size_t len = 0, results_len = 0;
    init_lru(2, NULL);
    claim_key("running", 7000);
    yanagi_claim_t done = claim_key("done", 7000);
    ASSERT_OK(yanagi_lru_complete(&lru, &done, 7000));
    ASSERT_OK(yanagi_lru_snapshot(&lru, "ab", 3, 7000, snapshot, sizeof snapshot, &len));
    ASSERT_EQUAL(len, sizeof snapshot);

    init_lru(1, NULL);
    ASSERT_EQUAL(yanagi_lru_restore(&lru, snapshot, len, 0, 0, NULL, NULL), YANAGI_ERROR_TOO_SMALL);
    init_lru(3, NULL);
    ASSERT_OK(yanagi_lru_restore(&lru, snapshot, len, 1000, 0, &results, &results_len));
    ASSERT_TRUE(results_len == 3 && is_equal_text(results, "ab"));
    ASSERT_EQUAL(claim_key("running", 0).answer, YANAGI_ANSWER_UNKNOWN);
    ASSERT_EQUAL(claim_key("done", 0).answer, YANAGI_ANSWER_REPLAY);
    ASSERT_EQUAL(claim_key("done", 0).slot, done.slot);
    ASSERT_OK(yanagi_lru_restore(&lru, snapshot, len, 86400000, 0, NULL, NULL));
    ASSERT_EQUAL(claim_key("done", 0).answer, YANAGI_ANSWER_FRESH);
}
