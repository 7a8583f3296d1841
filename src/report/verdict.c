#include "report/verdict.h"

#include "report/stored.h"

#include <math.h>
#include <stdio.h>

void verdict_add_rule(text *out, const json_t *result, const char *key) {
    const json_t *rule = json_object_get(result, key);
    text_printf(out, "%s ", key);
    text_add_field(out, "", rule, "name", " (sha256 ");
    text_add_field(out, "", rule, "sha256", ")\n");
}

void verdict_add_finding(text *out, const json_t *check) {
    double value = snug_result_number(check, "value"), needed = snug_result_number(check, "rows_needed");
    if (!json_object_get(check, "bound")) {
        text_printf(out, "%s", word_at(check, "note"));
        return;
    }
    if (isnan(value))
        text_printf(out, "no finite value");
    else
        text_printf(out, "%.5g", value);
    if (json_is_array(json_object_get(check, "interval")))
        text_printf(out, " (%s: %.4g to %.4g)", word_is(check, "interval_of", "documents") ? "by document" : "95%",
                    snug_result_number(check, "interval.0"), snug_result_number(check, "interval.1"));
    if (snug_result_string(check, "domain"))
        text_printf(out, " in %s", word_at(check, "domain"));
    text_printf(out, "; must be %s %g", word_at(check, "direction"), snug_result_number(check, "bound"));
    if (!isnan(needed))
        text_printf(out, "; about %.0f rows would decide it", needed);
}

void verdict_add_checks(text *out, const json_t *checks) {
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        text_printf(out, "  ");
        text_add_printable(out, snug_result_string(check, "status"), 13);
        text_add_printable(out, snug_result_string(check, "name"), 16);
        text finding = {0};
        verdict_add_finding(&finding, check);
        out->failed |= finding.failed;
        text_add_printable(out, finding.bytes, 0);
        text_free(&finding);
        text_printf(out, "\n");
    }
}

void verdict_add_confirmation(text *out, const char *indent, int width, const json_t *confirmed) {
    char lead[64], place[32];
    bool is_unconfirmed = result_get(confirmed, "unconfirmed");
    snprintf(place, sizeof place, "%s %s", *indent ? "in" : "In",
             result_get(confirmed, "runtime") ? "ik_llama.cpp" : "libllama");
    snprintf(lead, sizeof lead, "%s%-*s ", indent, width, is_unconfirmed ? "UNCONFIRMED" : place);
    if (is_unconfirmed) {
        text_add_field(out, lead, confirmed, "unconfirmed", "\n");
    } else if (snug_result_string(confirmed, "reason")) {
        text_printf(out, "%severy row ran there, since ", lead);
        text_add_field(out, "", confirmed, "reason", "\n");
    } else if (json_is_number(result_get(confirmed, "replay_kld"))) {
        text_printf(out, "%s%.5f on %.0f of the positions, where snug's replay gives %.5f%s\n", lead,
                    snug_result_number(confirmed, "engine_kld"), snug_result_number(confirmed, "positions"),
                    snug_result_number(confirmed, "replay_kld"),
                    json_is_false(result_get(confirmed, "agrees")) ? ": they DISAGREE" : "");
    }
}
