/* A session that holds several sequences in one cache, and gives no hidden states. Private to this folder. */
#pragma once

#include "engine/backend.h"
#include "engine/session.h"

typedef struct {
    int64_t sequences;
    int64_t cached_tokens; /* of all sequences together */
    int64_t batch;
} session_shape;

session *session_open_sequences(snug_context *context, const model_file *model, const session_settings *settings,
                                session_shape shape);
struct llama_context *session_state(session *live);
bool session_decode(session *live, struct llama_batch batch);
