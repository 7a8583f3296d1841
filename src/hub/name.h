/* Names on the hub: OWNER/NAME, OWNER/NAME:TAG or OWNER/NAME/PATH.gguf, each with an optional @REVISION. */
#pragma once

#include "base/pool.h"

#define HUB_MAIN_REVISION "main"

typedef struct {
    const char *repository, *revision;
    const char *tag, *file; /* at most one is given */
} hub_name;

/* False, with no error but a lack of memory, if `source` does not read as such a name. */
bool hub_name_parse(pool *memory, const char *source, hub_name *name);
/* Whether the path stays within whatever folder it is joined to, and prints as it is. */
bool hub_path_is_plain(const char *path);
