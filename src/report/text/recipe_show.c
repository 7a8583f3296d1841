#include "report/render.h"

/* The rules alone, so that the output is a file for llama-quantize. Names in them are already escaped. */
static void render(text *out, const json_t *result) {
    const char *output = snug_result_string(result, "output");
    text_printf(out, "%s", output ? "Wrote " : snug_result_string(result, "recipe"));
    if (output) {
        text_add_printable(out, output, 0);
        text_printf(out, "\n");
    }
}

const text_renderer recipe_show_text = render;
