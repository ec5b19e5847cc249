/* Links with another Rust library, newlib and libgcc, using a float ABI that differs from the archive's. */
#include <string.h>

#include "yanagi.h"

uint64_t other_library_divide(uint64_t dividend, uint64_t divisor);

int main(void) {
    yanagi_ticks_t ticks, copy;
    uint64_t now = 0;
    volatile double half = 0.5;
    volatile size_t len = sizeof ticks;
    yanagi_ticks_init(&ticks, 0, 100);
    memcpy(&copy, &ticks, len);
    yanagi_ticks_now(&copy, 600, &now);
    return (double)other_library_divide(now, 3) * half != 1000.0;
}
