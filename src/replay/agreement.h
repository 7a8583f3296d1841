/* The check that every replay passes before it is used: one short row, against libllama. Private to this folder. */
#pragma once

#include "replay/replay.h"

enum { AGREEMENT_TOKENS = 32 };

bool replay_agrees_with_libllama(snug_context *context, replay *run, const model_file *model);
