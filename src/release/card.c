#include "release/card.h"

#include "report/arguments.h"
#include "report/publish.h"
#include "report/sections/sections.h"

#include <stdlib.h>
#include <string.h>

/* The plot goes last, since a file that is a perfect copy gives it nothing to draw. */
static const char *const NAMES[] = {"fit.json", "README.md", "report.html", "plot.svg"};

static bool list_paths(pool *memory, const char *folder, const char **paths) {
    const char *slash = *folder && folder[strlen(folder) - 1] != '/' ? "/" : "";
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        paths[i] = pool_format(memory, "%s%s%s", folder, slash, NAMES[i]);
    return !memory->failed;
}

bool card_check(snug_context *context, const char *folder, snug_strings inputs) {
    pool memory = {.context = context};
    const char *paths[COUNT_OF(NAMES)];
    bool ok = list_paths(&memory, folder, paths);
    for (size_t i = 0; ok && i < COUNT_OF(NAMES); i++)
        ok = output_check(context, paths[i], inputs, 0);
    pool_free(&memory);
    return ok;
}

/* The caller frees it. */
static char *print_for_strangers(const json_t *result, snug_strings arguments) {
    json_t *copy = json_deep_copy(result);
    char *printed =
        copy && (!arguments.count || snug_result_add_arguments(copy, arguments)) ? snug_result_json(copy) : NULL;
    json_decref(copy);
    copy = printed ? json_loads(printed, 0, NULL) : NULL;
    free(printed);
    printed = copy && result_drop_folders(copy) ? json_dumps(copy, JSON_INDENT(2)) : NULL;
    json_decref(copy);
    return printed;
}

static bool save_result(snug_context *context, const char *path, const char *printed, output_file *file,
                        json_t *written) {
    digest hash;
    return output_open(context, path, file) && output_write(file, printed, strlen(printed)) &&
           hash_bytes(context, printed, strlen(printed), &hash) &&
           result_append(context, written,
                         json_pack("{s:o, s:s, s:I, s:s}", "path", result_text(path), "kind", "result", "bytes",
                                   (json_int_t)file->size, "sha256", hash.hex));
}

bool card_write(snug_context *context, const char *folder, snug_strings arguments, json_t *result) {
    pool memory = {.context = context};
    const char *paths[COUNT_OF(NAMES)];
    output_file files[COUNT_OF(NAMES)] = {0};
    collection all = {0};
    char *printed = print_for_strangers(result, arguments);
    bool ok = (printed || fail_out_of_memory(context)) && list_paths(&memory, folder, paths) &&
              collection_of_result(context, json_loads(printed, JSON_DECODE_INT_AS_REAL, NULL), paths, &all) &&
              result_set(context, result, "card", json_array());
    size_t count = COUNT_OF(NAMES) - !(ok && all.trial_count && size_plot_has_points(all.trials[0]));
    json_t *written = json_object_get(result, "card");
    ok = ok && save_result(context, paths[0], printed, files, written) &&
         report_write(&all, (snug_strings){paths + 1, count - 1}, files + 1, written) &&
         output_commit_all(files, count);
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        output_close(&files[i]);
    collection_close(&all);
    free(printed);
    pool_free(&memory);
    return ok;
}
