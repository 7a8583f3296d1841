#include "convert/runnable.h"

#include "engine/architectures.h"

#include <string.h>

/* The families that came after build 9222, the oldest that snug links, by the start of their classes' names. */
static const struct {
    const char *class_start, *architecture, *build;
} LATER[] = {
    {"TalkieFor", "talkie", "build 9337"},
    {"DeepseekV32For", "deepseek32", "build 9411"},
    {"MellumFor", "mellum", "build 9482"},
    {"Cohere2MoeFor", "cohere2moe", "a build of 7 August 2026"},
    {"DeepseekV4For", "deepseek4", "a build of 7 August 2026"},
    {"HYV3For", "hy_v3", "a build of 7 August 2026"},
    {"LagunaFor", "laguna", "a build of 7 August 2026"},
    {"MiniMaxM3SparseFor", "minimax-m3", "a build of 7 August 2026"},
    {"NanbeigeFor", "nanbeige", "a build of 7 August 2026"},
};

bool require_runnable(const checkpoint *source) {
    snug_context *context = source->memory.context;
    const char *class_name = checkpoint_class(source);
    for (size_t i = 0; class_name && i < COUNT_OF(LATER); i++) {
        bool has = true;
        if (strncmp(class_name, LATER[i].class_start, strlen(LATER[i].class_start)) == 0 &&
            !engine_has_architecture(context, LATER[i].architecture, &has))
            return false;
        if (!has)
            return fail(context,
                        "snug is linked to llama.cpp %s, which cannot run %.80s. That takes %s or later: "
                        "build one, and then build snug with make LLAMA=PATH",
                        snug_llama_version(), class_name, LATER[i].build);
    }
    return true;
}
