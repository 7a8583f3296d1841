/* The check that every replay passes before it is used: one short row, against libllama. */
#include "replay/replay.h"

#include "base/quantile.h"
#include "base/random.h"
#include "engine/logits.h"

#include <math.h>

/* The rest of a large head would cost more memory than any block, and show nothing new. */
enum { CHECKED_VOCABULARY = 8192 };

static double relative_error(const float *logits, const float *expected, int64_t vocabulary) {
    double mean = 0, shift = 0, error = 0, size = 0;
    for (int64_t i = 0; i < vocabulary; i++) {
        mean += expected[i] / (double)vocabulary;
        shift += (logits[i] - expected[i]) / (double)vocabulary;
    }
    for (int64_t i = 0; i < vocabulary; i++) {
        error += (logits[i] - expected[i] - shift) * (logits[i] - expected[i] - shift);
        size += (expected[i] - mean) * (expected[i] - mean);
    }
    return isfinite(error) ? sqrt(error / (size + 1e-30)) : INFINITY;
}

/* The median, over positions, of how far the centred logits are from the expected ones, as a share of their size. A
 * near-tie between experts may rightly send one position either way. */
static double logit_disagreement(const float *logits, const float *expected, int64_t vocabulary) {
    double errors[AGREEMENT_TOKENS];
    for (int i = 0; i < AGREEMENT_TOKENS; i++)
        errors[i] = relative_error(logits + i * vocabulary, expected + i * vocabulary, vocabulary);
    sort_doubles(errors, AGREEMENT_TOKENS);
    return isinf(errors[AGREEMENT_TOKENS - 1]) ? INFINITY : errors[AGREEMENT_TOKENS / 2];
}

/* libllama may round activations to the weights' width, or to 8 bits, where this replay rounds nothing. */
static double tolerance_for(const model_file *model) {
    double tolerance = 0.005;
    for (size_t i = 0; i < model->tensor_count; i++)
        if (model->tensors[i].type.id != GGML_TYPE_F32)
            tolerance = fmax(tolerance, model->tensors[i].type.block > 1 ? 0.2 : 0.05);
    return tolerance;
}

static bool judge(snug_context *context, const model_file *model, double disagreement) {
    if (isinf(disagreement))
        return fail_as(context, ERROR_NOT_FINITE,
                       "%s gives NaN in llama.cpp. If it is F16, its activations overflow: use BF16", model->paths[0]);
    return disagreement < tolerance_for(model) ||
           fail(context,
                "snug's replay of %s differs from llama.cpp by %.0f%% of the logits, so its figures would be wrong",
                model->paths[0], 100 * disagreement);
}

static bool agrees_with_libllama(snug_context *context, replay *run, const model_file *model) {
    model_head head = replay_head(run);
    const model_entry *listed = model_find_entry(model, "tokenizer.ggml.tokens");
    if (listed && listed->count != (uint64_t)head.weight.shape[1])
        return fail(context, "the tokenizer and the head differ in their number of tokens");
    int64_t vocabulary = MIN(head.weight.shape[1], CHECKED_VOCABULARY);
    int32_t tokens[AGREEMENT_TOKENS];
    uint64_t seed = 1;
    /* A phrase and its repeats, so that attention and positions matter to the logits. */
    for (int i = 0; i < AGREEMENT_TOKENS; i++)
        tokens[i] = i < 12 ? (int32_t)random_below(&seed, vocabulary) : tokens[i - 12];
    token_row row = {tokens, AGREEMENT_TOKENS};

    pool memory = {.context = context};
    float *hidden = POOL_ARRAY(&memory, float, AGREEMENT_TOKENS *head.weight.shape[0]);
    float *logits = POOL_ARRAY(&memory, float, AGREEMENT_TOKENS *vocabulary);
    float *expected = POOL_ARRAY(&memory, float, AGREEMENT_TOKENS *vocabulary);
    bool ok = !memory.failed && engine_row_logits(context, model, row, vocabulary, expected) &&
              replay_run(run, &(replay_job){.rows = &row, .count = 1, .hidden = &hidden}) &&
              head_logits(context, &head, hidden, AGREEMENT_TOKENS, 0, vocabulary, logits) &&
              judge(context, model, logit_disagreement(logits, expected, vocabulary));
    pool_free(&memory);
    return ok;
}

bool replay_check(snug_context *context, replay *run, const model_file *model) {
    activation_mode asked = replay_swap_activations(run, ACTIVATIONS_FLOAT);
    bool ok = replay_load_head_bias(run) && agrees_with_libllama(context, run, model);
    replay_swap_activations(run, asked);
    return ok;
}

replay *replay_open(snug_context *context, const model_file *model, const replay_settings *settings) {
    replay *run = replay_sketch(context, model, settings);
    if (!run || replay_check(context, run, model))
        return run;
    replay_close(run);
    return NULL;
}
