#include "engine/session_sequences.h"

#include "base/size.h"
#include "engine/ik/tools.h"
#include "engine/lender.h"
#include "engine/screening.h"
#include "engine/serving_parameters.h"
#include "format/model_layout.h"

#include <stdlib.h>
#include <string.h>

struct session {
    snug_context *context;
    struct llama_model *model;
    struct llama_context *state;
    lender weights;
    bool lends_weights;
    int64_t batch, width;
    int64_t sequences;  /* 0 where it scores rows */
    float *overheard;   /* hidden states, where libllama cannot give them itself */
    const int32_t *row; /* whose first `decoded` tokens the state holds */
    int64_t decoded;
    int64_t unwanted; /* outputs at the start of the last batch */
};

static bool parse_cache_types(snug_context *context, const session_settings *settings, int *k, int *v) {
    return engine_parse_cache_type(context, "--cache-type-k", settings->cache_type_k, k) &&
           engine_parse_cache_type(context, "--cache-type-v", settings->cache_type_v, v);
}

bool session_check_settings(snug_context *context, const session_settings *settings) {
    int k = 0, v = 0;
    if (!parse_cache_types(context, settings, &k, &v))
        return false;
    if (ggml_is_quantized(v) && settings->flash == FLASH_OFF)
        return fail(context, "a quantized V cache needs flash attention; leave out --flash-attn off");
    if (settings->blas && !engine_uses_blas())
        return fail(context, "this llama.cpp has no BLAS back end to keep activations in floats; leave out --engine");
    /* Or else ggml would print what it finds. */
    engine_start();
    return settings->gpu_layers == 0 || llama_supports_gpu_offload() ||
           fail(context, "llama.cpp finds no GPU; leave out -ngl");
}

static struct llama_model *load(snug_context *context, const model_file *model, const session_settings *settings) {
    const model_tensor *embedding = model_embedding(model);
    if (settings->lends_weights && embedding)
        return stand_in_load(context, model, embedding->shape[1]);
    struct llama_model_params loading = engine_cpu_model_parameters();
    /* Repacked weights are what users run, but they never reach BLAS. */
    loading.use_extra_bufts = !settings->blas;
    if (settings->gpu_layers != 0) {
        loading.devices = NULL;
        loading.n_gpu_layers = settings->gpu_layers;
    }
    return screen_expert_tables(context, model) ? engine_load_model(context, model->paths[0], loading) : NULL;
}

static bool is_cancelled(void *context) {
    return atomic_load(&((snug_context *)context)->cancelled);
}

static bool hear_hidden(struct ggml_tensor *node, bool asking, void *user) {
    session *live = user;
    bool is_hidden = strcmp(node->name, "result_norm") == 0;
    if (is_hidden && !asking)
        ggml_backend_tensor_get(node, live->overheard, 0,
                                MIN(ggml_nbytes(node), live->batch * live->width * sizeof(float)));
    bool answer = live->lends_weights ? lend_weights(node, asking, &live->weights) : !asking;
    return answer || (asking && is_hidden);
}

/* DeepSeek V4 counts all its residual streams as its output, and libllama aborts as it copies that many. */
static bool ask_for_hidden(session *live, const model_file *model, struct llama_context_params *parameters) {
    parameters->pooling_type = LLAMA_POOLING_TYPE_NONE;
    parameters->embeddings = !model_architecture_entry(model, "hyper_connection.count");
    live->width = parameters->embeddings ? llama_model_n_embd_out(live->model) : llama_model_n_embd(live->model);
    if (parameters->embeddings)
        return true;
    parameters->cb_eval = hear_hidden;
    parameters->cb_eval_user_data = live;
    live->overheard = calloc(live->batch * live->width, sizeof(float));
    return live->overheard || fail_out_of_memory(live->context);
}

