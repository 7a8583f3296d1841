/* What all sides share. */
#include "measure/side.h"

#include <string.h>
#include <strings.h>

side *side_new(snug_context *context, size_t size, const char *name, const panel *rows) {
    pool memory = {.context = context};
    side *self = pool_alloc(&memory, 1, size);
    const char *copy = pool_string(&memory, name, strlen(name));
    if (!self || !copy) {
        pool_free(&memory);
        return NULL;
    }
    *self = (side){.memory = memory, .name = copy, .rows = rows};
    return self;
}

side *side_finish(side *self, bool ok) {
    if (ok)
        return self;
    side_close(self);
    return NULL;
}

void side_close(side *self) {
    if (!self)
        return;
    if (self->release)
        self->release(self);
    pool memory = self->memory;
    pool_free(&memory);
}

bool arithmetic_parse(snug_context *context, const snug_arithmetic_options *options, model_arithmetic *out) {
    *out = (model_arithmetic){.engine = options->engine};
    if (options->activations && strcasecmp(options->activations, "float") == 0)
        out->activations = ACTIVATIONS_FLOAT;
    else if (options->activations && strcasecmp(options->activations, "q8") != 0)
        return fail(context, "--activations takes q8 or float, not '%s'", options->activations);
    if (!options->engine)
        return !(options->gpu_layers.given || options->flash_attention || options->cache_type_k ||
                 options->cache_type_v) ||
               fail(context, "-ngl, --flash-attn and the cache types are settings of libllama; add --engine");
    int64_t layers = options->gpu_layers.given ? options->gpu_layers.value : 0;
    out->session = (session_settings){.blas = out->activations == ACTIVATIONS_FLOAT,
                                      .gpu_layers = (int)MAX(-1, MIN(layers, INT32_MAX)),
                                      .cache_type_k = options->cache_type_k,
                                      .cache_type_v = options->cache_type_v};
    return engine_parse_flash(context, options->flash_attention, &out->session.flash) &&
           session_check_settings(context, &out->session);
}
