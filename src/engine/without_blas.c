/* BLAS would hide what the quantized kernels do. But libllama gives a new context every ACCEL device in ggml's
 * registry, and has no parameter against it. So they leave the registry for that moment. The back ends behind them
 * leave and return as well, which keeps the order. */
#include "engine/backend.h"

#include <dlfcn.h>
#include <pthread.h>

enum { MAX_BACKENDS = 64 };

static bool is_accelerator(ggml_backend_reg_t backend) {
    return ggml_backend_reg_dev_count(backend) > 0 &&
           ggml_backend_dev_type(ggml_backend_reg_dev_get(backend, 0)) == GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

/* Unregistering closes a back end's library if ggml loaded it, and it must come back. */
static void unregister(ggml_backend_reg_t backend) {
    Dl_info library;
    void *handle = dladdr(backend, &library) ? dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE) : NULL;
    if (handle)
        dlclose(handle);
    ggml_backend_unload(backend);
}

struct llama_context *engine_new_context_without_blas(snug_context *context, struct llama_model *model,
                                                      struct llama_context_params parameters) {
    static pthread_mutex_t registry = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&registry);
    ggml_backend_reg_t backends[MAX_BACKENDS];
    size_t count = 0, all = MIN(ggml_backend_reg_count(), MAX_BACKENDS);
    for (size_t i = 0; i < all; i++)
        if (count > 0 || is_accelerator(ggml_backend_reg_get(i)))
            backends[count++] = ggml_backend_reg_get(i);
    for (size_t i = 0; i < count; i++)
        if (is_accelerator(backends[i]))
            unregister(backends[i]);
    struct llama_context *state = engine_new_context(context, model, parameters);
    for (size_t i = 0; i < count; i++) {
        if (!is_accelerator(backends[i]))
            unregister(backends[i]);
        ggml_backend_register(backends[i]);
    }
    pthread_mutex_unlock(&registry);
    return state;
}
