/* String functions for tests that also run without a C library. */
#ifndef TEXT_H
#define TEXT_H

#include <stdbool.h>
#include <stddef.h>

static inline size_t get_length(const char *text) {
    size_t len = 0;
    while (text[len] != '\0') {
        len++;
    }
    return len;
}

/* Returns the rest of `text` after `prefix`, or NULL if `text` does not start with it. */
static inline const char *strip_prefix(const char *text, const char *prefix) {
    for (; *prefix != '\0'; prefix++, text++) {
        if (*text != *prefix) {
            return NULL;
        }
    }
    return text;
}

static inline bool is_equal_text(const char *left, const char *right) {
    const char *rest = strip_prefix(left, right);
    return rest != NULL && *rest == '\0';
}

static inline void fill_bytes(void *memory, unsigned char byte, size_t len) {
    for (size_t index = 0; index < len; index++) {
        ((unsigned char *)memory)[index] = byte;
    }
}

#endif
