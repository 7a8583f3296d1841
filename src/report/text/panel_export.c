#include "report/panel_text.h"

static void render(text *out, const json_t *result) {
    panel_text_summary(out, result);
    panel_text_written(out, result, "output.path");
    panel_text_written(out, result, "token_ids.path");
}

const text_renderer panel_export_text = render;
