/* Size against mean KLD, with intervals and the predicted frontier. */
#include "report/sections/sections.h"

#include "report/labels.h"

#include <math.h>
#include <string.h>

enum { LETTER_WIDTH = 7, LINE_HEIGHT = 14, MAX_FRONTIER_POINTS = 256 };

typedef struct {
    double left, top, right, bottom;
} box;

typedef struct {
    chart plot;
    double unit; /* bytes */
    double frontier[MAX_FRONTIER_POINTS][2];
    size_t frontier_count;
    box taken[2 * COLLECTION_MAX_FILES + 1];
    size_t taken_count;
} drawing;

static double kld_of(const measurement *item, const char *path) {
    return snug_result_number(json_object_get(item->statistics, "kld"), path);
}

static bool is_drawn(const measurement *item) {
    const axis positive = {.logarithmic = true};
    return axis_takes(&positive, item->file->bytes) && axis_takes(&positive, kld_of(item, "mean"));
}

bool size_plot_has_points(const trial *scored) {
    for (size_t i = 0; i < scored->count; i++)
        if (is_drawn(&scored->items[i]))
            return true;
    return false;
}

/* fit scaled its prediction by its own proof; on other text it is scaled again, through the same file. */
static void find_frontier(drawing *self, const trial *scored) {
    double least = scored->count > 1 ? 0.85 * self->plot.x.low : 0,
           most = scored->count > 1 ? 1.15 * self->plot.x.high : INFINITY;
    for (const measurement *item = scored->items; !self->frontier_count && item < scored->items + scored->count;
         item++) {
        const json_t *points = json_object_get(item->file->fit, "frontier");
        double scale = kld_of(item, "mean") / snug_result_number(item->file->fit, "held_out.kld.mean");
        for (size_t i = 0; is_drawn(item) && i < MIN(json_array_size(points), MAX_FRONTIER_POINTS); i++) {
            double size = snug_result_number(json_array_get(points, i), "bytes") / self->unit;
            double kld = scale * snug_result_number(json_array_get(points, i), "kld");
            if (size >= least && size <= most && axis_takes(&self->plot.x, size) && axis_takes(&self->plot.y, kld))
                memcpy(self->frontier[self->frontier_count++], (double[]){size, kld}, sizeof self->frontier[0]);
        }
    }
}

static void find_extent(drawing *self, const trial *scored) {
    self->unit = 1e6;
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++)
        if (is_drawn(item) && item->file->bytes >= 2e9)
            self->unit = 1e9;
    self->plot.x.title = self->unit == 1e9 ? "file size, GB" : "file size, MB";
    for (const measurement *item = scored->items; item < scored->items + scored->count; item++) {
        if (!is_drawn(item))
            continue;
        axis_include(&self->plot.x, item->file->bytes / self->unit);
        axis_include(&self->plot.y, kld_of(item, "mean"));
        axis_include(&self->plot.y, kld_of(item, "ci95.0"));
        axis_include(&self->plot.y, kld_of(item, "ci95.1"));
    }
    find_frontier(self, scored);
    for (size_t i = 0; i < self->frontier_count; i++) {
        axis_include(&self->plot.x, self->frontier[i][0]);
        axis_include(&self->plot.y, self->frontier[i][1]);
    }
}

static void draw_point(drawing *self, const measurement *item) {
    chart *plot = &self->plot;
    chart_style style = file_style(item->file);
    double size = item->file->bytes / self->unit, x = CHART_WIDTH * axis_place(&plot->x, size);
    double y = chart_y(plot, kld_of(item, "mean"));
    chart_line(plot, style, "interval", (double[]){size, kld_of(item, "ci95.0")},
               (double[]){size, kld_of(item, "ci95.1")});
    chart_mark(plot, style, size, kld_of(item, "mean"), item->file->name);
    self->taken[self->taken_count++] = (box){x - 6, y - 8, x + 6, y + 8};
}

