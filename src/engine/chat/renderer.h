/* What render.c and replies.c share. */
#pragma once

#include "engine/chat.h"
#include "engine/chat/server.h"

/* Two of Unicode's noncharacters. Within a control token's spelling they keep it from being one. */
#define CHAT_BREAK "\xef\xb7\x90\xef\xb7\xaf"

struct chat_renderer {
    template_server server;
    const tokenizer *words;
    snug_context *context;
    text cues[2]; /* what the template puts before a reply to a user, and to a tool */
};

bool message_has_role(const json_t *message, const char *role);
/* As chat_encode. Gives the request that was rendered, which the caller owns, and its text, with any breaks. */
json_t *chat_encode_request(chat_renderer *chats, const json_t *record, chat_ending ending, text *rendered,
                            token_list *list);
