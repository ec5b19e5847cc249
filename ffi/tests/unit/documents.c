#include "check.h"

#define JSON(text) text, sizeof(text) - 1

static void check_same_policy(const yanagi_config_t *left, const yanagi_config_t *right) {
    char first[YANAGI_FINGERPRINT_SIZE], second[YANAGI_FINGERPRINT_SIZE];
    ASSERT_OK(yanagi_config_fingerprint(left, first));
    ASSERT_OK(yanagi_config_fingerprint(right, second));
    ASSERT_TEXT_EQUAL(first, second);
}

TEST(byte_order_mark_and_crlf_are_ignored) {
    check_same_policy(parse_config("\xEF\xBB\xBF{\r\n'retry': false\r\n}\r\n"), parse_config("{'retry': false}"));
    check_same_policy(parse_config("{}"), yanagi_config_default());
}

TEST(invalid_document_reports_position_and_preserves_config) {
    yanagi_config_t unchanged = *parse_config("{'retry': false}");
    yanagi_error_t error;
    ASSERT_EQUAL(yanagi_config_parse(&unchanged, JSON("{\n  \"retry\" 3}"), &error), YANAGI_ERROR_DOCUMENT);
    ASSERT_TRUE(error.line == 2 && error.column > 9 && strip_prefix(error.message, "invalid JSON at line 2"));
    ASSERT_EQUAL(yanagi_config_parse(&unchanged, JSON("{\"retry\": 3}"), &error), YANAGI_ERROR_DOCUMENT);
    ASSERT_TRUE(error.line == 0 && strip_prefix(error.message, "retry: 3 is not allowed"));
    ASSERT_EQUAL(yanagi_config_parse(&unchanged, NULL, 2, &error), YANAGI_ERROR_NULL);
    ASSERT_TEXT_EQUAL(error.message, "a required pointer is null");
    ASSERT_EQUAL(yanagi_config_parse(&unchanged, "{}", (size_t)-1, NULL), YANAGI_ERROR_RANGE);
    check_same_policy(&unchanged, parse_config("{'retry': false}"));
}

TEST(settings_preserve_strings_and_accept_overrides) {
    static yanagi_settings_t settings;
    static char json[2048];
    yanagi_config_t derived, reread;
    char name[5];
    bool listed = false, other = true;
    ASSERT_OK(yanagi_settings_parse(
        &settings, NULL, JSON("{\"name\": \"ab\xE6\x9F\xB3\", \"http\": {\"propagate_to\": [\"https://a.example\"]}}"),
        NULL));
    ASSERT_EQUAL(yanagi_settings_name(&settings, name, sizeof name), YANAGI_ERROR_TOO_SMALL);
    ASSERT_TEXT_EQUAL(name, "ab");
    ASSERT_OK(yanagi_settings_parse(&settings, &settings, JSON("{\"name\": \"once\", \"retry\": false}"), NULL));
    ASSERT_OK(yanagi_settings_name(&settings, name, sizeof name));
    ASSERT_TEXT_EQUAL(name, "once");
    ASSERT_OK(yanagi_settings_propagates_to(&settings, "https://a.example/stock", &listed));
    ASSERT_OK(yanagi_settings_propagates_to(&settings, "https://b.example/stock", &other));
    ASSERT_TRUE(listed && !other);
    ASSERT_OK(yanagi_settings_config(&settings, &derived));
    check_same_policy(&derived, parse_config("{'retry': false, 'http': {'propagate_to': ['https://a.example']}}"));
    ASSERT_OK(yanagi_settings_json(&settings, json, sizeof json));
    ASSERT_OK(yanagi_config_parse(&reread, json, get_length(json), NULL));
    check_same_policy(&derived, &reread);
}

#define ASSERT_NAME(function, prefix, constant) check_name(function(prefix##constant), #constant, __LINE__)

static void check_name(const char *name, const char *constant, int line) {
    char lower[32] = {0};
    for (size_t index = 0; constant[index] != '\0'; index++) {
        lower[index] = constant[index] == '_' ? '_' : (char)(constant[index] - 'A' + 'a');
    }
    check_text_equal(name, lower, line);
}

TEST(enum_constants_match_core_discriminants) {
#define OUTCOME(constant) ASSERT_NAME(yanagi_outcome_name, YANAGI_OUTCOME_, constant)
    OUTCOME(SUCCESS), OUTCOME(TRANSIENT), OUTCOME(AMBIGUOUS), OUTCOME(THROTTLED), OUTCOME(PERMANENT),
        OUTCOME(CANCELLED);
#define CAUSE(constant) ASSERT_NAME(yanagi_cause_name, YANAGI_CAUSE_, constant)
    CAUSE(BACKOFF), CAUSE(BUDGET), CAUSE(BREAKER), CAUSE(QUEUE), CAUSE(RATE), CAUSE(ATTEMPTS);
#define REASON(constant) ASSERT_NAME(yanagi_reason_name, YANAGI_REASON_, constant)
    REASON(SUCCESS), REASON(PERMANENT), REASON(CANCELLED), REASON(ATTEMPTS), REASON(DEADLINE), REASON(BUDGET),
        REASON(CIRCUIT_OPEN), REASON(OVERLOADED), REASON(RATE_LIMITED), REASON(OUTCOME_UNKNOWN), REASON(SPENT),
        REASON(MISUSE), REASON(NOT_ATTACHED);
#define STATE(constant) ASSERT_NAME(yanagi_state_name, YANAGI_STATE_, constant)
    STATE(CLOSED), STATE(OPEN), STATE(HALF_OPEN);
#define ANSWER(constant) ASSERT_NAME(yanagi_answer_name, YANAGI_ANSWER_, constant)
    ANSWER(FRESH), ANSWER(IN_FLIGHT), ANSWER(REPLAY), ANSWER(MISMATCH), ANSWER(UNKNOWN), ANSWER(FULL);
    ASSERT_TEXT_EQUAL(yanagi_status_message(YANAGI_ERROR_STALE), "the ticket no longer owns its record");
    ASSERT_TEXT_EQUAL(yanagi_status_message(YANAGI_ERROR_NOT_WAITING), "the call is not waiting between attempts");
    ASSERT_TEXT_EQUAL(yanagi_status_message(YANAGI_ERROR_NO_BREAKER + 1), "invalid");
    ASSERT_TEXT_EQUAL(yanagi_outcome_name(256), "invalid");
}
