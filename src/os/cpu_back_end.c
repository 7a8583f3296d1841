#include "os/cpu_back_end.h"

#include <dlfcn.h>
#include <pthread.h>

static cpu_back_end found;

static void stay_silent(enum ggml_log_level level, const char *message, void *user) {
    (void)level, (void)message, (void)user;
}

/* From the one folder that the build found. Left to itself, ggml would also run modules from the current folder. */
static void *load_modules(void) {
    ggml_log_set(stay_silent, NULL);
    if (!ggml_backend_reg_by_name("CPU"))
        ggml_backend_load_all_from_path(SNUG_LLAMA_MODULES);
    return ggml_backend_reg_by_name("CPU");
}

static bool says_yes(void *library, const char *question) {
    int (*ask)(void) = dlsym(library, question);
    return ask && ask();
}

static void find_once(void) {
    Dl_info place;
    /* Any other build's libggml links its back ends, and dlsym looks through those too. */
    void *within = SNUG_LLAMA_MODULES[0] ? load_modules() : (void *)ggml_backend_reg_count;
    void *library = within && dladdr(within, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (library)
        found = (cpu_back_end){dlsym(library, "ggml_cpu_init"), dlsym(library, "ggml_get_type_traits_cpu"),
                               dlsym(library, "ggml_graph_plan"), dlsym(library, "ggml_graph_compute"),
                               says_yes(library, "ggml_cpu_has_avx2") || says_yes(library, "ggml_cpu_has_neon")};
}

const cpu_back_end *cpu_back_end_find(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_once);
    return found.start && found.traits && found.plan && found.compute ? &found : NULL;
}
