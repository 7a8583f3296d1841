/* A model running in libllama as its users run it, one row of tokens at a time. */
#pragma once

#include "engine/serving.h"
#include "format/model_file.h"
#include "format/token_row.h"

typedef struct {
    bool blas; /* lets a BLAS back end multiply prompts in floats; otherwise the kernels that generate tokens do */
    bool lends_weights; /* holds one tensor at a time, and so repacks none. The model must outlive the session */
    int gpu_layers;
    flash_mode flash;
    const char *cache_type_k, *cache_type_v; /* NULL: f16 */
} session_settings;

typedef struct session session;

bool session_check_settings(snug_context *context, const session_settings *settings);

/* `most_outputs` bounds `count` below. */
session *session_open(snug_context *context, const model_file *model, const session_settings *settings,
                      int64_t longest_row, int64_t most_outputs);
void session_close(session *live);
int64_t session_vocabulary(const session *live);
/* logits[count × vocabulary] from position `first` on, valid until the next call. A call that goes on where the last
 * one ended, in the same row, keeps the state; any other starts afresh. */
const float *session_logits(session *live, token_row row, int64_t first, int64_t count);
/* The final hidden states behind those logits, [count × width]. */
const float *session_hidden(session *live);
int64_t session_width(const session *live);
