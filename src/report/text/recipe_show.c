#include "report/render.h"

/* The rules alone, so that the output is a file for llama-quantize. Names in them are already escaped. */
static void render(text *out, const json_t *result) {
    const char *output = snug_result_string(result, "output");
    if (output)
        text_add_between(out, "Wrote ", output, "\n");
    else
        text_printf(out, "%s", snug_result_string(result, "recipe"));
}

const text_renderer recipe_show_text = render;
