/* Generated text to messages, by llama-server's own parser for the model's template: reasoning, words and calls. */
#pragma once

#include "engine/tokenizer.h"

#include <jansson.h>

typedef struct chat_parser chat_parser;

/* Borrows `words`, whose context gets the errors, and the texts. One that is NULL is never asked for. */
chat_parser *chat_parser_open(const tokenizer *words, snug_strings texts);
/* Takes NULL. */
void chat_parser_close(chat_parser *parser);

/* The text at `index` as a reply to `request`, which is in the form that chat_form_read gives. The caller owns the
 * message. It is JSON's null where the text breaks the template's format. */
json_t *chat_parse(chat_parser *parser, const json_t *request, size_t index);
