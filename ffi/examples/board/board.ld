/* Link with --defsym for flash_origin and ram_origin. */
MEMORY {
    flash (rx) : ORIGIN = flash_origin, LENGTH = 256K
    ram (rw) : ORIGIN = ram_origin, LENGTH = 64K
}
ENTRY(board_start)
SECTIONS {
    .text : { KEEP(*(.start)) *(.text*) *(.rodata* .srodata*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    .init_array (READONLY) : ALIGN(4) { init_array_start = .; KEEP(*(.init_array*)) init_array_end = .; } > flash
    .data : ALIGN(8) { data_start = .; *(.data* .sdata*) data_end = .; } > ram AT> flash
    .bss (NOLOAD) : { *(.bss* .sbss* COMMON) bss_end = .; } > ram AT> ram
    data_image = LOADADDR(.data);
    stack_top = ORIGIN(ram) + LENGTH(ram);
}
