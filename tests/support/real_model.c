#include "support/real_model.h"

#include "base/file.h"

#define MODELS BUILD_FOLDER "/models"

/* `command` writes "$path", whole or not at all. The shell holds the lock, so that a failed assertion cannot leave it
 * held. */
static const char *make_once(fixture *test, const char *type, const char *command) {
    const char *path = pool_format(&test->memory, MODELS "/SmolLM2-135M-Instruct-%s.gguf", type);
    assert_ok(test, folder_create(test->context, MODELS));
    if (!file_exists(path))
        run_ok(test, "path='%s'; (flock 9 && { [ -e \"$path\" ] || { %s; }; }) 9>\"$path.lock\"", path, command);
    return path;
}

const char *real_model_path(fixture *test) {
    return make_once(test, "BF16",
                     "XDG_CACHE_HOME='" REAL_MODEL_CACHE "' snug import " REAL_MODEL_NAME " -o \"$path\"");
}

const char *real_model_preset(fixture *test, const char *preset) {
    return make_once(test, preset,
                     pool_format(&test->memory,
                                 "llama-quantize '%s' \"$path.partial\" %s && mv \"$path.partial\" \"$path\"",
                                 real_model_path(test), preset));
}
