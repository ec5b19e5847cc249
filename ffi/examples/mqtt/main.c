/* One wake of an MQTT device: it publishes a reading, then handles commands and policy updates until SIGTERM puts
 * it to sleep. Usage: device PORT STATE_FILE READING */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "platform.h"
#include "yanagi.h"

enum { SLOT_COUNT = 16, ELAPSED_UNKNOWN = 0 };

extern const yanagi_config_t factory_config; /* Generated from policy.json. */

static struct {
    uint8_t config[512], policy[YANAGI_POLICY_SNAPSHOT_SIZE], reconnect[YANAGI_RECONNECT_SNAPSHOT_SIZE];
    uint8_t commands[YANAGI_LRU_SNAPSHOT_SIZE(SLOT_COUNT, 0)];
    uint64_t saved_at_ms;
} *retained;
static yanagi_policy_t policy;
static yanagi_reconnect_t reconnect;
static yanagi_lru_t commands;

static void save_state(void) {
    size_t len;
    uint64_t now = retained->saved_at_ms = get_now_ms();
    yanagi_policy_snapshot(&policy, now, retained->policy, sizeof retained->policy, &len);
    yanagi_reconnect_snapshot(&reconnect, now, retained->reconnect, sizeof retained->reconnect, &len);
    yanagi_lru_snapshot(&commands, NULL, 0, now, retained->commands, sizeof retained->commands, &len);
}

/* At the first wake the memory holds no snapshots, and each object keeps its initial state. */
static void restore_state(void) {
    static yanagi_lru_slot_t slots[SLOT_COUNT];
    uint8_t secret[YANAGI_SECRET_SIZE];
    uint64_t now = get_now_ms(), elapsed = now > retained->saved_at_ms ? now - retained->saved_at_ms : ELAPSED_UNKNOWN;
    yanagi_host_secret(secret);
    yanagi_policy_init(&policy, &factory_config, yanagi_host_seed());
    yanagi_reconnect_init(&reconnect, &factory_config, yanagi_host_seed());
    yanagi_lru_init(&commands, slots, SLOT_COUNT, secret, NULL);
    handle_policy(retained->config, sizeof retained->config);
    yanagi_policy_restore(&policy, retained->policy, sizeof retained->policy, elapsed, now);
    yanagi_reconnect_restore(&reconnect, retained->reconnect, sizeof retained->reconnect);
    yanagi_lru_restore(&commands, retained->commands, sizeof retained->commands, elapsed, now, NULL, NULL);
}

void handle_connect(void) { yanagi_reconnect_connected(&reconnect, get_now_ms()); }

uint32_t handle_disconnect(void) {
    uint32_t delay_ms = 0;
    yanagi_reconnect_disconnected(&reconnect, get_now_ms(), &delay_ms);
    return delay_ms;
}

void handle_policy(const void *encoded, size_t len) {
    static yanagi_config_t configs[2], *spare = configs;
    bool is_applied = len <= sizeof retained->config && yanagi_config_decode(spare, encoded, len) == YANAGI_OK &&
                      yanagi_policy_reconfigure(&policy, spare, get_now_ms()) == YANAGI_OK;
    if (is_applied) {
        yanagi_reconnect_reconfigure(&reconnect, spare);
        spare = &configs[spare == configs];
        memmove(retained->config, encoded, len);
    }
    puts(is_applied ? "policy applied" : "policy unchanged");
}

void handle_command(const char *id, const void *payload, size_t len) {
    yanagi_request_t request = {"valve", id, strlen(id), payload, len};
    yanagi_claim_t claim;
    if (yanagi_lru_claim(&commands, &request, get_now_ms(), &claim) != YANAGI_OK || claim.answer != YANAGI_ANSWER_FRESH) {
        printf("command %s dropped\n", id);
        return;
    }
    save_state(); /* A reset during the command must not repeat it. */
    printf("command %s executed\n", id);
    yanagi_lru_complete(&commands, &claim, get_now_ms());
}

static void publish_reading(const char *reading) {
    static const yanagi_outcome_t outcomes[] = {[MQTT_ACKNOWLEDGED] = YANAGI_OUTCOME_SUCCESS,
                                                [MQTT_NOT_SENT] = YANAGI_OUTCOME_TRANSIENT,
                                                [MQTT_NOT_ACKNOWLEDGED] = YANAGI_OUTCOME_AMBIGUOUS};
    yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    options.idempotent = true; /* A reading replaces the previous one. */
    yanagi_call_t call;
    yanagi_step_t step = yanagi_call_start(&policy, &call, &options, get_now_ms());
    while (step.kind != YANAGI_STEP_END) {
        if (step.kind == YANAGI_STEP_ATTEMPT) {
            yanagi_report_t report = {.attempt = step.attempt, .outcome = outcomes[mqtt_publish(reading, step.ms)]};
            step = yanagi_call_report(&policy, &call, &report, get_now_ms());
        } else {
            mqtt_service(step.ms);
            step = yanagi_call_resume(&policy, &call, get_now_ms());
        }
    }
    printf("reading: %s after %u attempts\n", yanagi_reason_name(step.reason), (unsigned)step.attempt);
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s PORT STATE_FILE READING\n", argv[0]);
        return 2;
    }
    mqtt_init(atoi(argv[1]));
    retained = map_retained_memory(argv[2], sizeof *retained);
    restore_state();
    mqtt_service(100); /* Time to connect before the first attempt. */
    publish_reading(argv[3]);
    while (!is_sleep_requested()) {
        mqtt_service(100);
    }
    save_state();
}
