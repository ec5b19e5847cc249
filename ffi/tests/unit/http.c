#include "check.h"

/* Sunday, 6 November 1994, 08:49:37 GMT. */
#define WALL_CLOCK_MS 784111777000

static yanagi_text_t to_text(const char *value) { return (yanagi_text_t){value, get_length(value)}; }

/* Returns the step that follows `response` to a first attempt. */
static yanagi_step_t classify_response(const char *method, bool has_key, yanagi_http_response_t response) {
    yanagi_policy_t *policy = create_policy("{'retry': {'jitter': 'none'}}");
    yanagi_http_request_t request;
    yanagi_report_t classified;
    yanagi_call_t call;
    yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    ASSERT_OK(yanagi_http_request(yanagi_config_default(), method, has_key, &request));
    options.idempotent = request.idempotent;
    yanagi_step_t step = yanagi_call_start(policy, &call, &options, 0);
    ASSERT_OK(
        yanagi_http_classify(yanagi_config_default(), &request, &response, step.attempt, WALL_CLOCK_MS, &classified));
    return yanagi_call_report(policy, &call, &classified, 0);
}

static yanagi_step_t classify_retry_after(const char *retry_after) {
    return classify_response("GET", false,
                             (yanagi_http_response_t){.status = 503, .retry_after = to_text(retry_after)});
}

TEST(post_is_retried_only_with_key_or_after_429) {
    ASSERT_EQUAL(classify_response("POST", false, (yanagi_http_response_t){.status = 502}).reason,
                 YANAGI_REASON_OUTCOME_UNKNOWN);
    ASSERT_EQUAL(classify_response("POST", true, (yanagi_http_response_t){.status = 502}).kind, YANAGI_STEP_WAIT);
    ASSERT_EQUAL(classify_response("POST", false, (yanagi_http_response_t){.status = 429}).kind, YANAGI_STEP_WAIT);
    ASSERT_EQUAL(classify_response("get", false, (yanagi_http_response_t){.status = 404}).reason,
                 YANAGI_REASON_SUCCESS);
    ASSERT_EQUAL(classify_response("get", false, (yanagi_http_response_t){.status = 501}).reason,
                 YANAGI_REASON_SUCCESS);
}

TEST(retry_headers_are_parsed) {
    ASSERT_EQUAL(classify_retry_after("2").ms, 2000);
    ASSERT_EQUAL(classify_retry_after("Sun, 06 Nov 1994 08:49:40 GMT").ms, 3000);
    yanagi_http_response_t response = {.status = 503, .retry_after = to_text("Sun, 06 Nov 1994 08:49:40 GMT")};
    response.date = to_text("Sun, 06 Nov 1994 08:49:35 GMT");
    ASSERT_EQUAL(classify_response("GET", false, response).ms, 5000);
    response.retry_after_ms = (yanagi_text_t){"1500 and the next header", 4};
    ASSERT_EQUAL(classify_response("GET", false, response).ms, 1500);
    response.should_retry = to_text("false");
    ASSERT_EQUAL(classify_response("GET", false, response).reason, YANAGI_REASON_SPENT);
}

TEST(invalid_retry_after_is_ignored_and_excessive_one_ends_call) {
    const char *const ignored[] = {"inf", "-5", "0.", "Sat, 05 Nov 1994 08:49:37 GMT", "\xff\xfe"};
    for (size_t index = 0; index < ARRAY_LENGTH(ignored); index++) {
        ASSERT_EQUAL(classify_retry_after(ignored[index]).ms, 200);
    }
    yanagi_step_t end = classify_retry_after("9999999999");
    ASSERT_TRUE(end.kind == YANAGI_STEP_END && end.reason == YANAGI_REASON_DEADLINE && end.ms > 30000);
}

TEST(out_of_range_status_returns_error) {
    yanagi_http_request_t request = {0};
    yanagi_report_t classified;
    yanagi_http_response_t responses[] = {{.status = 0}, {.status = 65536 + 200}};
    for (size_t index = 0; index < ARRAY_LENGTH(responses); index++) {
        ASSERT_EQUAL(yanagi_http_classify(yanagi_config_default(), &request, &responses[index], 1, 0, &classified),
                     YANAGI_ERROR_RANGE);
    }
}

TEST(timeout_headers_propagate_deadline) {
    yanagi_http_timeouts_t headers = {0};
    uint32_t timeout_ms = 0;
    ASSERT_EQUAL(yanagi_http_forwarded_timeout(2000), 1950);
    ASSERT_EQUAL(yanagi_http_forwarded_timeout(YANAGI_UNLIMITED), YANAGI_UNLIMITED);
    ASSERT_OK(yanagi_http_incoming_timeout(&headers, &timeout_ms));
    ASSERT_EQUAL(timeout_ms, YANAGI_UNLIMITED);
    headers.envoy_timeout_ms = to_text("3000");
    ASSERT_OK(yanagi_http_incoming_timeout(&headers, &timeout_ms));
    ASSERT_EQUAL(timeout_ms, 3000);
    headers.grpc_timeout = to_text("2S");
    ASSERT_OK(yanagi_http_incoming_timeout(&headers, &timeout_ms));
    ASSERT_EQUAL(timeout_ms, 2000);
    headers.request_timeout_ms = to_text("0");
    ASSERT_OK(yanagi_http_incoming_timeout(&headers, &timeout_ms));
    ASSERT_EQUAL(timeout_ms, 0);
}

TEST(route_ignores_identifiers_and_requires_utf8) {
    uint16_t first, second, other;
    ASSERT_OK(yanagi_http_route("GET", "/orders/17", &first));
    ASSERT_OK(yanagi_http_route("GET", "https://shop.example/orders/18?page=2", &second));
    ASSERT_OK(yanagi_http_route("PUT", "/orders/17", &other));
    ASSERT_TRUE(first == second && first != other);
    ASSERT_EQUAL(yanagi_http_route("GET", "/\xff", &other), YANAGI_ERROR_RANGE);
    ASSERT_EQUAL(yanagi_http_route("GET", NULL, &other), YANAGI_ERROR_NULL);
}

TEST(rejected_call_maps_to_503_with_retry_after) {
    yanagi_policy_t *policy = create_policy("{}");
    yanagi_http_request_t request = {0};
    yanagi_http_rejection_t rejection;
    ASSERT_OK(yanagi_policy_open(policy));
    yanagi_step_t end = run_single_attempt(policy, YANAGI_OUTCOME_SUCCESS, 0);
    ASSERT_OK(yanagi_http_rejection(&request, &end, &rejection));
    ASSERT_TRUE(rejection.status == 503 && rejection.retry_after_seconds == 1);
    ASSERT_TRUE(end.spent && yanagi_http_marks_spent(503) && !yanagi_http_marks_spent(404));
    end.kind = YANAGI_STEP_WAIT;
    ASSERT_EQUAL(yanagi_http_rejection(&request, &end, &rejection), YANAGI_ERROR_RANGE);
}
