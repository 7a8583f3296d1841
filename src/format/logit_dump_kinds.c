/* What all layouts of dump share. */
#include "format/logit_dump_kinds.h"

#include "base/limited_json.h"

#include <string.h>
#include <strings.h>

enum { MAX_JSON_BYTES = 256 << 20 };

bool dump_add_file(logit_dump *dump, const char *path, const char *expected) {
    digest hash;
    uint64_t bytes = 0;
    if (!hash_file(dump->memory.context, path, &hash, &bytes))
        return false;
    if (expected && strcasecmp(expected, hash.hex) != 0)
        return fail(dump->memory.context, "%s has changed: its SHA-256 is not the recorded one", path);
    const char *line[] = {hash.hex, "  ", file_base_name(path), "\n"};
    for (size_t i = 0; i < COUNT_OF(line); i++)
        hasher_add(&dump->listing, line[i], strlen(line[i]));
    dump->bytes += bytes;
    return true;
}

json_t *dump_load_json(logit_dump *dump, const char *path) {
    pool memory = {.context = dump->memory.context};
    size_t length = 0;
    const char *source = file_read_text(&memory, path, MAX_JSON_BYTES, &length);
    json_t *value = source ? limited_json_parse(memory.context, source, length, JSON_REJECT_DUPLICATES) : NULL;
    if (source && !value)
        fail_within(memory.context, "%s", path);
    pool_free(&memory);
    return value;
}
