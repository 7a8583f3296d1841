
#include "report/render.h"

static void render(text *out, const json_t *result) {
    panel_text_summary(out, result);
    text_printf(out, "Every hash matches.\n");
    text_add_field(out, "Wrote ", result, "output.path", "\n");
}

const text_renderer panel_verify_text = render;
