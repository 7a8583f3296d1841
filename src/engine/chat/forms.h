/* The forms in which people keep conversations, and the one form that llama-server takes. */
#pragma once

#include "base/context.h"

#include <jansson.h>

/* Whether a record is a list of messages, has one, or is a prompt with its reply. */
bool chat_form_is_known(const json_t *record);
/* {"messages", "tools", "chat_template_kwargs"} as OpenAI's interface has them, with none of the record's other
 * fields. The caller owns it. A record that is in this form already comes back equal. */
json_t *chat_form_read(snug_context *context, const json_t *record);
