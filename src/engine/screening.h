/* Headers that libllama accepts and then crashes on, where no error can be caught: in a division, on another thread, or
 * past the end of an array. Private to this folder. */
#pragma once

#include "format/model_file.h"

bool screen_model(snug_context *context, const char *path);
/* The tables that send each token to fixed experts. They are data, which a header or a stand-in lacks. */
bool screen_expert_tables(snug_context *context, const model_file *model);
