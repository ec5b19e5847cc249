/* The C client. Usage: device POLICY.json SEED
 * Each line of input is a request, "METHOD URL [IDEMPOTENCY-KEY]". It prints each decision. */
#define _POSIX_C_SOURCE 200809L
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "yanagi.h"

typedef struct {
    char method[16], url[256], key[256];
    yanagi_http_request_t classification;
    bool propagates;
} request_t;

static yanagi_settings_t settings;
static yanagi_config_t config;
static yanagi_policy_t policy;

static yanagi_text_t get_header(CURL *curl, const char *name) {
    struct curl_header *found;
    if (curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK) return (yanagi_text_t){0};
    return (yanagi_text_t){found->value, strlen(found->value)};
}

static struct curl_slist *build_headers(const request_t *request, uint32_t timeout_ms) {
    char line[300];
    struct curl_slist *headers = NULL;
    if (request->classification.keyed) {
        snprintf(line, sizeof line, "Idempotency-Key: %s", request->key);
        headers = curl_slist_append(headers, line);
    }
    uint32_t forwarded = yanagi_http_forwarded_timeout(timeout_ms);
    if (request->propagates && forwarded != YANAGI_UNLIMITED) {
        snprintf(line, sizeof line, "x-request-timeout-ms: %u", (unsigned)forwarded);
        headers = curl_slist_append(headers, line);
    }
    return headers;
}

static size_t discard_body(char *bytes, size_t size, size_t count, void *context) {
    (void)bytes, (void)context;
    return size * count;
}

static yanagi_report_t run_attempt(const request_t *request, yanagi_step_t step) {
    CURL *curl = curl_easy_init();
    struct curl_slist *headers = build_headers(request, step.ms);
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)step.ms);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard_body);
    CURLcode result = curl_easy_perform(curl);

    yanagi_report_t report = {
        .attempt = step.attempt,
        .outcome = result == CURLE_COULDNT_CONNECT ? YANAGI_OUTCOME_TRANSIENT : YANAGI_OUTCOME_AMBIGUOUS,
        .timed_out = result == CURLE_OPERATION_TIMEDOUT,
    };
    if (result == CURLE_OK) {
        long status;
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
        yanagi_http_response_t response = {
            .status = (uint32_t)status,
            .retry_after = get_header(curl, "retry-after"),
            .should_retry = get_header(curl, "x-should-retry"),
        };
        yanagi_http_classify(&config, &request->classification, &response, step.attempt, 0, &report);
    }
    curl_slist_free_all(headers);
    curl_easy_cleanup(curl);
    return report;
}

static void run_call(const request_t *request) {
    yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    options.idempotent = request->classification.idempotent;
    yanagi_call_t call;
    yanagi_step_t step = yanagi_call_start(&policy, &call, &options, yanagi_host_now());
    for (;;) {
        yanagi_event_t event;
        while (yanagi_policy_take_event(&policy, &event) == YANAGI_OK && event.kind == YANAGI_EVENT_BREAKER) {
            printf("breaker %s\n", yanagi_state_name(event.to));
        }
        if (step.kind == YANAGI_STEP_ATTEMPT) {
            printf("attempt %u\n", (unsigned)step.attempt);
            yanagi_report_t report = run_attempt(request, step);
            step = yanagi_call_report(&policy, &call, &report, yanagi_host_now());
        } else if (step.kind == YANAGI_STEP_WAIT) {
            printf("wait %u\n", (unsigned)step.ms);
            nanosleep(&(struct timespec){.tv_sec = step.ms / 1000, .tv_nsec = step.ms % 1000 * 1000000L}, NULL);
            step = yanagi_call_resume(&policy, &call, yanagi_host_now());
        } else {
            printf("end %s\n", yanagi_reason_name(step.reason));
            return;
        }
    }
}

int main(int argc, char **argv) {
    yanagi_error_t error = {.message = "usage: device POLICY.json SEED"};
    if (argc != 3 || yanagi_settings_load(&settings, argv[1], &error) != YANAGI_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    yanagi_settings_config(&settings, &config);
    yanagi_policy_init(&policy, &config, strtoull(argv[2], NULL, 10));

    char line[600], fingerprint[YANAGI_FINGERPRINT_SIZE];
    setvbuf(stdout, NULL, _IOLBF, 0);
    yanagi_config_fingerprint(&config, fingerprint);
    puts(fingerprint);
    while (fgets(line, sizeof line, stdin)) {
        request_t request = {0};
        bool has_key = sscanf(line, "%15s %255s %255s", request.method, request.url, request.key) == 3;
        yanagi_http_request(&config, request.method, has_key, &request.classification);
        yanagi_settings_propagates_to(&settings, request.url, &request.propagates);
        run_call(&request);
    }
    return 0;
}
