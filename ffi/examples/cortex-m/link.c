#include "link.h"

#include "clock.h"

enum { OUTAGE_START_MS = 20000, OUTAGE_END_MS = 60000, COMMAND_COUNT = 6 };

static uint64_t start_ms;
static uint32_t packet_count, delivery_count, received_bitmap;

static bool is_link_down(void) {
    start_ms = start_ms ? start_ms : clock_now();
    uint64_t elapsed_ms = clock_now() - start_ms;
    return elapsed_ms >= OUTAGE_START_MS && elapsed_ms < OUTAGE_END_MS;
}

link_result_t link_publish(uint32_t sequence, uint32_t timeout_ms) {
    if (is_link_down() || ++packet_count % 5 == 0) {
        return LINK_NO_CARRIER;
    }
    received_bitmap |= 1u << sequence;
    bool reply_lost = packet_count % 7 == 0;
    clock_sleep(reply_lost ? timeout_ms : 50);
    return reply_lost ? LINK_TIMED_OUT : LINK_ACKNOWLEDGED;
}

bool link_receive(command_t *command) {
    if (is_link_down() || delivery_count == 2 * COMMAND_COUNT) {
        return false;
    }
    command->id = 100 + delivery_count++ / 2;
    command->valve_percent = (uint8_t)(command->id * 15 % 100);
    return true;
}

uint32_t link_get_server_reading_count(void) { return (uint32_t)__builtin_popcount(received_bitmap); }
