SECTIONS { .text : { *(.text*) *(.rodata*) } }
