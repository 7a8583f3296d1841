#include "format/logit_dump_kinds.h"

bool dump_open(snug_context *context, const char *path, dump_row *rows, size_t count, int64_t vocabulary,
               logit_dump *dump) {
    *dump = (logit_dump){.memory = {.context = context},
                         .path = path,
                         .rows = rows,
                         .row_count = count,
                         .vocabulary = vocabulary,
                         .columns = vocabulary};
    bool ok = file_is_folder(path) ? dump_read_folder(dump) : dump_read_plan(dump);
    return hasher_finish(context, &dump->listing, &dump->hash) && ok;
}

void dump_close(logit_dump *dump) {
    safetensors_close(&dump->head_file);
    pool_free(&dump->memory);
}
