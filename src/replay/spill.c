#include "replay/spill.h"

#include "base/file.h"

#include <string.h>

bool spill_open(snug_context *context, uint64_t size, uint64_t memory_allowed, const char *folder, spill *out) {
    *out = (spill){.memory = {.context = context}, .size = size};
    if (size <= memory_allowed) {
        out->bytes = pool_alloc(&out->memory, size, 1);
        return out->bytes;
    }
    folder = folder ? folder : folder_in_cache(&out->memory, "scratch");
    return folder && folder_require_space(context, folder, size) && output_open_scratch(context, folder, &out->file) &&
           output_resize(&out->file, size);
}

bool spill_resume(snug_context *context, const char *path, spill *out) {
    *out = (spill){.memory = {.context = context}};
    return output_resume(context, path, &out->file);
}

void spill_close(spill *store) {
    output_close(&store->file);
    pool_free(&store->memory);
    *store = (spill){0};
}

bool spill_write(spill *store, uint64_t offset, const void *bytes, uint64_t size) {
    if (!store->bytes)
        return output_write_at(&store->file, offset, bytes, size);
    memcpy(store->bytes + offset, bytes, size);
    return true;
}

bool spill_read(spill *store, uint64_t offset, void *bytes, uint64_t size) {
    if (!store->bytes)
        return output_read_at(&store->file, offset, bytes, size);
    memcpy(bytes, store->bytes + offset, size);
    return true;
}
