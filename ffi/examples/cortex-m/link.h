/* A simulated radio link and server. Replace it with the real driver. */
#ifndef LINK_H
#define LINK_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { LINK_ACKNOWLEDGED, LINK_NO_CARRIER, LINK_TIMED_OUT } link_result_t;

typedef struct {
    uint32_t id;
    uint8_t valve_percent;
} command_t;

link_result_t link_publish(uint32_t sequence, uint32_t timeout_ms);

/* The server delivers each command at least once. */
bool link_receive(command_t *command);

uint32_t link_get_server_reading_count(void);

#endif
