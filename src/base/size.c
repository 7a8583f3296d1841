#include "base/size.h"

#include "snug.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

static const char PREFIXES[] = "kMGT";

static const char *read_unit(const char *text, uint64_t *unit) {
    *unit = 1;
    for (int power = 0; PREFIXES[power]; power++) {
        if (tolower((unsigned char)*text) != tolower(PREFIXES[power]))
            continue;
        bool binary = tolower((unsigned char)text[1]) == 'i';
        for (int i = 0; i <= power; i++)
            *unit *= binary ? 1024 : 1000;
        text += 1 + binary;
        break;
    }
    return text + (tolower((unsigned char)*text) == 'b');
}

/* Whole-number arithmetic, so that neither the locale nor binary fractions move a byte. */
bool snug_parse_size(const char *text, uint64_t *bytes) {
    uint64_t digits = 0, divisor = 1, unit = 1;
    int count = 0;
    bool after_point = false;
    for (text += strspn(text, " "); isdigit((unsigned char)*text) || (*text == '.' && !after_point); text++) {
        if (*text == '.') {
            after_point = true;
            continue;
        }
        if (++count > 18)
            return false;
        digits = digits * 10 + (uint64_t)(*text - '0');
        divisor *= after_point ? 10 : 1;
    }
    text = read_unit(text + strspn(text, " "), &unit);
    unsigned __int128 total = (unsigned __int128)digits * unit / divisor;
    *bytes = (uint64_t)total;
    return count > 0 && text[strspn(text, " ")] == '\0' && total <= INT64_MAX;
}

size_label size_describe(uint64_t bytes) {
    size_label label;
    double value = (double)bytes;
    int power = -1;
    for (; value >= 999.95 && power < 3; power++)
        value /= 1000;
    if (power < 0)
        snprintf(label.text, sizeof label.text, "%.0f B", value);
    else
        snprintf(label.text, sizeof label.text, "%.*f %cB", power < 2 ? 1 : 2, value, PREFIXES[power]);
    return label;
}

size_label duration_describe(double seconds) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"days", 86400}, {"hours", 3600}, {"minutes", 60}, {"seconds", 1}};
    int unit = 0;
    while (units[unit].seconds > 1 && !(seconds >= 3 * units[unit].seconds))
        unit++;
    size_label label;
    snprintf(label.text, sizeof label.text, "%.0f %s", seconds > 2 ? seconds / units[unit].seconds : 2,
             units[unit].name);
    return label;
}
