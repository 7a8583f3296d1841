#include "report/render.h"

static void render(text *out, const json_t *result) {
    double rows = snug_result_number(result, "sent.rows");
    text_printf(out, "Sent %.0f rows, %.0f tokens, to ", rows, snug_result_number(result, "sent.tokens"));
    text_add_printable(out, snug_result_string(result, "settings.url"), 0);
    text_printf(out, snug_result_number(result, "sent.confirmed_rows") == rows
                         ? "\nThe server confirmed the length of every row.\n"
                         : "\nThe server did not say how many tokens it read.\n");
}

const text_renderer panel_send_text = render;
