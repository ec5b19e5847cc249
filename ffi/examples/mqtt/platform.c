#define _POSIX_C_SOURCE 200809L
#include "platform.h"

#include <fcntl.h>
#include <mosquitto.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define COMMAND_PREFIX "device/in/command/"
enum { POLL_MS = 20, KEEP_ALIVE_SECONDS = 60 };

static struct mosquitto *client;
static int broker_port, acknowledged_id;
static enum { DISCONNECTED, CONNECTING, CONNECTED } state;
static uint64_t connect_at_ms;
static volatile sig_atomic_t sleep_signal;

uint64_t get_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void *map_retained_memory(const char *path, size_t size) {
    int file = open(path, O_RDWR | O_CREAT, 0600);
    bool is_open = file >= 0 && ftruncate(file, (off_t)size) == 0;
    void *memory = is_open ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (memory == MAP_FAILED) {
        perror(path);
        exit(1);
    }
    return memory;
}

static void request_sleep(int signal_number) { sleep_signal = signal_number; }

bool is_sleep_requested(void) { return sleep_signal != 0; }

static void on_connect(struct mosquitto *source, void *context, int code) {
    (void)context;
    if (code == 0) {
        mosquitto_subscribe(source, NULL, "device/in/#", 1);
    }
}

static void on_subscribe(struct mosquitto *source, void *context, int id, int count, const int *granted_qos) {
    (void)source, (void)context, (void)id, (void)count, (void)granted_qos;
    state = CONNECTED;
    handle_connect();
    puts("connected");
}

static void on_publish(struct mosquitto *source, void *context, int id) {
    (void)source, (void)context;
    acknowledged_id = id;
}

static void on_message(struct mosquitto *source, void *context, const struct mosquitto_message *message) {
    (void)source, (void)context;
    if (strncmp(message->topic, COMMAND_PREFIX, strlen(COMMAND_PREFIX)) == 0) {
        handle_command(message->topic + strlen(COMMAND_PREFIX), message->payload, (size_t)message->payloadlen);
    } else if (strcmp(message->topic, "device/in/policy") == 0) {
        handle_policy(message->payload, (size_t)message->payloadlen);
    }
}

void mqtt_init(int port) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGTERM, request_sleep);
    mosquitto_lib_init();
    broker_port = port;
    client = mosquitto_new("device", false, NULL); /* The broker queues commands while the device sleeps. */
    mosquitto_connect_callback_set(client, on_connect);
    mosquitto_subscribe_callback_set(client, on_subscribe);
    mosquitto_publish_callback_set(client, on_publish);
    mosquitto_message_callback_set(client, on_message);
}

static void poll_client(void) {
    int status = MOSQ_ERR_SUCCESS;
    if (state != DISCONNECTED) {
        status = mosquitto_loop(client, POLL_MS, 1);
    } else if (get_now_ms() >= connect_at_ms) {
        state = CONNECTING;
        status = mosquitto_connect(client, "127.0.0.1", broker_port, KEEP_ALIVE_SECONDS);
    } else {
        nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
    }
    if (status != MOSQ_ERR_SUCCESS) {
        uint32_t delay_ms = handle_disconnect();
        state = DISCONNECTED;
        connect_at_ms = get_now_ms() + delay_ms;
        printf("reconnecting in %u ms\n", (unsigned)delay_ms);
    }
}

void mqtt_service(uint32_t duration_ms) {
    for (uint64_t deadline_ms = get_now_ms() + duration_ms; get_now_ms() < deadline_ms;) {
        poll_client();
    }
}

mqtt_result_t mqtt_publish(const char *reading, uint32_t timeout_ms) {
    int id = 0;
    if (state != CONNECTED) {
        return MQTT_NOT_SENT;
    }
    mosquitto_publish(client, &id, "device/reading", (int)strlen(reading), reading, 1, true);
    for (uint64_t deadline_ms = get_now_ms() + timeout_ms; state == CONNECTED && get_now_ms() < deadline_ms;) {
        poll_client();
        if (id != 0 && acknowledged_id == id) {
            return MQTT_ACKNOWLEDGED;
        }
    }
    return MQTT_NOT_ACKNOWLEDGED;
}
