/* Milliseconds from SysTick, counted in 32 bits as an RTOS does. */
#include "clock.h"

#include "board.h"
#include "yanagi.h"

enum { CORE_HZ = 25000000, TICK_HZ = 100 };

/* Starts ten seconds before overflow, so that every run tests the wraparound. */
static volatile uint32_t tick = UINT32_MAX - 10 * TICK_HZ;
static yanagi_ticks_t ticks;

void systick_handler(void) { tick++; }

void clock_start(void) {
    volatile uint32_t *control = (uint32_t *)0xE000E010, *reload = control + 1;
    yanagi_ticks_init(&ticks, tick, TICK_HZ);
    *reload = CORE_HZ / TICK_HZ - 1;
    *control = 7; /* Enable the counter and its interrupt, using the processor clock. */
}

uint64_t clock_now(void) {
    uint64_t now = 0;
    yanagi_ticks_now(&ticks, tick, &now);
    return now;
}

void clock_sleep(uint32_t ms) {
    for (uint64_t deadline_ms = clock_now() + ms; clock_now() < deadline_ms;) {
        __asm__ volatile("wfi");
    }
}
