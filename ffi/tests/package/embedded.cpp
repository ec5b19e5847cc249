// Uses every macro from C++, and prints the release and the fingerprint of a generated config.
#include <cstdio>

#include "yanagi.h"

extern "C" const yanagi_config_t embedded_config;

int main() {
    yanagi_policy_t policy;
    yanagi_attachments_t attachments;
    yanagi_call_t call;
    yanagi_lru_t lru;
    yanagi_lru_slot_t slots[2];
    const uint8_t secret[YANAGI_SECRET_SIZE] = {};
    const yanagi_call_options_t options = YANAGI_CALL_OPTIONS_INIT;
    const yanagi_attach_options_t arrays = YANAGI_ATTACH_OPTIONS_INIT;
    const yanagi_retention_t retention = YANAGI_RETENTION_INIT;
    char fingerprint[YANAGI_FINGERPRINT_SIZE];
    if (yanagi_policy_init(&policy, &embedded_config, 1) || yanagi_policy_attach(&policy, &attachments, &arrays) ||
        yanagi_lru_init(&lru, slots, 2, secret, &retention) || yanagi_config_fingerprint(&embedded_config, fingerprint)) {
        return 1;
    }
    const yanagi_step_t step = yanagi_call_start(&policy, &call, &options, 0);
    const yanagi_report_t report{step.attempt, YANAGI_OUTCOME_PERMANENT, 0, false, false, false, false, false};
    std::printf("%s %s %s\n", yanagi_version(), fingerprint,
                yanagi_reason_name(yanagi_call_report(&policy, &call, &report, 0).reason));
}
