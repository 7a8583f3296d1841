/* Capture plans, as the GLM-5.2 KLD panel publishes them: JSON that lists the rows, and a flat file of their ids. */
#pragma once

#include "panel/panel.h"

/* Checks every hash and total. `token_path` may be NULL. Both files become the panel's inputs. */
bool panel_load_plan(snug_context *context, const char *path, const char *token_path, panel *out);
/* A stored panel or a plan, whichever the file is. */
bool panel_load_either(snug_context *context, const char *path, panel *out);
bool panel_save_plan(snug_context *context, const panel *rows, const char *path, const char *token_path);