static bool start(session *live, const model_file *model, const session_settings *settings, int64_t longest_row) {
    struct llama_context_params parameters = llama_context_default_params();
    int k = 0, v = 0;
    if (!session_check_settings(live->context, settings) || !parse_cache_types(live->context, settings, &k, &v))
        return false;
    parameters.type_k = k;
    parameters.type_v = v;
    parameters.n_ctx = (uint32_t)round_up(MAX(longest_row, live->batch), 256);
    parameters.n_batch = parameters.n_ubatch = (uint32_t)live->batch;
    parameters.n_seq_max = (uint32_t)MAX(live->sequences, 1);
    parameters.kv_unified = live->sequences > 0;
#ifdef LLAMA_HAS_OUTPUT_LIMIT
    parameters.n_outputs_max = (uint32_t)live->sequences;
#endif
    parameters.flash_attn_type = serving_flash_type(settings->flash);
    parameters.abort_callback = is_cancelled;
    parameters.abort_callback_data = live->context;
    if (settings->lends_weights) {
        parameters.op_offload = false;
        parameters.cb_eval = lend_weights;
        parameters.cb_eval_user_data = &live->weights;
    }
    if (!(live->model = load(live->context, model, settings)) ||
        (!live->sequences && !ask_for_hidden(live, model, &parameters)))
        return false;
    live->state = settings->blas ? engine_new_context(live->context, live->model, parameters)
                                 : engine_new_context_without_blas(live->context, live->model, parameters);
    return live->state != NULL;
}

session *session_open_sequences(snug_context *context, const model_file *model, const session_settings *settings,
                                session_shape shape) {
    session *live = malloc(sizeof *live);
    if (!live)
        return fail_null_out_of_memory(context);
    *live = (session){.context = context,
                      .weights = {.context = context, .model = model},
                      .lends_weights = settings->lends_weights,
                      .batch = shape.batch,
                      .sequences = shape.sequences};
    if (ik_refuse(context, model, "run it; leave out --engine") && start(live, model, settings, shape.cached_tokens))
        return live;
    session_close(live);
    return NULL;
}

session *session_open(snug_context *context, const model_file *model, const session_settings *settings,
                      int64_t longest_row, int64_t most_outputs) {
    return session_open_sequences(context, model, settings, (session_shape){0, longest_row, most_outputs});
}

struct llama_context *session_state(session *live) {
    return live->state;
}

bool session_decode(session *live, struct llama_batch batch) {
    return engine_decode_batch(live->context, live->state, batch) && !live->weights.failed;
}

void session_close(session *live) {
    if (!live)
        return;
    llama_free(live->state);
    llama_model_free(live->model);
    free(live->overheard);
    free(live);
}

int64_t session_vocabulary(const session *live) {
    return llama_vocab_n_tokens(llama_model_get_vocab(live->model));
}

int64_t session_width(const session *live) {
    return live->width;
}

static int64_t even_batch(const session *live, int64_t tokens) {
    return divide_up(tokens, divide_up(tokens, live->batch));
}

/* ggml chooses kernels by a batch's size: under 32 tokens miss BLAS, and under 64 flash attention sums in F16. So the
 * wanted positions share their batch with their neighbours, as in llama-perplexity, and all batches are even. A single
 * position stays alone, as in generating. */
const float *session_logits(session *live, token_row row, int64_t first, int64_t count) {
    int64_t at = live->row == row.tokens && live->decoded == first ? first : 0, end = first + count, start = first;
    if (count > 1) {
        end += end == row.length - 1 && count < live->batch;
        start = MIN(first, end - even_batch(live, end - at));
    }
    if (at == 0)
        llama_memory_clear(llama_get_memory(live->state), true);
    live->row = NULL;
    for (int64_t step = 0; at < end; at += step) {
        step = at < start ? even_batch(live, start - at) : end - start;
        if (!engine_decode(live->context, live->state, row.tokens, at, step, true) || live->weights.failed)
            return NULL;
    }
    live->row = row.tokens;
    live->decoded = end;
    live->unwanted = first - start;
    const float *logits = llama_get_logits(live->state);
    return logits ? logits + live->unwanted * session_vocabulary(live)
                  : fail_null(live->context, "llama.cpp gives no logits for this model");
}

const float *session_hidden(session *live) {
    const float *hidden = live->overheard ? live->overheard : llama_get_embeddings(live->state);
    return hidden ? hidden + live->unwanted * live->width : NULL;
}
