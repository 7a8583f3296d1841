#include "report/render.h"

static void render(text *out, const json_t *result) {
    const json_t *outputs = json_object_get(result, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++)
        text_add_field(out, "Wrote ", json_array_get(outputs, i), "path", "\n");
}

const text_renderer report_text = render;
