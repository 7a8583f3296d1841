/* What ranks need in place of a shared file system. All ranks call these together, as in team.h. */
#pragma once

#include "base/hash.h"
#include "base/output.h"

/* Refuses a rank whose `words` are not the leader's. `what` reads as in "its WHAT differs". */
bool team_require_same(snug_context *context, const char *what, const char *words);

/* Makes this rank's own folder within `folder`, once the leader is here; a process alone has `folder` itself. Counts
 * the ranks whose folders lie on this disk. */
bool team_own_folder(pool *memory, const char *folder, const char **own, int *sharers);
/* Those that a team of another size left there. Any rank may ask alone. */
snug_strings team_stale_folders(pool *memory, const char *folder);

/* Moves what the other ranks' files hold from `offset` on to the end of the leader's. */
bool team_gather_file(snug_context *context, output_file *file, uint64_t offset);
/* Where this rank can read the leader's unfinished `file`, which is NULL on the others: at its own path if the same
 * bytes are there, or else in `copy`, a scratch file in `folder`. Call output_close on `copy` whatever the outcome. */
const char *team_share_file(pool *memory, output_file *file, const char *folder, output_file *copy);
