#include "engine/logits.h"

#include "engine/lender.h"

#include <stdlib.h>
#include <string.h>

bool engine_row_logits(snug_context *context, const model_file *model, token_row row, int64_t vocabulary,
                       float *logits) {
    lender weights = {context, model, .as_floats = true};
    struct llama_model *loaded = stand_in_load(context, model, vocabulary);
    struct llama_context *state = loaded ? stand_in_start(context, loaded, row.length, lend_weights, &weights) : NULL;
    bool ok = state && engine_decode(context, state, row.tokens, 0, row.length, true) && !weights.failed;
    if (ok)
        memcpy(logits, llama_get_logits(state), row.length * vocabulary * sizeof *logits);
    llama_free(state);
    free(weights.expanded);
    llama_model_free(loaded);
    return ok;
}
