#ifndef CLOCK_H
#define CLOCK_H

#include <stdint.h>

void clock_start(void);
uint64_t clock_now(void);
void clock_sleep(uint32_t ms);

#endif
