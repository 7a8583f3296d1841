/* What a decision row asks, and the answer that it expects. Private to this folder. */
#pragma once

#include "gate/decisions/decision.h"

typedef struct {
    json_t *chat;   /* without the reply, as chat_form_read gives it; NULL for a bare prompt */
    json_t *answer; /* the row's `answer`, or else its chat's last message if that is the assistant's; or NULL */
} row_question;

/* Tables give every record every column, so null counts as absent. */
const json_t *record_field(const json_t *record, const char *key);

/* Call question_free whatever the outcome. */
bool question_read(snug_context *context, const json_t *record, bool has_options, row_question *out);
void question_free(row_question *asked);
/* For `right_option`. `listed` is NULL for a pointer's options. */
int64_t question_find_option(const row_question *asked, const json_t *listed, int64_t count);
/* Sets the row's `scoring`, `expected` and `chat`. */
bool question_expect_reply(pool *memory, const row_question *asked, decision *row);
