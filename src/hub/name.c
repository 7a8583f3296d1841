#include "hub/name.h"

#include <regex.h>
#include <string.h>

enum { MAX_PATH_BYTES = 1024 };

bool hub_path_is_plain(const char *path) {
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\\' || *at == '\x7f')
            return false;
    for (const char *segment = path;; segment++) {
        size_t length = strcspn(segment, "/");
        if (length <= 2 && strspn(segment, ".") >= length)
            return false;
        if (!*(segment += length))
            return segment - path <= MAX_PATH_BYTES;
    }
}

static const char *group(pool *memory, const char *source, regmatch_t match) {
    return match.rm_so < 0 ? NULL : pool_string(memory, source + match.rm_so, match.rm_eo - match.rm_so);
}

bool hub_name_parse(pool *memory, const char *source, hub_name *name) {
    enum { REPOSITORY = 1, TAG = 3, FILE_PATH = 4, REVISION = 6, GROUPS };
    static const char FORM[] = "^([A-Za-z0-9][A-Za-z0-9._-]{0,95}/[A-Za-z0-9_][A-Za-z0-9._-]{0,95})"
                               "(:([A-Za-z0-9._-]+)|/([^@]+\\.gguf))?(@([A-Za-z0-9_][A-Za-z0-9._/+-]{0,79}))?$";
    regex_t pattern;
    regmatch_t found[GROUPS];
    if (strlen(source) > MAX_PATH_BYTES || regcomp(&pattern, FORM, REG_EXTENDED) != 0)
        return false;
    bool matches = regexec(&pattern, source, GROUPS, found, 0) == 0;
    regfree(&pattern);
    if (!matches)
        return false;
    const char *revision = group(memory, source, found[REVISION]);
    *name = (hub_name){group(memory, source, found[REPOSITORY]), revision ? revision : HUB_MAIN_REVISION,
                       group(memory, source, found[TAG]), group(memory, source, found[FILE_PATH])};
    return !memory->failed && hub_path_is_plain(name->revision) && (!name->file || hub_path_is_plain(name->file));
}
