/* The check that every replay passes before it is used: one short row, against libllama. Private to this folder. */
#pragma once

#include "replay/replay.h"

enum { AGREEMENT_TOKENS = 32 };

/* The first half of replay_open. Activations stay floats, as the check needs them, until they are set. */
replay *replay_open_unchecked(snug_context *context, const model_file *model, const replay_settings *settings);
void replay_set_activations(replay *run, activation_mode activations);
bool replay_agrees_with_libllama(snug_context *context, replay *run, const model_file *model);
