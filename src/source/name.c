#include "source/name.h"

#include "format/model_start.h"
#include "source/source.h"

#include <ctype.h>
#include <limits.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool source_has_file_extension(const char *source) {
    const char *dot = strrchr(source, '.');
    return dot && (strcasecmp(dot, ".gguf") == 0 || strcasecmp(dot, ".safetensors") == 0);
}

bool source_read_hub_name(pool *memory, const char *source, hub_name *name) {
    const char *parent = file_parent(memory, source);
    return parent && !file_exists(source) && hub_name_parse(memory, source, name) &&
           (name->file ? !file_is_folder(parent) : !source_has_file_extension(name->repository));
}

const char *source_repository(pool *memory, const char *source) {
    hub_name name;
    return source_read_hub_name(memory, source, &name) ? name.repository : NULL;
}

bool source_is_on_hub(pool *memory, const char *source) {
    hub_name name;
    const char *parent = file_parent(memory, source);
    return parent && source_read_hub_name(memory, source, &name) && (name.tag || !file_is_folder(parent));
}

static void cut_suffix(char *name, const char *pattern) {
    regex_t compiled;
    regmatch_t match;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_ICASE) != 0)
        return;
    if (regexec(&compiled, name, 1, &match, 0) == 0)
        name[match.rm_so] = '\0';
    regfree(&compiled);
}

char *source_short_name(pool *memory, const char *source) {
    enum { LONGEST = 160 };
    char resolved[PATH_MAX];
    bool is_folder = file_is_folder(source) && realpath(source, resolved);
    char *path = pool_format(memory, "%s", is_folder ? resolved : source);
    if (!path)
        return NULL;
    if (source_repository(memory, source)) {
        cut_suffix(path, "(:[^/@]*)?(@.*)?$");
        cut_suffix(path, "[-_]GGUF$");
    }
    /* The hub's own client keeps a model in models--OWNER--NAME/snapshots/COMMIT. */
    cut_suffix(path, "/snapshots/[0-9a-f]{40}$");
    char *name = path + (file_base_name(path) - path);
    char *after_owner = strncmp(name, "models--", 8) == 0 ? strstr(name + 8, "--") : NULL;
    name = after_owner ? after_owner + 2 : name;
    cut_suffix(name, "(-[0-9]{5}-of-[0-9]{5})?\\.gguf$");
    cut_suffix(name, "[-._]" MODEL_TYPE_IN_NAME "$");
    name += strspn(name, ".-");
    for (char *at = name; *at; at++)
        if ((unsigned char)*at < 0x80 && !isalnum((unsigned char)*at) && !strchr("._-+", *at))
            *at = '-';
    size_t length = strnlen(name, LONGEST);
    while (length && (name[length] & 0xc0) == 0x80)
        length--;
    return length ? pool_string(memory, name, length) : pool_format(memory, "model");
}
