#define _POSIX_C_SOURCE 200809L
#include <pthread.h>

#include "check.h"

enum { THREAD_COUNT = 20, KEY_COUNT = 2000 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t attempt_barrier;
static uintptr_t acquisition_count;
static yanagi_lru_t lru;
static unsigned run_counts[KEY_COUNT];

static uintptr_t acquire(void *context) {
    pthread_mutex_lock(context);
    return ++acquisition_count;
}

static void release(void *context, uintptr_t saved) {
    ASSERT_EQUAL(saved, acquisition_count);
    pthread_mutex_unlock(context);
}

static const yanagi_lock_t lock = {acquire, release, &mutex};

static void run_on_all_threads(void *(*thread_function)(void *), void *argument) {
    pthread_t threads[THREAD_COUNT];
    acquisition_count = 0;
    for (size_t index = 0; index < THREAD_COUNT; index++) {
        ASSERT_EQUAL(pthread_create(&threads[index], NULL, thread_function, argument), 0);
    }
    for (size_t index = 0; index < THREAD_COUNT; index++) {
        pthread_join(threads[index], NULL);
    }
}

static void *make_calls(void *policy) {
    for (uint64_t now = 0; now < KEY_COUNT; now++) {
        yanagi_call_t call;
        yanagi_step_t attempt = yanagi_call_start(policy, &call, NULL, now);
        if (now == 0) {
            pthread_barrier_wait(&attempt_barrier); /* Deadlocks if the lock is held during an attempt. */
        }
        ASSERT_EQUAL(report_outcome(policy, &call, attempt, YANAGI_OUTCOME_SUCCESS, now).reason, YANAGI_REASON_SUCCESS);
    }
    return NULL;
}

TEST(threads_share_a_policy_and_their_attempts_overlap) {
    yanagi_policy_t *policy = create_attached_policy("{}", NULL, 0);
    yanagi_stats_t stats;
    pthread_barrier_init(&attempt_barrier, NULL, THREAD_COUNT);
    ASSERT_OK(yanagi_policy_set_lock(policy, &lock));
    run_on_all_threads(make_calls, policy);
    ASSERT_OK(yanagi_policy_set_lock(policy, NULL));
    ASSERT_OK(yanagi_policy_stats(policy, &stats));
    ASSERT_EQUAL(stats.successes, THREAD_COUNT * KEY_COUNT);
    ASSERT_EQUAL(acquisition_count, 2 * THREAD_COUNT * KEY_COUNT);
}

static void *run_each_key(void *scope) {
    for (uint32_t key = 0; key < KEY_COUNT; key++) {
        yanagi_claim_t claim;
        ASSERT_OK(yanagi_lru_claim(&lru, &(yanagi_request_t){scope, &key, sizeof key, NULL, 0}, 0, &claim));
        if (claim.answer == YANAGI_ANSWER_FRESH) {
            __atomic_add_fetch(&run_counts[key], 1, __ATOMIC_RELAXED);
            ASSERT_OK(yanagi_lru_complete(&lru, &claim, 0));
        }
    }
    return NULL;
}

TEST(threads_share_an_lru_and_each_key_runs_once) {
    static yanagi_lru_slot_t slots[KEY_COUNT];
    uint8_t secret[YANAGI_SECRET_SIZE];
    ASSERT_OK(yanagi_host_secret(secret));
    ASSERT_OK(yanagi_lru_init(&lru, slots, KEY_COUNT, secret, NULL));
    ASSERT_OK(yanagi_lru_set_lock(&lru, &lock));
    run_on_all_threads(run_each_key, "scope");
    for (size_t key = 0; key < KEY_COUNT; key++) {
        ASSERT_EQUAL(run_counts[key], 1);
    }
    ASSERT_EQUAL(acquisition_count, (THREAD_COUNT + 1) * KEY_COUNT);
}
