/* An input that changes during a command would put results of the new bytes under the hash of the old. So a file's
 * status is noted when it is first read, and compared before anything is stored, sent to a rank, or reported. */
#pragma once

#include "base/context.h"

/* `descriptor` has `path` open. Parallel work reads only snug's own files, and notes nothing. */
bool input_note_reading(snug_context *context, const char *path, int descriptor);
/* Makes the file an input. False if it has changed since it was first read. */
bool input_watch(snug_context *context, const char *path);
/* All that is needed of the file has been copied, so it may change from now on. False if it has changed already. */
bool input_release(snug_context *context, const char *path);
/* The same for a file that its writer still adds to, once the part that was read has been hashed. */
void input_let_grow(snug_context *context, const char *path);

/* Any thread may ask. */
bool inputs_unchanged(snug_context *context);
/* At the end of a command: `ok`, unless an input has changed. That then replaces any error, which it may have caused.
 */
bool inputs_held(snug_context *context, bool ok);