static double overlap(box a, box b) {
    return fmax(0, fmin(a.right, b.right) - fmax(a.left, b.left)) *
           fmax(0, fmin(a.bottom, b.bottom) - fmax(a.top, b.top));
}

/* The label takes the place beside its point that covers least. A narrow page shows the table's row number instead. */
static void draw_label(drawing *self, const measurement *item, size_t number) {
    chart *plot = &self->plot;
    const char *label = item->file->label;
    size_t length = MIN(strlen(label), LONGEST_LABEL + strlen("… (12345678)"));
    while (length && (label[length] & 0xc0) == 0x80)
        length--;
    double size = item->file->bytes / self->unit, kld = kld_of(item, "mean"), width = LETTER_WIDTH * (double)length;
    double x = CHART_WIDTH * axis_place(&plot->x, size), y = chart_y(plot, kld), least = INFINITY;
    static const double SHIFTS[] = {0, -9, 9, -18, 18, -27, 27};
    box best = {0};
    for (size_t choice = 0; choice < 2 * COUNT_OF(SHIFTS); choice++) {
        /* The frontier falls to the right, so its own files are labelled above it or on its left. */
        double left = choice % 2 ? x - 9 - width : x + 9,
               middle = y + SHIFTS[choice / 2] - (item->file->ours && choice % 2 == 0 ? 7 : 0);
        box tried = {left, middle - LINE_HEIGHT / 2.0, left + width, middle + LINE_HEIGHT / 2.0};
        double covered = width * LINE_HEIGHT - overlap(tried, (box){0, -8, CHART_WIDTH + 8, plot->height});
        for (size_t i = 0; i < self->taken_count; i++)
            covered += overlap(tried, self->taken[i]);
        if (covered < least - 1e-6) {
            least = covered;
            best = tried;
        }
    }
    self->taken[self->taken_count++] = best;
    bool on_left = best.left < x;
    chart_text(plot, on_left ? "label wide end" : "label wide", size, kld, on_left ? -9 : 9, best.top + 11 - y);
    doc_within(plot->doc, "", "</text>\n", "%.*s%s", (int)length, label, label[length] ? "…" : "");
    if (plot->alone)
        return;
    chart_text(plot, on_left ? "label narrow end" : "label narrow", size, kld, on_left ? -8 : 8, best.top + 11 - y);
    doc_within(plot->doc, "", "</text>\n", "%zu", number);
}

static void draw_legend(drawing *self, const trial *scored) {
    document *doc = self->plot.doc;
    bool present[2] = {0};
    for (size_t i = 0; i < scored->count; i++)
        present[scored->items[i].file->ours] = true;
    if (!present[true])
        return;
    doc_markup(doc, "<text class=\"end\" x=\"100%%\" y=\"%d\"><tspan>●</tspan> snug", self->plot.alone ? -14 : -32);
    if (self->frontier_count > 1)
        doc_markup(doc, "<tspan class=\"key ours0\" dx=\"14\">- - -</tspan> predicted");
    if (present[false])
        doc_markup(doc, "<tspan dx=\"14\">■</tspan> others");
    doc_markup(doc, "</text>\n");
}

void size_plot(document *doc, const trial *scored, bool alone) {
    drawing self = {.plot = {doc, .y = {"mean KLD, log scale (lower is better)", .logarithmic = true},
                             .height = SIZE_PLOT_HEIGHT, .alone = alone}};
    find_extent(&self, scored);
    chart_begin(&self.plot, "File size against mean KL divergence from the reference, with 95% intervals");
    for (size_t i = 1; i < self.frontier_count; i++)
        chart_line(&self.plot, (chart_style){true, 0}, "frontier", self.frontier[i - 1], self.frontier[i]);
    for (size_t i = 0; i < scored->count; i++)
        if (is_drawn(&scored->items[i]))
            draw_point(&self, &scored->items[i]);
    for (size_t i = 0; i < scored->count; i++)
        if (is_drawn(&scored->items[i]))
            draw_label(&self, &scored->items[i], i + 1);
    draw_legend(&self, scored);
    chart_end(&self.plot);
}
