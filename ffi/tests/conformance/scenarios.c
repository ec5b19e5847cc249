/* Replays the scenario files of tests/conformance. The library has two engine variants, so each step runs on a policy
 * with attachments and, if the scenario does not require them, on a policy without and on a minimal one. */
#include "board.h"
#include "line.h"

enum { MAX_CALLS = 16, MAX_ENDPOINTS = 8, SEAT_COUNT = 256 };

typedef struct {
    yanagi_policy_t policy;
    yanagi_call_t calls[MAX_CALLS];
    yanagi_hedges_t hedges[MAX_CALLS];
    /* Each call's latest step. */
    yanagi_step_t steps[MAX_CALLS];
} runner_t;

typedef struct {
    uint64_t now;
    const char *command, *arguments;
} input_t;

static runner_t attached_runner, plain_runner, minimal_runner;
static bool uses_minimal_runner;
static uint32_t minimal_step_count;
static bool uses_plain_runner;
static unsigned plain_step_count;
static output_t scenario_name;
static yanagi_config_t configs[2], *config = configs;
static yanagi_endpoint_t endpoints[MAX_ENDPOINTS];
static size_t endpoint_count;

static void require_ok(yanagi_status_t status) {
    if (status != YANAGI_OK) {
        check_output(scenario_name.text, yanagi_status_message(status), "ok");
    }
}

static const char *skip_words(const char *words, int count) {
    for (; count > 0 && *words != '\0'; words++) {
        count -= *words == ' ';
    }
    return words;
}

static uint32_t get_option(const char *words, const char *key, uint32_t default_value) {
    const char *digits = find_word(words, key);
    return digits ? (uint32_t)parse_number(digits) : default_value;
}

/* The policies still reference the previous config, so parse into the other element of `configs`. */
static void load_config(const char *json) {
    bool needs_attachments = false;
    config = &configs[config == configs];
    require_ok(yanagi_config_parse(config, json, get_length(json), NULL));
    require_ok(yanagi_config_needs_attachments(config, &needs_attachments));
    uses_plain_runner &= !needs_attachments;
    uses_minimal_runner &= yanagi_policy_init_minimal(&(yanagi_policy_t){0}, config, 0) == YANAGI_OK;
}

static void init_runner(runner_t *runner, uint64_t seed) {
    static yanagi_attachments_t attachments;
    static yanagi_seat_t seats[SEAT_COUNT];
    static yanagi_endpoint_slot_t slots[MAX_ENDPOINTS];
    fill_bytes(runner, 0, sizeof *runner);
    require_ok(runner == &minimal_runner ? yanagi_policy_init_minimal(&runner->policy, config, seed)
                                         : yanagi_policy_init(&runner->policy, config, seed));
    if (runner == &attached_runner) {
        yanagi_attach_options_t options = {sizeof options, seats, SEAT_COUNT, endpoints, slots, endpoint_count};
        require_ok(yanagi_policy_attach(&runner->policy, &attachments, &options));
    }
}

static yanagi_step_t run_call_command(runner_t *runner, size_t index, input_t input) {
    yanagi_policy_t *policy = &runner->policy;
    yanagi_call_t *call = &runner->calls[index];
    const char *arguments = input.arguments;
    if (is_equal_text(input.command, "start")) {
        yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
        options.idempotent = find_word(arguments, "idempotent");
        options.read_only = find_word(arguments, "read_only");
        options.deadline_ms = get_option(arguments, "deadline=", YANAGI_UNLIMITED);
        options.hedges = find_word(arguments, "overlap") ? &runner->hedges[index] : NULL;
        options.client_timeout_ms = get_option(arguments, "client_timeout=", 0);
        options.route = (uint16_t)get_option(arguments, "route=", 0);
        options.asynchronous = find_word(arguments, "asynchronous");
        options.has_fallback = find_word(arguments, "has_fallback");
        options.reentrant = find_word(arguments, "reentrant");
        options.keeps_permit = find_word(arguments, "keeps_permit");
        uses_plain_runner &= options.hedges == NULL && options.route == 0;
        return yanagi_call_start(policy, call, &options, input.now);
    }
    if (is_equal_text(input.command, "report")) {
        yanagi_report_t report = {
            .attempt = (uint32_t)parse_number(skip_words(arguments, 1)),
            .hint_ms = get_option(arguments, "hint=", 0),
            .spent = find_word(arguments, "spent"),
            .unknown = find_word(arguments, "unknown"),
            .timed_out = find_word(arguments, "timed_out"),
            .last = find_word(arguments, "last"),
            .client_side = find_word(arguments, "client_side"),
        };
        while (report.outcome <= YANAGI_OUTCOME_CANCELLED &&
               !find_word(arguments, yanagi_outcome_name(report.outcome))) {
            report.outcome++;
        }
        /* In C, a success with `timed_out` is a report whose outcome was omitted. */
        report.timed_out &= report.outcome != YANAGI_OUTCOME_SUCCESS;
        return yanagi_call_report(policy, call, &report, input.now);
    }
    return (is_equal_text(input.command, "resume") ? yanagi_call_resume : yanagi_call_cancel)(policy, call, input.now);
}

