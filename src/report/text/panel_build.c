#include "report/panel_text.h"

static void render(text *out, const json_t *result) {
    panel_text_summary(out, result);
    panel_text_written(out, result, "output.path");
}

const text_renderer panel_build_text = render;
