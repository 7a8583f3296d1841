/* Conversations as tokens, through the model's own chat template. */
#pragma once

#include "engine/tokenizer.h"

#include <jansson.h>

/* `conversation` is {"messages": [...], "tools": [...]} in OpenAI's form. The template's markers become control
 * tokens; look-alikes within the messages stay text. Appends to `list`, without a leading BOS. */
bool chat_encode(const tokenizer *words, const json_t *conversation, token_list *list);