static const char *run_policy_command(runner_t *runner, input_t input) {
    yanagi_policy_t *policy = &runner->policy;
    if (is_equal_text(input.command, "open")) {
        require_ok(yanagi_policy_open(policy));
    } else if (is_equal_text(input.command, "reset")) {
        require_ok(yanagi_policy_reset(policy));
    } else if (is_equal_text(input.command, "release")) {
        require_ok(yanagi_policy_release_permit(policy, runner->steps[parse_number(input.arguments) % MAX_CALLS].permit));
    } else if (is_equal_text(input.command, "probe")) {
        require_ok(yanagi_policy_record_probe(policy, (size_t)parse_number(input.arguments),
                                              find_word(input.arguments, "up"), input.now));
    } else if (is_equal_text(input.command, "reconfigure")) {
        require_ok(yanagi_policy_reconfigure(policy, config, input.now));
    } else if (is_equal_text(input.command, "restart")) {
        uint8_t snapshot[YANAGI_POLICY_SNAPSHOT_SIZE];
        size_t len = 0;
        require_ok(yanagi_policy_snapshot(policy, input.now, snapshot, sizeof snapshot, &len));
        init_runner(runner, 0);
        input.now = 0;
        require_ok(yanagi_policy_restore(policy, snapshot, len, parse_number(input.arguments), input.now));
    } else if (!is_equal_text(input.command, "state")) {
        return "unknown input";
    }
    yanagi_state_t state = YANAGI_STATE_CLOSED;
    require_ok(yanagi_policy_state(policy, input.now, &state));
    return yanagi_state_name(state);
}

static void append_event(output_t *output, const runner_t *runner, yanagi_event_t event) {
    if (event.kind == YANAGI_EVENT_BREAKER) {
        append_text(output, " | breaker ");
        append_text(output, yanagi_state_name(event.from));
        append_text(output, " ");
        append_text(output, yanagi_state_name(event.to));
        return;
    }
    for (uint32_t index = 0; index < MAX_CALLS; index++) {
        const yanagi_step_t *latest = &runner->steps[index];
        if (latest->kind == YANAGI_STEP_WAIT && latest->cause == YANAGI_CAUSE_QUEUE && latest->permit == event.permit) {
            append_number(output, " | wake ", index);
            return;
        }
    }
    append_text(output, " | wake ?");
}

static void replay_input(runner_t *runner, input_t input, const char *expected) {
    static output_t output;
    output.len = 0;
    const char *command = input.command;
    if (is_equal_text(command, "start") || is_equal_text(command, "report") || is_equal_text(command, "resume") ||
        is_equal_text(command, "cancel")) {
        size_t index = (size_t)parse_number(input.arguments) % MAX_CALLS;
        runner->steps[index] = run_call_command(runner, index, input);
        append_step(&output, runner->steps[index]);
    } else {
        append_text(&output, run_policy_command(runner, input));
    }
    for (yanagi_event_t event; yanagi_policy_take_event(&runner->policy, &event) == YANAGI_OK;) {
        append_event(&output, runner, event);
    }
    check_output(scenario_name.text, output.text, expected);
}

static void read_heading(const char *word, const char *arguments) {
    if (is_equal_text(word, "scenario")) {
        scenario_name.len = endpoint_count = 0;
        append_text(&scenario_name, arguments);
    } else if (is_equal_text(word, "endpoint") && endpoint_count < MAX_ENDPOINTS) {
        endpoints[endpoint_count++] = (yanagi_endpoint_t){
            (uint16_t)parse_number(arguments), (uint8_t)parse_number(skip_words(arguments, 1)),
            (uint8_t)parse_number(skip_words(arguments, 2)), parse_number(skip_words(arguments, 3)) == 1};
    } else if (is_equal_text(word, "policy")) {
        uses_plain_runner = uses_minimal_runner = endpoint_count == 0;
        load_config(skip_words(arguments, 1));
        init_runner(&attached_runner, parse_number(arguments));
        init_runner(&plain_runner, parse_number(arguments));
        if (uses_minimal_runner) {
            init_runner(&minimal_runner, parse_number(arguments));
        }
    } else if (!is_equal_text(word, "drivers")) {
        check_output(scenario_name.text, word, "a known heading");
    }
}

int main(void) {
    for (char *word; (word = read_line()) != NULL;) {
        char *arguments = split_once(word, " ");
        if (*word > '9') {
            read_heading(word, arguments);
            continue;
        }
        const char *expected = split_once(arguments, " => ");
        input_t input = {parse_number(word), arguments, split_once(arguments, " ")};
        if (is_equal_text(input.command, "reconfigure")) {
            load_config(input.arguments);
        }
        replay_input(&attached_runner, input, expected);
        if (uses_plain_runner) {
            replay_input(&plain_runner, input, expected);
            plain_step_count++;
        }
        uses_minimal_runner &= uses_plain_runner && !is_equal_text(input.command, "open");
        if (uses_minimal_runner) {
            replay_input(&minimal_runner, input, expected);
            minimal_step_count++;
        }
    }
    board_print_number(plain_step_count);
    board_print(" of these without attachments, and ");
    board_print_number(minimal_step_count);
    board_print(" without the breaker: ");
    return print_summary(" steps", 100000 + plain_step_count + minimal_step_count) || plain_step_count < 50000 ||
           minimal_step_count < 1000;
}
