#include "os/linked_llama.h"

#include "base/hash.h"
#include "os/cpu_back_end.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/stat.h>

/* A library as the build found it. */
typedef struct {
    const char *symbol, *path, *sha256;
    int64_t size, modified;
} known_library;

/* A packager's build lists none, and the last entry ends the list. */
static const known_library LIBRARIES[] = {SNUG_LLAMA_FILES{0}};

static bool is_the_same_file(snug_context *context, const known_library *known, const char *path, bool *same) {
    struct stat status;
    digest hash;
    /* A file that was deleted after it was loaded can no longer be judged. */
    *same = stat(path, &status) != 0 || (status.st_size == known->size && status.st_mtime == known->modified);
    if (*same || status.st_size != known->size)
        return true;
    if (!hash_file(context, path, &hash, NULL))
        return false;
    *same = strcmp(hash.hex, known->sha256) == 0;
    return true;
}

static bool check_library(snug_context *context, const known_library *known) {
    Dl_info loaded;
    bool same = true;
    void *symbol = dlsym(RTLD_DEFAULT, known->symbol);
    if (symbol && dladdr(symbol, &loaded) && !is_the_same_file(context, known, loaded.dli_fname, &same))
        return false;
    return same || fail(context,
                        "%s is not the library that snug was built against (llama.cpp %s, from %s). If llama.cpp was "
                        "rebuilt, run snug's make again; otherwise look at LD_LIBRARY_PATH and LD_PRELOAD",
                        loaded.dli_fname, SNUG_LLAMA_BUILD, known->path);
}

bool linked_llama_check(snug_context *context) {
    /* Once is enough, and the files may change under a program that runs for long. */
    static atomic_bool has_passed;
    for (const known_library *known = LIBRARIES; !atomic_load(&has_passed) && known->symbol; known++)
        if (!check_library(context, known))
            return false;
    atomic_store(&has_passed, true);
    return cpu_back_end_find() || fail(context, "llama.cpp has no libggml-cpu for this processor in %s",
                                       SNUG_LLAMA_MODULES[0] ? SNUG_LLAMA_MODULES : "its libraries");
}
