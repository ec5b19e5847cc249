/* A device that sends a reading every three seconds over an unreliable link, and executes each command once. */
#include "board.h"
#include "clock.h"
#include "link.h"
#include "yanagi.h"

enum { READING_COUNT = 30, READING_INTERVAL_MS = 3000 };

extern const yanagi_config_t telemetry_config; /* Generated from policy.json. */

static yanagi_policy_t policy;
static yanagi_lru_t command_lru;
static yanagi_lru_slot_t command_slots[8];
static uint32_t command_count, valve_move_count;

static void log_number(const char *prefix, uint32_t number, const char *suffix) {
    board_print(prefix);
    board_print_number(number);
    board_print(suffix);
}

static void log_events(void) {
    for (yanagi_event_t event; yanagi_policy_take_event(&policy, &event) == YANAGI_OK;) {
        board_print("breaker: ");
        board_print(yanagi_state_name(event.from));
        board_print(" > ");
        board_print(yanagi_state_name(event.to));
        board_print("\n");
    }
}

static yanagi_report_t run_attempt(uint32_t sequence, yanagi_step_t step) {
    switch (link_publish(sequence, step.ms)) {
    case LINK_ACKNOWLEDGED:
        return (yanagi_report_t){.attempt = step.attempt, .outcome = YANAGI_OUTCOME_SUCCESS};
    case LINK_NO_CARRIER:
        return (yanagi_report_t){.attempt = step.attempt, .outcome = YANAGI_OUTCOME_TRANSIENT};
    default:
        return (yanagi_report_t){.attempt = step.attempt, .outcome = YANAGI_OUTCOME_AMBIGUOUS, .timed_out = true};
    }
}

static bool send_reading(uint32_t sequence) {
    yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    options.idempotent = true; /* The server deduplicates readings by sequence number. */
    yanagi_call_t call;
    yanagi_step_t step = yanagi_call_start(&policy, &call, &options, clock_now());
    for (log_events(); step.kind != YANAGI_STEP_END; log_events()) {
        if (step.kind == YANAGI_STEP_ATTEMPT) {
            yanagi_report_t report = run_attempt(sequence, step);
            step = yanagi_call_report(&policy, &call, &report, clock_now());
        } else {
            log_number("reading ", sequence, ": ");
            log_number("retrying in ", step.ms, " ms\n");
            clock_sleep(step.ms);
            step = yanagi_call_resume(&policy, &call, clock_now());
        }
    }
    if (step.reason != YANAGI_REASON_SUCCESS) {
        log_number("reading ", sequence, " deferred: ");
        board_print(yanagi_reason_name(step.reason));
        board_print("\n");
    }
    return step.reason == YANAGI_REASON_SUCCESS;
}

static void execute_command(const command_t *command) {
    yanagi_request_t request = {.scope = "valve",
                                .key = &command->id,
                                .key_len = sizeof command->id,
                                .payload = &command->valve_percent,
                                .payload_len = sizeof command->valve_percent};
    yanagi_claim_t claim;
    command_count++;
    if (yanagi_lru_claim(&command_lru, &request, clock_now(), &claim) != YANAGI_OK) {
        log_number("failed to claim command ", command->id, "\n");
    } else if (claim.answer == YANAGI_ANSWER_FRESH) {
        log_number("valve to ", command->valve_percent, "%\n");
        valve_move_count++;
        yanagi_lru_complete(&command_lru, &claim, clock_now());
    } else {
        log_number(claim.answer == YANAGI_ANSWER_REPLAY ? "dropped duplicate command " : "rejected command ",
                   command->id, "\n");
    }
}

int main(void) {
    /* On hardware, read the seed from the chip's unique id and the secret from its random generator. */
    const uint64_t serial_number = 4711;
    const uint8_t secret[YANAGI_SECRET_SIZE] = {0x6b, 0x1f, 0xd2, 0x90};
    const size_t slot_count = sizeof command_slots / sizeof *command_slots;
    char fingerprint[YANAGI_FINGERPRINT_SIZE];
    if (yanagi_policy_init(&policy, &telemetry_config, serial_number) != YANAGI_OK ||
        yanagi_lru_init(&command_lru, command_slots, slot_count, secret, NULL) != YANAGI_OK ||
        yanagi_config_fingerprint(&telemetry_config, fingerprint) != YANAGI_OK) {
        return 1;
    }
    board_print("policy ");
    board_print(fingerprint);
    board_print("\n");
    clock_start();

    uint32_t sampled_count = 0, sent_count = 0;
    while (sent_count < READING_COUNT) {
        sampled_count += sampled_count < READING_COUNT;
        while (sent_count < sampled_count && send_reading(sent_count)) {
            sent_count++;
        }
        command_t command;
        if (link_receive(&command)) {
            execute_command(&command);
        }
        clock_sleep(READING_INTERVAL_MS);
    }
    log_number("sent ", sent_count, " readings; ");
    log_number("the server has ", link_get_server_reading_count(), "\n");
    log_number("received ", command_count, " commands; ");
    log_number("the valve moved ", valve_move_count, " times\n");
    return 0;
}
