#include <stdio.h>

#include "pico/stdlib.h"
#include "yanagi.h"

extern const yanagi_config_t sensor_config; /* Generated from policy.json. */

int main(void) {
    static yanagi_policy_t policy;
    yanagi_call_t call;
    stdio_init_all();
    yanagi_policy_init(&policy, &sensor_config, 4711);
    yanagi_step_t step = yanagi_call_start(&policy, &call, NULL, time_us_64() / 1000);
    printf("attempt %u has a timeout of %u ms\n", (unsigned)step.attempt, (unsigned)step.ms);
}
