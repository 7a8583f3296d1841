/* Results read back from files. They come from strangers: any key may be missing, or of any type. */
#pragma once

#include "base/pool.h"
#include "base/result.h"

enum { STORED_MAX_RESULTS = 256, STORED_MAX_BYTES = 64 << 20 };

typedef enum {
    RESULT_FIT,
    RESULT_BISECT,
    RESULT_COMPARE,
    RESULT_DECISIONS,
    RESULT_GATE,
    RESULT_SENSITIVITY,
    RESULT_LEDGER,
    RESULT_BENCH,
    RESULT_INSPECT,
    RESULT_OTHER, /* of a command that a report does not draw */
} result_kind;

result_kind result_kind_of(const json_t *result);
/* The command that makes it. */
const char *result_kind_command(result_kind kind);

/* Any result of snug's in a version that this one knows. Its numbers are all reals. The caller owns it. */
json_t *stored_result_read(snug_context *context, const char *path);

/* Never NULL. */
const char *word_at(const json_t *object, const char *path);
bool word_is(const json_t *object, const char *path, const char *word);
/* The first input of this role, and of this path unless that is NULL. */
const json_t *stored_input(const json_t *result, const char *role, const char *path);
/* The files that it wrote, each part of a split one apart. The caller owns the array; NULL when memory is out. */
json_t *stored_outputs(const json_t *result);
/* How much of it to show: an id that is a hash is known by its start. */
int row_id_length(const char *id);
/* Whether a ledger's device lists this key among its estimates. */
bool stored_is_estimated(const json_t *device, const char *key);
