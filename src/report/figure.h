/* Numbers as a reader wants them; a dash for NaN. Use one as figure_of(x).text within an expression. */
#pragma once

typedef struct {
    char text[80];
} figure;

/* Three significant digits. */
figure figure_of(double value);
figure figure_whole(double value);
figure figure_percent(double fraction);
figure figure_size(double bytes);
figure figure_range(double low, double high);
