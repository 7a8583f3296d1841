/* What an earlier run left of a calibration is checked once, before it is used. Whatever is damaged is removed, and so
 * made again. */
#include "base/seal.h"
#include "base/team.h"
#include "curvature/checkpoint.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static bool remove_damaged(snug_context *context, const char *path) {
    context_note(context, "%s, or what it relies on, is damaged. That work will be done again.", path);
    return unlink(path) == 0 || errno == ENOENT || fail(context, "cannot remove %s: %s", path, strerror(errno));
}

static bool check_sites(pool *memory, const char *folder, int site_count) {
    for (int i = 0; i < 2 * site_count; i++) {
        const char *path = (i % 2 ? curvature_input_path : curvature_file_path)(memory, folder, i / 2);
        bool is_whole = true;
        if (!path || (file_exists(path) && !seal_check(memory->context, path, &is_whole)) ||
            (!is_whole && !remove_damaged(memory->context, path)))
            return false;
    }
    return true;
}

static bool check_checkpoint(pool *memory, const char *folder, int64_t rows) {
    const char *path = pool_format(memory, "%s/checkpoint", folder);
    bool is_whole = true;
    return path && (!file_exists(path) || curvature_checkpoint_check(memory->context, path, rows, &is_whole)) &&
           (is_whole || remove_damaged(memory->context, path));
}

bool work_remove_damaged(snug_context *context, const work_folder *work, int site_count, int64_t own_rows) {
    pool memory = {.context = context};
    bool ok = check_checkpoint(&memory, work->own, own_rows) &&
              (work->lock < 0 || check_sites(&memory, work->path, site_count)) && team_meet(context);
    pool_free(&memory);
    return ok;
}
