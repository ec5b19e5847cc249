/* The parser is recursive, so the static size report cannot bound its stack. This test measures it on the boards. */
#include "check.h"

#if !__STDC_HOSTED__
enum { FILL_BYTES = 24 * 1024, FILL_PATTERN = 0xC5, MAX_STACK_BYTES = 5 * 1024 };

TEST(parser_stack_usage_is_within_documented_limit) {
    static const char json[] =
        "{\"http\": {\"propagate_to\": [\"https://a.example\"], \"statuses\": [\"\\u0035xx\", {}]}}";
    static yanagi_config_t parsed;
    static yanagi_error_t error;
    volatile uint8_t *top = __builtin_frame_address(0);
    size_t used = FILL_BYTES;
    for (size_t depth = 256; depth <= FILL_BYTES; depth++) {
        *(top - depth) = FILL_PATTERN;
    }
    ASSERT_EQUAL(yanagi_config_parse(&parsed, json, sizeof json - 1, &error), YANAGI_ERROR_DOCUMENT);
    ASSERT_OK(yanagi_config_parse(&parsed, "{}", 2, &error));
    while (*(top - used) == FILL_PATTERN) {
        used--;
    }
    ASSERT_TRUE(used > 1024);
    ASSERT_EQUAL(used > MAX_STACK_BYTES ? used : MAX_STACK_BYTES, MAX_STACK_BYTES);
}
#endif
