#include "check.h"

#include "board.h"

static test_t *tests;
static const test_t *current_test;
static unsigned failure_count, config_count;

void add_test(test_t *test) {
    test->next = tests;
    tests = test;
}

static void record_failure(int line, const char *message) {
    failure_count++;
    board_print(current_test->name);
    board_print(", line ");
    board_print_number((uint64_t)line);
    board_print(": ");
    board_print(message);
}

void check_equal(uint64_t actual, uint64_t expected, const char *expression, int line) {
    if (actual != expected) {
        record_failure(line, expression);
        board_print(" is ");
        board_print_number(actual);
        board_print(", expected ");
        board_print_number(expected);
        board_print("\n");
    }
}

void check_text_equal(const char *actual, const char *expected, int line) {
    if (!is_equal_text(actual, expected)) {
        record_failure(line, actual);
        board_print("\n  expected: ");
        board_print(expected);
        board_print("\n");
    }
}

const yanagi_config_t *parse_config(const char *document) {
    static yanagi_config_t configs[8];
    char json[256];
    size_t len = get_length(document);
    ASSERT_TRUE(len <= sizeof json && config_count < ARRAY_LENGTH(configs));
    for (size_t index = 0; index < len; index++) {
        json[index] = document[index] == '\'' ? '"' : document[index];
    }
    yanagi_error_t error;
    if (yanagi_config_parse(&configs[config_count], json, len, &error) != YANAGI_OK) {
        ASSERT_TEXT_EQUAL(error.message, "");
    }
    return &configs[config_count++];
}

yanagi_policy_t *create_policy(const char *document) {
    static yanagi_policy_t policy;
    ASSERT_OK(yanagi_policy_init(&policy, parse_config(document), 1));
    return &policy;
}

yanagi_policy_t *create_attached_policy(const char *document, const yanagi_endpoint_t *endpoints,
                                        size_t endpoint_count) {
    static yanagi_attachments_t attachments;
    static yanagi_seat_t seats[4];
    static yanagi_endpoint_slot_t slots[3];
    yanagi_attach_options_t options = {sizeof options, seats, ARRAY_LENGTH(seats), endpoints, slots, endpoint_count};
    yanagi_policy_t *policy = create_policy(document);
    ASSERT_OK(yanagi_policy_attach(policy, &attachments, &options));
    return policy;
}

yanagi_step_t report_outcome(yanagi_policy_t *policy, yanagi_call_t *call, yanagi_step_t attempt,
                             yanagi_outcome_t outcome, uint64_t now) {
    ASSERT_EQUAL(attempt.kind, YANAGI_STEP_ATTEMPT);
    return yanagi_call_report(policy, call, &(yanagi_report_t){.attempt = attempt.attempt, .outcome = outcome}, now);
}

yanagi_step_t run_single_attempt(yanagi_policy_t *policy, yanagi_outcome_t outcome, uint64_t now) {
    yanagi_call_t call;
    yanagi_step_t step = yanagi_call_start(policy, &call, NULL, now);
    if (step.kind == YANAGI_STEP_ATTEMPT) {
        step = report_outcome(policy, &call, step, outcome, now);
    }
    yanagi_call_cancel(policy, &call, now);
    return step;
}

yanagi_state_t get_state(yanagi_policy_t *policy, uint64_t now) {
    yanagi_state_t actual = YANAGI_STATE_CLOSED;
    ASSERT_OK(yanagi_policy_state(policy, now, &actual));
    return actual;
}

int main(void) {
    unsigned count = 0;
    for (current_test = tests; current_test != NULL; current_test = current_test->next) {
        config_count = 0;
        current_test->run();
        count++;
    }
    board_print_number(count);
    board_print(failure_count == 0 ? " tests passed\n" : " tests ran, and some FAILED\n");
    return failure_count != 0 || count == 0;
}
