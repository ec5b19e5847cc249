/* A test runner that needs no C library, so that the same tests run on hosts and on emulated boards. */
#ifndef CHECK_H
#define CHECK_H

#include "text.h"
#include "yanagi.h"

typedef struct test {
    const char *name;
    void (*run)(void);
    struct test *next;
} test_t;

void add_test(test_t *test);
void check_equal(uint64_t actual, uint64_t expected, const char *expression, int line);
void check_text_equal(const char *actual, const char *expected, int line);

#define TEST(name)                                              \
    static void name(void);                                     \
    __attribute__((constructor)) static void add_##name(void) { \
        static test_t test = {__FILE__ ": " #name, name, NULL}; \
        add_test(&test);                                        \
    }                                                           \
    static void name(void)

#define ASSERT_EQUAL(actual, expected) check_equal((uint64_t)(actual), (uint64_t)(expected), #actual, __LINE__)
#define ASSERT_TRUE(condition) ASSERT_EQUAL(!!(condition), 1)
#define ASSERT_OK(status) ASSERT_EQUAL(status, YANAGI_OK)
#define ASSERT_TEXT_EQUAL(actual, expected) check_text_equal(actual, expected, __LINE__)
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))

/* Parses `document` after replacing single quotes with double quotes. The config is valid until the test ends. */
const yanagi_config_t *parse_config(const char *document);

/* Creates a policy with seed 1, valid until the next call. */
yanagi_policy_t *create_policy(const char *document);
yanagi_policy_t *create_attached_policy(const char *document, const yanagi_endpoint_t *endpoints,
                                        size_t endpoint_count);

yanagi_step_t report_outcome(yanagi_policy_t *policy, yanagi_call_t *call, yanagi_step_t attempt,
                             yanagi_outcome_t outcome, uint64_t now);

/* Runs at most one attempt at time `now`, then cancels the call. Returns the last step before the cancellation. */
yanagi_step_t run_single_attempt(yanagi_policy_t *policy, yanagi_outcome_t outcome, uint64_t now);

yanagi_state_t get_state(yanagi_policy_t *policy, uint64_t now);

#endif
