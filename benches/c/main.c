/* The shipped C library beside the same loops in Rust, where the compiler can inline all of yanagi. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "yanagi.h"

enum { ROUNDS = 31, CALLS = 300000 };

typedef uint64_t loop_t(uint64_t count);
loop_t run_rust_success, run_rust_clocked, run_rust_attached, run_rust_retry, run_rust_rejection, run_rust_records;

static yanagi_policy_t policy;

static uint64_t get_given_time(uint64_t now) { return now; }

static uint64_t get_system_time(uint64_t now) {
    (void)now;
    return yanagi_host_now();
}

static inline uint64_t run_calls(uint64_t count, uint32_t failures, yanagi_reason_t expected, uint64_t (*clock)(uint64_t)) {
    const yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    uint64_t ended = 0, waited = 0;
    for (uint64_t index = 0; index < count; index++) {
        yanagi_call_t call;
        yanagi_step_t step = yanagi_call_start(&policy, &call, &options, clock(index / 64 + waited));
        while (step.kind != YANAGI_STEP_END) {
            if (step.kind == YANAGI_STEP_ATTEMPT) {
                yanagi_report_t report = {.attempt = step.attempt};
                report.outcome = step.attempt > failures ? YANAGI_OUTCOME_SUCCESS : YANAGI_OUTCOME_TRANSIENT;
                step = yanagi_call_report(&policy, &call, &report, clock(index / 64 + waited));
            } else {
                waited += step.ms;
                step = yanagi_call_resume(&policy, &call, clock(index / 64 + waited));
            }
        }
        ended += step.reason == expected;
    }
    return ended;
}

static uint64_t run_c_success(uint64_t count) { return run_calls(count, 0, YANAGI_REASON_SUCCESS, get_given_time); }

static uint64_t run_c_clocked(uint64_t count) { return run_calls(count, 0, YANAGI_REASON_SUCCESS, get_system_time); }

static uint64_t run_c_retry(uint64_t count) { return run_calls(count, 1, YANAGI_REASON_SUCCESS, get_given_time); }

static uint64_t run_c_attached(uint64_t count) {
    static yanagi_attachments_t attachments;
    return yanagi_policy_attach(&policy, &attachments, NULL) == YANAGI_OK ? run_c_success(count) : 0;
}

static uint64_t run_c_rejection(uint64_t count) {
    yanagi_policy_open(&policy);
    return run_calls(count, 0, YANAGI_REASON_CIRCUIT_OPEN, get_given_time);
}

static uint64_t run_c_records(uint64_t count) {
    static yanagi_lru_slot_t slots[1000];
    const uint8_t secret[YANAGI_SECRET_SIZE] = {0};
    uint8_t key[36] = {0};
    const yanagi_request_t request = {"orders", key, sizeof key, NULL, 0};
    yanagi_lru_t lru;
    uint64_t completed = 0;
    yanagi_lru_init(&lru, slots, 1000, secret, NULL);
    for (uint64_t index = 0; index < count; index++) {
        yanagi_claim_t claim;
        memcpy(key, &index, sizeof index);
        completed += yanagi_lru_claim(&lru, &request, index * 1000, &claim) == YANAGI_OK &&
                     yanagi_lru_complete(&lru, &claim, index * 1000) == YANAGI_OK;
    }
    return completed;
}

static double get_cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static double measure(loop_t *loop) {
    yanagi_policy_init(&policy, yanagi_config_default(), 1);
    double start = get_cpu_ns();
    if (loop(CALLS) != CALLS) {
        fprintf(stderr, "some calls did not end as expected\n");
        exit(1);
    }
    return (get_cpu_ns() - start) / CALLS;
}

static int compare_doubles(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static double compute_median(double *samples) {
    qsort(samples, ROUNDS, sizeof *samples, compare_doubles);
    return samples[ROUNDS / 2];
}

static void compare(const char *name, loop_t *c, loop_t *rust) {
    double c_ns[ROUNDS], rust_ns[ROUNDS], ratios[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        c_ns[round] = measure(c);
        rust_ns[round] = measure(rust);
        ratios[round] = c_ns[round] / rust_ns[round];
    }
    printf("| %s | %.1f | %.1f | %.2f |\n", name, compute_median(c_ns), compute_median(rust_ns), compute_median(ratios));
}

int main(void) {
    printf("| Step loop, default policy | C, ns | Rust, ns | C / Rust |\n|---|--:|--:|--:|\n");
    compare("Success, time given", run_c_success, run_rust_success);
    compare("Success, reading the system clock", run_c_clocked, run_rust_clocked);
    compare("Success, with attachments", run_c_attached, run_rust_attached);
    compare("One retry, then success", run_c_retry, run_rust_retry);
    compare("Rejected by the breaker", run_c_rejection, run_rust_rejection);
    compare("LRU claim and complete, 1,000 records", run_c_records, run_rust_records);
    return 0;
}
