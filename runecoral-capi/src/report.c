/* An error reporter takes a va_list, which stable Rust cannot make. */
#include <stdarg.h>

void runecoral_call_reporter(void (*reporter)(void *, const char *, va_list), void *user_data,
                             const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    reporter(user_data, format, arguments);
    va_end(arguments);
}
