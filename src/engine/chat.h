/* Conversations as text and tokens, exactly as llama-server lays them out with the model's own Jinja template. A model
 * without one gets ChatML, as it does there. One thread uses a renderer, from its first chat until it is closed. */
#pragma once

#include "engine/tokenizer.h"

#include <jansson.h>

typedef struct chat_renderer chat_renderer;

typedef enum {
    CHAT_AS_IT_IS,   /* it ends with its last message */
    CHAT_ASKS_REPLY, /* the generation prompt follows, so that the model's reply comes next */
} chat_ending;

/* Borrows `words`, whose context gets the errors. It costs nothing until the first chat. */
chat_renderer *chat_renderer_open(const tokenizer *words);
/* Takes NULL. */
void chat_renderer_close(chat_renderer *chats);

/* `record` is {"messages": [...], "tools": [...]}, or any other form that engine/chat/forms.h reads. Appends what the
 * server's /apply-template answers, which leaves out a BOS that the tokenizer adds. */
bool chat_render(chat_renderer *chats, const json_t *record, chat_ending ending, text *out);
/* Appends the tokens that the model reads, BOS included. A control token that is spelled out in a message stays text,
 * unless the assistant says it. */
bool chat_encode(chat_renderer *chats, const json_t *record, chat_ending ending, token_list *list);
/* The same for a chat as it is. `bounds` gets two indices of `list` for each of the assistant's replies: its first
 * token, and the one after the token that ends it. */
bool chat_encode_with_replies(chat_renderer *chats, const json_t *record, token_list *list, token_list *bounds);
/* After a failure: whether the model's template is to blame, as when it knows no system role or is broken. */
bool chat_template_failed(const chat_renderer *chats);
