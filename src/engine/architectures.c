/* No call lists them, so libllama is given a file that names one and holds nothing else. */
#include "engine/architectures.h"

#include "engine/backend.h"
#include "os/process.h"

#include <errno.h>
#include <gguf.h>
#include <string.h>
#include <unistd.h>

static void load(void *path) {
    descriptor_path_rewind(path);
    llama_model_free(llama_model_load_from_file(path, engine_cpu_model_parameters()));
}

bool engine_has_architecture(snug_context *context, const char *name, bool *has) {
    int descriptor = memory_file_open("architecture");
    if (descriptor < 0)
        return fail(context, "cannot make a file in memory: %s", strerror(errno));
    descriptor_name path = descriptor_path(descriptor);
    struct gguf_context *keys = gguf_init_empty();
    text log = {0};
    engine_start();
    gguf_set_val_str(keys, "general.architecture", name);
    engine_record_log(&log);
    bool ok = (gguf_write_to_file(keys, path.text, true) || fail(context, "cannot write a file in memory")) &&
              engine_try(context, "llama.cpp cannot be asked what it runs", load, path.text);
    engine_record_log(NULL);
    *has = !log.bytes || !strstr(log.bytes, "unknown model architecture");
    text_free(&log);
    gguf_free(keys);
    close(descriptor);
    return ok;
}
