#include "report/chart.h"

#include "report/figure.h"

#include <math.h>

enum { COLOURS = 8, MARGIN_LEFT = 64, MARGIN_TOP = 68 };

bool axis_takes(const axis *scale, double value) {
    return fabs(value) < 1e30 && (!scale->logarithmic || value > 1e-30);
}

static double on_scale(const axis *scale, double value) {
    return scale->logarithmic ? log10(value) : value;
}

void axis_include(axis *scale, double value) {
    if (!axis_takes(scale, value))
        return;
    value = on_scale(scale, value);
    scale->low = scale->has_values ? fmin(scale->low, value) : value;
    scale->high = scale->has_values ? fmax(scale->high, value) : value;
    scale->has_values = true;
}

double axis_place(const axis *scale, double value) {
    return (on_scale(scale, value) - scale->low) / (scale->high - scale->low);
}

double chart_y(const chart *plot, double value) {
    return plot->height * (1 - axis_place(&plot->y, value));
}

static void add_tick(axis *scale, double value) {
    double place = axis_place(scale, value);
    if (place > -1e-9 && place < 1 + 1e-9 && scale->tick_count < CHART_MAX_TICKS)
        scale->ticks[scale->tick_count++] = value;
}

static void find_even_ticks(axis *scale, double low, double high) {
    double rough = (high - low) / 6, step = pow(10, floor(log10(rough)));
    step *= rough > 5 * step ? 10 : rough > 2 * step ? 5 : rough > step ? 2 : 1;
    for (int i = 0; i < CHART_MAX_TICKS; i++)
        add_tick(scale, (ceil(low / step) + i) * step);
}

static void find_ticks(axis *scale) {
    double decades = scale->high - scale->low;
    if (!scale->logarithmic) {
        find_even_ticks(scale, scale->low, scale->high);
    } else if (decades < 0.9) {
        find_even_ticks(scale, pow(10, scale->low), pow(10, scale->high));
    } else {
        for (int power = (int)floor(scale->low); power <= scale->high; power += 1 + (int)(decades / 7)) {
            add_tick(scale, pow(10, power));
            for (int factor = 2; decades < 2.8 && factor <= 5; factor += 3)
                add_tick(scale, factor * pow(10, power));
        }
    }
}

/* Leaves room around the values, though an axis that starts at zero stays there. */
static void settle(axis *scale) {
    double span = scale->high - scale->low, least = scale->logarithmic ? 0.2 : fabs(scale->high) / 20;
    double room = span > least && span > 1e-12 ? span / 16 : fmax(least, 1e-3);
    if (scale->title) {
        scale->low -= scale->low == 0 && !scale->logarithmic ? 0 : room;
        scale->high += room;
    }
    if (scale->title && !scale->tick_count)
        find_ticks(scale);
}

static void add_tick_label(document *doc, const axis *scale, size_t index) {
    if (scale->tick_labels)
        doc_words(doc, "%s", scale->tick_labels[index]);
    else
        doc_words(doc, "%g", scale->ticks[index]);
    doc_markup(doc, "</text>\n");
}

static void add_axes(chart *plot) {
    document *doc = plot->doc;
    for (size_t i = 0; i < plot->y.tick_count; i++) {
        double y = chart_y(plot, plot->y.ticks[i]);
        doc_markup(
            doc, "<line class=\"grid\" x2=\"100%%\" y1=\"%.1f\" y2=\"%.1f\"/><text class=\"end\" x=\"-8\" y=\"%.1f\">",
            y, y, y + 4);
        add_tick_label(doc, &plot->y, i);
    }
    for (size_t i = 0; i < plot->x.tick_count; i++) {
        double x = 100 * axis_place(&plot->x, plot->x.ticks[i]);
        doc_markup(
            doc,
            "<line class=\"grid\" x1=\"%.2f%%\" x2=\"%.2f%%\" y2=\"%d\"/><text class=\"middle\" x=\"%.2f%%\" y=\"%d\">",
            x, x, plot->height, x, plot->height + 18);
        add_tick_label(doc, &plot->x, i);
    }
    doc_markup(doc,
               "<line class=\"axis\" x2=\"100%%\" y1=\"%d\" y2=\"%d\"/>\n<text class=\"middle\" x=\"50%%\" y=\"%d\">",
               plot->height, plot->height, plot->height + 38);
    doc_within(doc, "", "</text><text x=\"-48\" y=\"-14\">", "%s", plot->x.title);
    doc_within(doc, "", "</text>\n", "%s", plot->y.title ? plot->y.title : "");
}

