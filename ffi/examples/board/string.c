/* GCC may call these even in a freestanding program. Compile this file with -ffreestanding. */
#include <stddef.h>

void *memcpy(void *destination, const void *source, size_t len) {
    for (size_t index = 0; index < len; index++) {
        ((char *)destination)[index] = ((const char *)source)[index];
    }
    return destination;
}

void *memset(void *destination, int byte, size_t len) {
    for (size_t index = 0; index < len; index++) {
        ((char *)destination)[index] = (char)byte;
    }
    return destination;
}
