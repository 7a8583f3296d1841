#include "report/render.h"

static void render(text *out, const json_t *result) {
    text_add_field(out, "Wrote ", result, "output.path", "");
    text_printf(out, ": %s, ", size_at(result, "output.bytes").text);
    text_add_printable(out, snug_result_string(result, "model.architecture"), 0);
    text_printf(out, ", %.0f weights in %.0f tensors, mostly ", snug_result_number(result, "model.weights"),
                snug_result_number(result, "model.tensors"));
    text_add_printable(out, snug_result_string(result, "model.type"), 0);
    text_printf(out, ", %s a chat template\n",
                json_is_true(result_get(result, "model.chat_template")) ? "with" : "without");
}

const text_renderer import_text = render;
