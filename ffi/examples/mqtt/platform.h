/* What firmware has without yanagi: an MQTT client, a clock, and memory that survives deep sleep. */
#ifndef PLATFORM_H
#define PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { MQTT_ACKNOWLEDGED, MQTT_NOT_SENT, MQTT_NOT_ACKNOWLEDGED } mqtt_result_t;

uint64_t get_now_ms(void);
/* Maps the file at `path`, which is all zeros at the first wake. */
void *map_retained_memory(const char *path, size_t size);
/* True after SIGTERM. */
bool is_sleep_requested(void);

void mqtt_init(int port);
/* Connects when a connection is due, and dispatches messages, for `duration_ms`. */
void mqtt_service(uint32_t duration_ms);
mqtt_result_t mqtt_publish(const char *reading, uint32_t timeout_ms);

/* The application defines these. `handle_disconnect` returns the delay before the next connection attempt. */
void handle_connect(void);
uint32_t handle_disconnect(void);
void handle_command(const char *id, const void *payload, size_t len);
void handle_policy(const void *encoded, size_t len);

#endif
