/* Greedy generation in libllama, with the kernels that users run and several prompts in each batch. */
#pragma once

#include "engine/session.h"
#include "engine/tokenizer.h"

typedef struct {
    token_row tokens;    /* BOS included; at least one */
    int64_t most_tokens; /* of the reply, counting the token that ends it; at least one */
} generation_prompt;

typedef struct {
    token_row tokens; /* without the token that ends the reply */
    const char *text; /* their bytes and a zero. Control tokens are spelled out, and it need not be valid UTF-8 */
    size_t length;
    bool stopped; /* the model ended the reply, and not `most_tokens` */
} generated_reply;

typedef struct {
    const generation_prompt *prompts;
    size_t count;
    session_settings settings;            /* all zero will do. Weights are lent anyway where memory is short */
    const char *phase;                    /* for the progress */
    bool (*is_hopeless)(token_row reply); /* may be NULL. Asked after each token; true ends the reply there */
} generation_job;

/* One reply for each prompt, in `memory`. It keeps within the context's memory, by taking fewer prompts at once.
 * Logits that are not finite fail as ERROR_NOT_FINITE. A model with ik_llama.cpp's types runs in its llama-cli. */
generated_reply *generate_replies(pool *memory, const model_file *model, const tokenizer *words,
                                  const generation_job *job);
