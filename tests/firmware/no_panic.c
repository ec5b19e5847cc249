/* Replaces the library's panic handler with one that references an undefined symbol. Linking succeeds only if the
 * handler is unreachable. */
void undefined_panic_handler(void);
void yanagi_panic(void);

void yanagi_panic(void) { undefined_panic_handler(); }
