#include "engine/server_program.h"

#include "base/file.h"
#include "engine/serving.h"

const char *engine_server_program(pool *memory) {
    const char *libraries = engine_library_folder(memory);
    static const char *const PLACES[] = {"../bin", "."};
    for (size_t i = 0; libraries && i < COUNT_OF(PLACES); i++) {
        const char *path = pool_format(memory, "%s/%s/llama-server", libraries, PLACES[i]);
        if (path && file_exists(path))
            return path;
    }
    return "llama-server";
}
