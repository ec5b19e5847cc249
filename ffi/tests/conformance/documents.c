/* Checks each line of tests/conformance/documents.txt. */
#include "line.h"

int main(void) {
    for (char *json; (json = read_line()) != NULL;) {
        const char *expected = split_once(json, " => ");
        char accepted[3 + YANAGI_FINGERPRINT_SIZE] = "ok ";
        yanagi_config_t config;
        yanagi_error_t error;
        if (yanagi_config_parse(&config, json, get_length(json), &error) == YANAGI_OK) {
            yanagi_config_fingerprint(&config, accepted + 3);
            check_output(json, accepted, expected);
        } else {
            check_output(json, error.message, expected);
        }
    }
    return print_summary(" documents", 40);
}
