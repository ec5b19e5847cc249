#include "board.h"

enum { SYS_OPEN = 0x01, SYS_WRITE0 = 0x04, SYS_READ = 0x06, SYS_GET_CMDLINE = 0x15, SYS_EXIT = 0x18 };
enum { EXIT_NORMALLY = 0x20026, EXIT_WITH_ERROR = 0x20023 };

extern char stack_top[], data_start[], data_end[], data_image[], bss_end[];
extern void (*const init_array_start[])(void), (*const init_array_end[])(void);
int main(void);
void board_start(void);
void board_handle_fault(void);

static uintptr_t call_semihosting(uintptr_t operation, uintptr_t argument) {
#ifdef __arm__
    register uintptr_t first __asm__("r0") = operation, second __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(first) : "r"(second) : "memory");
#else
    register uintptr_t first __asm__("a0") = operation, second __asm__("a1") = argument;
    __asm__ volatile(".balign 16; .option push; .option norvc; slli x0, x0, 31; ebreak; srai x0, x0, 7; .option pop"
                     : "+r"(first)
                     : "r"(second)
                     : "memory");
#endif
    return first;
}

void board_print(const char *text) { call_semihosting(SYS_WRITE0, (uintptr_t)text); }

void board_print_number(uint64_t number) {
    char digits[21], *first = &digits[20];
    *first = '\0';
    do {
        *--first = (char)('0' + number % 10);
    } while ((number /= 10) != 0);
    board_print(first);
}

size_t board_read(void *buffer, size_t capacity) {
    static char path[256];
    static uintptr_t file;
    if (path[0] == '\0') {
        uintptr_t line[] = {(uintptr_t)path, sizeof path};
        call_semihosting(SYS_GET_CMDLINE, (uintptr_t)line);
        uintptr_t open[] = {(uintptr_t)path, 1, line[1]};
        file = call_semihosting(SYS_OPEN, (uintptr_t)open);
    }
    uintptr_t read[] = {file, (uintptr_t)buffer, capacity};
    return capacity - call_semihosting(SYS_READ, (uintptr_t)read);
}

void board_exit(int status) { call_semihosting(SYS_EXIT, status == 0 ? EXIT_NORMALLY : EXIT_WITH_ERROR); }

__attribute__((aligned(4))) void board_handle_fault(void) {
    board_print("processor fault\n");
    board_exit(1);
}

void board_start(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: enable the FPU. */
#elif defined(__riscv_flen)
    __asm__ volatile("csrs mstatus, %0" : : "r"(1 << 13)); /* FS: enable the FPU. */
#endif
    const char *image = data_image;
    for (volatile char *byte = data_start; byte < bss_end; byte++) {
        *byte = byte < data_end ? *image++ : 0;
    }
    for (void (*const *constructor)(void) = init_array_start; constructor < init_array_end; constructor++) {
        (*constructor)();
    }
    board_exit(main());
}

#ifdef __arm__
__attribute__((weak)) void svc_handler(void) {}
__attribute__((weak)) void pendsv_handler(void) {}
__attribute__((weak)) void systick_handler(void) {}

__attribute__((used, section(".start"))) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {
    stack_top,
    {board_start, board_handle_fault, board_handle_fault, [10] = svc_handler, [13] = pendsv_handler, systick_handler},
};
#else
__asm__(".pushsection .start, \"ax\"; .option push; .option arch, +zicsr\n"
        "la sp, stack_top; la t0, board_handle_fault; csrw mtvec, t0; j board_start\n"
        ".option pop; .popsection");
#endif
