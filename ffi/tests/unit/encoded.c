#include "check.h"

/* Version 1 of the binary form of {"preset": "device"}, with the padding of an erased flash page. */
static const uint8_t ENCODED_DEVICE[] = {
    0x59, 0x4e, 0x47, 0x43, 0x01, 0x18, 0x6f, 0x06, 0xe6, 0xb7, 0xd0, 0x0f, 0xd5, 0x05, 0xe0, 0xa7, 0x12, 0xc6,
    0xcd, 0xe0, 0xa7, 0x12, 0xb4, 0x0b, 0xb0, 0xea, 0x01, 0x44, 0x09, 0x14, 0xa1, 0x93, 0xc0, 0xcf, 0x24, 0x40,
    0x9c, 0xb0, 0xea, 0x01, 0xe3, 0x99, 0xb0, 0xea, 0x01, 0x48, 0xa5, 0xc0, 0xcf, 0x24, 0xcb, 0xa3, 0x00, 0xc0,
    0xcf, 0x89, 0x13, 0xff, 0xff,
};

static void assert_is_device_preset(const yanagi_config_t *config) {
    char actual[YANAGI_FINGERPRINT_SIZE], expected[YANAGI_FINGERPRINT_SIZE];
    ASSERT_OK(yanagi_config_fingerprint(config, actual));
    ASSERT_OK(yanagi_config_fingerprint(parse_config("{'preset': 'device'}"), expected));
    ASSERT_TEXT_EQUAL(actual, expected);
}

TEST(decoded_config_equals_the_parsed_document) {
    yanagi_config_t config;
    ASSERT_OK(yanagi_config_decode(&config, ENCODED_DEVICE, sizeof ENCODED_DEVICE));
    assert_is_device_preset(&config);
}

TEST(rejected_encoding_leaves_the_config_unchanged) {
    static const uint8_t newer_version[] = {0x59, 0x4e, 0x47, 0x43, 0x02, 0x06, 0x93, 0x65, 0xc8};
    static const uint8_t unknown_key[] = {0x59, 0x4e, 0x47, 0x43, 0x01, 0x01, 0x02, 0x03, 0x87, 0x1f, 0x30, 0x24};
    yanagi_config_t config;
    ASSERT_OK(yanagi_config_decode(&config, ENCODED_DEVICE, sizeof ENCODED_DEVICE));
    for (size_t len = 0; len < sizeof ENCODED_DEVICE - 2; len++) {
        ASSERT_EQUAL(yanagi_config_decode(&config, ENCODED_DEVICE, len), YANAGI_ERROR_CONFIG_DAMAGED);
    }
    ASSERT_EQUAL(yanagi_config_decode(&config, newer_version, sizeof newer_version), YANAGI_ERROR_CONFIG_NEWER);
    ASSERT_EQUAL(yanagi_config_decode(&config, unknown_key, sizeof unknown_key), YANAGI_ERROR_CONFIG_NEWER);
    ASSERT_EQUAL(yanagi_config_decode(&config, NULL, 1), YANAGI_ERROR_NULL);
    ASSERT_EQUAL(yanagi_config_decode(NULL, ENCODED_DEVICE, sizeof ENCODED_DEVICE), YANAGI_ERROR_NULL);
    assert_is_device_preset(&config);
}
