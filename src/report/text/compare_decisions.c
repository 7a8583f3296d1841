#include "report/verdict.h"

static void render(text *out, const json_t *result) {
    const json_t *candidates = json_object_get(result, "candidates");
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *candidate = json_array_get(candidates, i);
        text_add_field(out, i ? "\n" : "", candidate, "path", "\n");
        verdict_add_checks(out, json_object_get(candidate, "checks"));
        verdict_add_answers(out, candidate);
        verdict_add_sources(out, candidate);
    }
    if (json_object_get(result, "verdict"))
        text_add_field(out, "\n", result, "verdict", "\n");
}

const text_renderer compare_decisions_text = render;
