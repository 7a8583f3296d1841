/* Charts in SVG. Horizontal places are percentages and vertical ones pixels, so a chart fits any width and its text
 * keeps its size. */
#pragma once

#include "report/document.h"

enum { CHART_MAX_TICKS = 12, CHART_WIDTH = 680 /* of the plotted area on a wide page */ };

/* Set `title` and `logarithmic`, and include the values. Ticks are found if none are set. */
typedef struct {
    const char *title; /* NULL: no ticks either */
    bool logarithmic, has_values;
    double low, high;
    size_t tick_count;
    double ticks[CHART_MAX_TICKS];
    const char *const *tick_labels; /* NULL: the numbers */
} axis;

typedef struct {
    document *doc;
    axis x, y;
    int height;
    bool alone; /* an SVG file of its own, not part of a page */
} chart;

/* The colour and shape of one file. */
typedef struct {
    bool ours;
    int colour;
} chart_style;

/* Whether the axis can show it. */
bool axis_takes(const axis *scale, double value);
void axis_include(axis *scale, double value);
/* From 0 to 1. */
double axis_place(const axis *scale, double value);
double chart_y(const chart *plot, double value);

/* `description` is for those who cannot see it. */
void chart_begin(chart *plot, const char *description);
void chart_end(chart *plot);

/* These skip what the axes cannot show. A `kind` of line is a class of the style sheet. */
void chart_line(chart *plot, chart_style style, const char *kind, const double from[2], const double to[2]);
void chart_mark(chart *plot, chart_style style, double x, double y, const char *hint);
/* Starts a text at an offset in pixels from a point; the words and the closing tag follow. */
void chart_text(chart *plot, const char *kind, double x, double y, double right, double down);

/* A small mark for a legend or a table. */
void doc_swatch(document *doc, chart_style style);
