#include "report/render.h"
#include "report/stored.h"

static void render(text *out, const json_t *result) {
    const json_t *files = json_object_get(result, "files");
    const char *source = NULL;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        if (!source || !word_is(file, "result", source)) {
            source = word_at(file, "result");
            text_add_between(out, "", *source ? source : "in none of the results", "\n");
        }
        text_printf(out, "  ");
        text_add_printable(out, word_at(file, "status"), 16);
        text_add_printable(out, word_at(file, "role"), 16);
        text_add_between(out, " ", word_at(file, *word_at(file, "found") ? "found" : "path"), "\n");
    }
    text_printf(out, "\n");
    text_add_each(
        out, "No file that ", json_object_get(result, "unconfirmed"),
        " measured is here. If one was moved or renamed, name it or its folder too; a dump cannot be checked.\n");
    if (!json_array_size(files))
        text_printf(out, "These results record no file's hash.\n");
    text_add_field(out, "", result, "verdict", "\n");
}

const text_renderer verify_text = render;
