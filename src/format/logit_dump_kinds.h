/* Between logit_dump.c and the readers of each layout. */
#pragma once

#include "format/logit_dump.h"

/* Fills in every row. */
bool dump_read_plan(logit_dump *dump);
bool dump_read_folder(logit_dump *dump);

/* Hashes the file into the dump's own hash. `expected` may be NULL. */
bool dump_add_file(logit_dump *dump, const char *path, const char *expected);
/* NULL after fail(). */
json_t *dump_load_json(logit_dump *dump, const char *path);