void chart_begin(chart *plot, const char *description) {
    document *doc = plot->doc;
    settle(&plot->x);
    settle(&plot->y);
    if (plot->alone)
        doc_markup(doc, "<svg x=\"%d\" y=\"%d\" width=\"%d\"", MARGIN_LEFT, MARGIN_TOP, CHART_WIDTH);
    else
        doc_markup(doc, "<div class=\"chart%s\"><svg width=\"100%%\"", plot->y.title ? "" : " bare");
    doc_markup(doc, " height=\"%d\" overflow=\"visible\" role=\"img\" aria-label=\"", plot->height);
    doc_within(doc, "", "\">\n", "%s", description);
    add_axes(plot);
}

void chart_end(chart *plot) {
    doc_markup(plot->doc, "</svg>%s\n", plot->alone ? "" : "</div>");
}

static void add_class(document *doc, const char *kind, chart_style style) {
    doc_markup(doc, " class=\"%s %s%d\"", kind, style.ours ? "ours" : "other", style.colour % COLOURS);
}

static bool can_show(const chart *plot, double x, double y) {
    return axis_takes(&plot->x, x) && axis_takes(&plot->y, y);
}

void chart_line(chart *plot, chart_style style, const char *kind, const double from[2], const double to[2]) {
    if (!can_show(plot, from[0], from[1]) || !can_show(plot, to[0], to[1]))
        return;
    doc_markup(plot->doc, "<line");
    add_class(plot->doc, kind, style);
    doc_markup(plot->doc, " x1=\"%.2f%%\" y1=\"%.1f\" x2=\"%.2f%%\" y2=\"%.1f\"/>\n",
               100 * axis_place(&plot->x, from[0]), chart_y(plot, from[1]), 100 * axis_place(&plot->x, to[0]),
               chart_y(plot, to[1]));
}

/* Shape tells snug's files from the others where colour cannot. */
static void add_shape(document *doc, chart_style style, double percent, double y) {
    if (style.ours)
        doc_markup(doc, "<circle r=\"5\" cx=\"%.2f%%\" cy=\"%.1f\"", percent, y);
    else
        doc_markup(doc, "<rect width=\"8\" height=\"8\" transform=\"translate(-4 -4)\" x=\"%.2f%%\" y=\"%.1f\"",
                   percent, y);
    add_class(doc, "mark", style);
    doc_markup(doc, "/>");
}

void chart_mark(chart *plot, chart_style style, double x, double y, const char *hint) {
    if (!can_show(plot, x, y))
        return;
    doc_within(plot->doc, "<g><title>", "</title>", "%s: %s", hint, figure_of(plot->y.title ? y : x).text);
    add_shape(plot->doc, style, 100 * axis_place(&plot->x, x), chart_y(plot, y));
    doc_markup(plot->doc, "</g>\n");
}

void chart_text(chart *plot, const char *kind, double x, double y, double right, double down) {
    doc_markup(plot->doc, "<text class=\"%s\" x=\"%.2f%%\" dx=\"%.0f\" y=\"%.1f\">", kind,
               100 * axis_place(&plot->x, x), right, chart_y(plot, y) + down);
}

void doc_swatch(document *doc, chart_style style) {
    doc_markup(doc, "<svg class=\"swatch\" width=\"12\" height=\"12\" aria-hidden=\"true\">");
    add_shape(doc, style, 50, 6);
    doc_markup(doc, "</svg>");
}
