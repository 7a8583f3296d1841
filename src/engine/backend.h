/* Starting libllama, and turning its log into errors. Private to this folder. */
#pragma once

#include "base/text.h"

#include <llama.h>

/* Call before anything else in libllama. It also forgets this thread's last logged error. */
void engine_start(void);
/* Runs `step`. If libllama throws or aborts within it, this fails with `what` and the cause. */
bool engine_try(snug_context *context, const char *what, void (*step)(void *user), void *user);
/* Until either is called with NULL, this thread's log also goes to `hear`, or is added to `log`. */
typedef void log_listener(void *user, const char *message);
void engine_listen(log_listener *hear, void *user);
void engine_record_log(text *log);

void engine_set_mapping(struct llama_model_params *parameters, bool maps);
/* Mapped weights on the CPU alone, in their stored layout. */
struct llama_model_params engine_cpu_model_parameters(void);
struct llama_model *engine_load_model(snug_context *context, const char *path, struct llama_model_params parameters);
struct llama_context *engine_new_context(snug_context *context, struct llama_model *model,
                                         struct llama_context_params parameters);
struct llama_context *engine_new_context_without_blas(snug_context *context, struct llama_model *model,
                                                      struct llama_context_params parameters);
bool engine_decode_batch(snug_context *context, struct llama_context *state, struct llama_batch batch);
/* Decodes tokens [first, first + count) of sequence 0, with outputs at all of them or only at the last. */
bool engine_decode(snug_context *context, struct llama_context *state, const int32_t *tokens, int64_t first,
                   int64_t count, bool all_outputs);
