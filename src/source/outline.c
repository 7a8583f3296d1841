#include "source/outline.h"

#include "format/safetensors.h"

#include <string.h>

static bool safetensors_header_length(snug_context *context, const uint8_t *bytes, uint64_t size, uint64_t *length) {
    *length = 0;
    if (size > sizeof *length)
        memcpy(length, bytes, sizeof *length);
    if (!*length || *length > SAFETENSORS_MAX_HEADER_BYTES)
        return fail(context, "not a safetensors file, or its header is past the limit of %d MiB",
                    SAFETENSORS_MAX_HEADER_BYTES >> 20);
    *length += sizeof *length;
    return true;
}

/* With a hole in place of what is left out. */
static bool copy_into(pool *memory, const char *from, const char *folder, const hub_file *file) {
    snug_context *context = memory->context;
    const char *path = pool_format(memory, "%s/%s", folder, file->name),
               *parent = path ? file_parent(memory, path) : NULL;
    mapped_file start = {0};
    output_file copy = {0};
    bool ok = from && parent && folder_create(context, parent) && file_map(context, from, &start) &&
              output_open(context, path, &copy) && output_write(&copy, start.bytes, start.size) &&
              output_resize(&copy, file->bytes) && output_commit(&copy);
    output_close(&copy);
    file_unmap(&start);
    return ok;
}

bool outline_write(hub_repository *hub, hub_files described, hub_files shards, const char *folder) {
    pool *memory = hub->memory;
    bool ok = true;
    for (const hub_file *file = described.items; ok && file < described.items + described.count; file++)
        ok = copy_into(memory, pool_format(memory, "%s/%s", hub->folder, file->name), folder, file);
    for (size_t i = 0; ok && i < shards.count; i++)
        ok = context_progress(memory->context, "reading headers", (double)i / (double)shards.count) &&
             copy_into(memory, hub_fetch_header(hub, &shards.items[i], safetensors_header_length), folder,
                       &shards.items[i]);
    return ok;
}
