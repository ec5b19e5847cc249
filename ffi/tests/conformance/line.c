#include "line.h"

#include "board.h"

static unsigned comparison_count, mismatch_count;

static int read_char(void) {
    static char buffer[2048];
    static size_t position, len;
    if (position == len) {
        position = 0;
        len = board_read(buffer, sizeof buffer);
    }
    return len == 0 ? -1 : (unsigned char)buffer[position++];
}

char *read_line(void) {
    static char line[4096];
    int next = 0;
    while (next != -1) {
        size_t len = 0;
        while ((next = read_char()) != -1 && next != '\n' && len < sizeof line - 1) {
            line[len++] = (char)next;
        }
        line[len] = '\0';
        if (len > 0 && line[0] != '#') {
            return line;
        }
    }
    return NULL;
}

char *split_once(char *text, const char *separator) {
    for (; *text != '\0'; text++) {
        if (*text == *separator && strip_prefix(text, separator)) {
            *text = '\0';
            return text + get_length(separator);
        }
    }
    return text;
}

uint64_t parse_number(const char *digits) {
    uint64_t value = 0;
    for (; *digits >= '0' && *digits <= '9'; digits++) {
        value = value * 10 + (uint64_t)(*digits - '0');
    }
    return value;
}

const char *find_word(const char *words, const char *prefix) {
    for (const char *cursor = words; *cursor != '\0'; cursor++) {
        if (*cursor == *prefix && (cursor == words || cursor[-1] == ' ') && strip_prefix(cursor, prefix)) {
            return strip_prefix(cursor, prefix);
        }
    }
    return NULL;
}

void append_text(output_t *output, const char *text) {
    while (*text != '\0' && output->len < sizeof output->text - 1) {
        output->text[output->len++] = *text++;
    }
    output->text[output->len] = '\0';
}

void append_number(output_t *output, const char *prefix, uint32_t value) {
    char digits[11], *first = &digits[10];
    const bool unlimited = value == YANAGI_UNLIMITED;
    *first = '\0';
    do {
        *--first = (char)('0' + value % 10);
    } while ((value /= 10) != 0);
    append_text(output, prefix);
    append_text(output, unlimited ? "unlimited" : first);
}

void append_step(output_t *output, yanagi_step_t step) {
    if (step.kind == YANAGI_STEP_ATTEMPT) {
        append_number(output, "attempt ", step.attempt);
        append_number(output, " ", step.ms);
        if (step.endpoint != YANAGI_NO_ENDPOINT) {
            append_number(output, " endpoint=", step.endpoint);
        }
        if (step.hedge_after_ms != YANAGI_UNLIMITED) {
            append_number(output, " hedge=", step.hedge_after_ms);
        }
    } else if (step.kind == YANAGI_STEP_WAIT) {
        append_number(output, "wait ", step.ms);
        append_text(output, " ");
        append_text(output, yanagi_cause_name(step.cause));
    } else {
        append_text(output, "end ");
        append_text(output, yanagi_reason_name(step.reason));
        append_number(output, " ", step.attempt);
        if (step.ms != 0) {
            append_number(output, " retry_after=", step.ms);
        }
        append_text(output, step.spent ? " spent" : "");
        append_text(output, step.unknown ? " unknown" : "");
    }
}

void check_output(const char *context, const char *actual, const char *expected) {
    comparison_count++;
    if (!is_equal_text(actual, expected) && mismatch_count++ < 10) {
        const char *const parts[] = {context, "\n    actual: ", actual, "\n  expected: ", expected, "\n"};
        for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) {
            board_print(parts[index]);
        }
    }
}

int print_summary(const char *label, unsigned min_count) {
    board_print_number(comparison_count);
    board_print(label);
    board_print(mismatch_count != 0            ? " compared, and some DIFFER\n"
                : comparison_count < min_count ? " are TOO FEW\n"
                                               : " agree\n");
    return mismatch_count != 0 || comparison_count < min_count;
}
