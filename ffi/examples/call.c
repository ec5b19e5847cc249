/* One protected call on a host. Usage: call POLICY.json */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <time.h>

#include "yanagi.h"

/* A placeholder for the application's operation. It fails twice, then succeeds. */
static yanagi_outcome_t publish(uint32_t timeout_ms) {
    static int sent_count;
    printf("publishing with a timeout of %u ms\n", (unsigned)timeout_ms);
    return ++sent_count < 3 ? YANAGI_OUTCOME_TRANSIENT : YANAGI_OUTCOME_SUCCESS;
}

static void sleep_ms(uint32_t ms) {
    nanosleep(&(struct timespec){.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000L}, NULL);
}

int main(int argc, char **argv) {
    static yanagi_config_t config;
    static yanagi_policy_t policy;
    yanagi_error_t error;
    if (yanagi_config_load(&config, argc > 1 ? argv[1] : "policy.json", &error) != YANAGI_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    yanagi_policy_init(&policy, &config, yanagi_host_seed());

    yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    options.idempotent = true;
    yanagi_call_t call;
    yanagi_step_t step = yanagi_call_start(&policy, &call, &options, yanagi_host_now());
    while (step.kind != YANAGI_STEP_END) {
        if (step.kind == YANAGI_STEP_ATTEMPT) {
            yanagi_report_t report = {.attempt = step.attempt, .outcome = publish(step.ms)};
            step = yanagi_call_report(&policy, &call, &report, yanagi_host_now());
        } else {
            sleep_ms(step.ms);
            step = yanagi_call_resume(&policy, &call, yanagi_host_now());
        }
    }
    printf("%s after %u attempts\n", yanagi_reason_name(step.reason), (unsigned)step.attempt);
    return step.reason != YANAGI_REASON_SUCCESS;
}
