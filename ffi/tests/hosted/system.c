#define _POSIX_C_SOURCE 200809L
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

TEST(load_returns_settings_or_error_message) {
    static yanagi_settings_t settings;
    yanagi_config_t loaded;
    yanagi_error_t error;
    char name[129];
    ASSERT_OK(yanagi_settings_load(&settings, "ffi/examples/policy.json", &error));
    ASSERT_OK(yanagi_settings_name(&settings, name, sizeof name));
    ASSERT_TEXT_EQUAL(name, "telemetry");
    ASSERT_EQUAL(yanagi_config_load(&loaded, "ffi/examples/absent.json", &error), YANAGI_ERROR_FILE);
    ASSERT_TRUE(strip_prefix(error.message, "No such file"));
    ASSERT_EQUAL(yanagi_config_load(&loaded, NULL, &error), YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_config_load(&loaded, "/dev/zero", &error), YANAGI_ERROR_DOCUMENT);
    ASSERT_TEXT_EQUAL(error.message, "a policy document may be at most 64 KiB");
}

TEST(forked_child_generates_different_seed) {
    int pipe_fds[2];
    uint64_t child_seed = 0;
    yanagi_host_seed();
    ASSERT_EQUAL(pipe(pipe_fds), 0);
    pid_t child = fork();
    uint64_t seed = yanagi_host_seed();
    if (child == 0) {
        _exit(write(pipe_fds[1], &seed, sizeof seed) < 0);
    }
    ASSERT_EQUAL(read(pipe_fds[0], &child_seed, sizeof child_seed), sizeof child_seed);
    waitpid(child, NULL, 0);
    ASSERT_TRUE(seed != child_seed);
}

TEST(host_clock_returns_monotonic_milliseconds) {
    struct timespec earlier, later;
    clock_gettime(CLOCK_MONOTONIC, &earlier);
    uint64_t seconds = yanagi_host_now() / 1000;
    clock_gettime(CLOCK_MONOTONIC, &later);
    ASSERT_TRUE((uint64_t)earlier.tv_sec <= seconds && seconds <= (uint64_t)later.tv_sec);
}
