/* Implements board.h on a host. */
#include <inttypes.h>
#include <stdio.h>

#include "board.h"

void board_print(const char *text) { fputs(text, stdout); }

void board_print_number(uint64_t number) { printf("%" PRIu64, number); }

size_t board_read(void *buffer, size_t capacity) { return fread(buffer, 1, capacity, stdin); }
