#include "report/figure.h"

#include "base/context.h"
#include "base/size.h"

#include <math.h>
#include <stdio.h>

static const figure DASH = {"–"};

figure figure_of(double value) {
    if (!isfinite(value))
        return DASH;
    figure out;
    double size = fabs(value);
    if (size == 0 || size < 1e-6 || size >= 1e9)
        snprintf(out.text, sizeof out.text, "%.3g", value);
    else
        snprintf(out.text, sizeof out.text, "%.*f", MAX(0, 2 - (int)floor(log10(size))), value);
    return out;
}

figure figure_whole(double value) {
    if (!(fabs(value) < 1e18))
        return DASH;
    figure out = {{0}};
    char digits[32];
    int count = snprintf(digits, sizeof digits, "%.0f", fabs(value)), length = 0;
    if (value <= -0.5)
        out.text[length++] = '-';
    for (int i = 0; i < count; i++) {
        if (i > 0 && (count - i) % 3 == 0)
            out.text[length++] = ',';
        out.text[length++] = digits[i];
    }
    return out;
}

figure figure_percent(double fraction) {
    figure out = DASH;
    if (fabs(fraction) < 1e9)
        snprintf(out.text, sizeof out.text, "%.1f%%", 100 * fraction);
    return out;
}

figure figure_size(double bytes) {
    figure out = DASH;
    if (bytes >= 0 && bytes < 1e18)
        snprintf(out.text, sizeof out.text, "%s", size_describe((uint64_t)bytes).text);
    return out;
}

figure figure_range(double low, double high) {
    figure out = DASH;
    if (isfinite(low) && isfinite(high))
        snprintf(out.text, sizeof out.text, "%.32s to %.32s", figure_of(low).text, figure_of(high).text);
    return out;
}
