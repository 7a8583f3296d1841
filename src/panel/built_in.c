#include "panel/built_in.h"

#include <string.h>

int built_in_share(const char *domain) {
    static const struct {
        const char *domain;
        int share;
    } SHARES[] = {{"prose", 42}, {"code", 15},     {"chat", 12}, {"languages", 11},
                  {"maths", 8},  {"reasoning", 6}, {"tools", 6}};
    for (size_t i = 0; i < COUNT_OF(SHARES); i++)
        if (strcmp(domain, SHARES[i].domain) == 0)
            return SHARES[i].share;
    return 1;
}

static bool read_file(corpus *texts, const char *name, const char *content) {
    const char *folder = pool_string(&texts->memory, name, strcspn(name, "/"));
    if (!folder)
        return false;
    source_file file = {.path = name, .name = name, .domain = strcmp(folder, "sampled") == 0 ? "prose" : folder};
    return sources_add_content(texts, &file, content);
}

bool built_in_read(corpus *texts, built_in_text which) {
    const char *folder = which == BUILT_IN_CALIBRATION ? "calibration/" : "held-out/";
    panel_input input = {.path = which == BUILT_IN_CALIBRATION ? "built-in:calibration" : "built-in:held-out"};
    hasher state = {0};
    bool ok = true;
    for (const built_in_file *file = BUILT_IN_FILES; ok && file->path; file++) {
        if (strncmp(file->path, folder, strlen(folder)) != 0)
            continue;
        hasher_add(&state, file->content, strlen(file->content));
        input.bytes += strlen(file->content);
        ok = read_file(texts, file->path + strlen(folder), file->content);
    }
    return hasher_finish(texts->memory.context, &state, &input.hash) && ok && corpus_add_input(texts, input);
}
