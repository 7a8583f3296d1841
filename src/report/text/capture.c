#include "report/baseline.h"
#include "report/render.h"

static void render(text *out, const json_t *result) {
    text_add_field(out, "Wrote ", result, "output.path", "");
    text_printf(out, ": %s, %.0f positions of %.0f rows at %.0f bytes each", size_at(result, "output.bytes").text,
                snug_result_number(result, "positions"), snug_result_number(result, "panel.rows"),
                snug_result_number(result, "output.bytes_per_position"));
    if (result_get(result, "output.head_bytes"))
        text_printf(out, ", and a head of %s", size_at(result, "output.head_bytes").text);
    static const char *const LINES[][2] = {
        {"Arithmetic", "arithmetic"}, {"Panel", "panel.sha256"}, {"SHA-256", "output.sha256"}};
    for (size_t i = 0; i < COUNT_OF(LINES); i++) {
        text_printf(out, "\n%-12s", LINES[i][0]);
        text_add_printable(out, snug_result_string(result, LINES[i][1]), 0);
    }
    text_printf(out, "\n");
    baseline_add_warning(out, result);
}

const text_renderer capture_text = render;
