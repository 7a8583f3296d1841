/* Command lines for a stranger to run. The author's folders are left out: they are private, and of no use elsewhere. */
#pragma once

#include "base/text.h"
#include "report/stored.h"

/* The command that made a result. False, adding nothing, if the result does not record it. */
bool text_add_own_command(text *out, const json_t *result);
/* Leaves the author's folders out of a result of fit. False if memory ran out. */
bool result_drop_folders(json_t *result);
/* A ledger's command for llama-server, with its files taken from the current folder. */
void text_add_serving_command(text *out, const json_t *ledger, const char *model_path);
