/* Minimal support for an emulated Cortex-M or RISC-V board without a C library. It calls main, and does I/O through
 * semihosting. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

void board_print(const char *text);
void board_print_number(uint64_t number);

/* Reads from the host file named on the emulator's command line. Returns zero at end of file. */
size_t board_read(void *buffer, size_t capacity);

/* Stops the emulator, as returning from main does. */
void board_exit(int status);

/* Cortex-M only. Define them to handle these exceptions. */
void svc_handler(void);
void pendsv_handler(void);
void systick_handler(void);

#endif
