/* What the results of the panel commands share. */
#include "report/render.h"

void panel_text_summary(text *out, const json_t *result) {
    const json_t *panel = result_get(result, "panel"), *domains = result_get(panel, "domains");
    const char *tokenizer = snug_result_string(panel, "tokenizer_sha256");
    text_printf(out, "%-20s %8s %10s\n", "domain", "rows", "tokens");
    for (size_t i = 0; i < json_array_size(domains); i++) {
        const json_t *domain = json_array_get(domains, i);
        text_add_printable(out, snug_result_string(domain, "name"), 20);
        text_printf(out, " %8.0f %10.0f\n", snug_result_number(domain, "rows"), snug_result_number(domain, "tokens"));
    }
    if (json_array_size(domains) > 1)
        text_printf(out, "%-20s %8.0f %10.0f\n", "all", snug_result_number(panel, "rows"),
                    snug_result_number(panel, "tokens"));
    text_printf(out, "\ndocuments  %.0f", snug_result_number(panel, "documents"));
    if (snug_result_number(panel, "block_tokens") > 0)
        text_printf(out, " (long texts count as blocks of up to %.0f tokens)",
                    snug_result_number(panel, "block_tokens"));
    text_add_field(out, "\npanel      ", panel, "sha256", "\ntokenizer  ");
    text_add_between(out, "", tokenizer ? tokenizer : "not recorded", "\n");
}

void panel_text_written(text *out, const json_t *result) {
    panel_text_summary(out, result);
    text_add_field(out, "Wrote ", result, "output.path", "\n");
}
