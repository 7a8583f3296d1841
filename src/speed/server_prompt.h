/* Prompts of a given length that no cache has seen: a random number, then built-in prose from a random place. */
#pragma once

#include "base/http.h"
#include "base/pool.h"

typedef struct {
    http_client *client;
    const char *model; /* for a router; may be NULL */
    double stall_seconds;
    uint64_t random;
    text prose;
    bool can_tokenize;      /* the server counts tokens for snug; otherwise lengths are estimated */
    double template_tokens; /* that the chat template adds */
    double bytes_per_token;
} prompt_source;

typedef struct {
    const char *content;
    double tokens; /* expected, with the template's */
} chat_prompt;

/* Call text_free(&source->prose) whatever the outcome. */
bool prompt_source_open(snug_context *context, prompt_source *source);
/* Of at most `tokens` where the server can count them, though never without a few words. */
bool prompt_make(pool *memory, prompt_source *source, int64_t tokens, chat_prompt *prompt);
/* From the number of tokens that the server found in it, which may be NaN. */
void prompt_learn(prompt_source *source, chat_prompt prompt, double tokens);
