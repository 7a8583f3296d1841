
#include "report/render.h"

static void render(text *out, const json_t *result) {
    panel_text_summary(out, result);
    text_add_field(out, "Wrote ", result, "output.path", "\n");
    text_add_field(out, "Wrote ", result, "token_ids.path", "\n");
}

const text_renderer panel_export_text = render;
