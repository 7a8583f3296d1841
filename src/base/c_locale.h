/* Numbers in files, logs and results have a decimal point, whatever locale the calling program has chosen. */
#pragma once

#include <locale.h>

static inline locale_t c_locale_enter(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

static inline void c_locale_leave(const locale_t *earlier) {
    if (*earlier)
        freelocale(uselocale(*earlier));
}

/* For this thread, until the enclosing block ends. */
#define USE_C_LOCALE __attribute__((cleanup(c_locale_leave), unused)) const locale_t earlier_locale = c_locale_enter()
