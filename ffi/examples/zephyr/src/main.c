#include <yanagi.h>
#include <zephyr/kernel.h>

extern const yanagi_config_t sensor_config; /* Generated from policy.json. */

int main(void) {
    static yanagi_policy_t policy;
    yanagi_call_t call;
    yanagi_policy_init(&policy, &sensor_config, 4711);
    yanagi_step_t step = yanagi_call_start(&policy, &call, NULL, (uint64_t)k_uptime_get());
    printk("attempt %u has a timeout of %u ms\n", step.attempt, step.ms);
    return 0;
}
