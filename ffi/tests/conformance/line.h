/* Parses the conformance files, and formats steps in their syntax. */
#ifndef LINE_H
#define LINE_H

#include "text.h"
#include "yanagi.h"

/* Returns the next input line that is neither empty nor a comment, or NULL. It is valid until the next call. */
char *read_line(void);

/* Terminates `text` at the first `separator` and returns the remainder, or an empty string. */
char *split_once(char *text, const char *separator);

uint64_t parse_number(const char *digits);

/* Returns the text after `prefix` in the first of `words` that starts with it, or NULL. */
const char *find_word(const char *words, const char *prefix);

typedef struct {
    char text[512];
    size_t len;
} output_t;

void append_text(output_t *output, const char *text);
void append_number(output_t *output, const char *prefix, uint32_t value);
void append_step(output_t *output, yanagi_step_t step);

/* Compares `actual` with `expected`, and prints both on a mismatch. */
void check_output(const char *context, const char *actual, const char *expected);

/* Prints the comparison count and returns the exit code. */
int print_summary(const char *label, unsigned min_count);

#endif
