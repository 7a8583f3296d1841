/* A side that libllama computes. It gives whole vectors of logits, so one tile of them is held. */
#include "measure/side_kinds.h"

#include "measure/walk.h"

#include <string.h>

typedef struct {
    side base;
    session *live;
    const float *logits;
    float *gathered_logits, *gathered_hidden; /* for a tile of several rows */
} engine_side;

static bool decode_tile(side *base, const position_tile *tile) {
    engine_side *self = (engine_side *)base;
    int64_t done = 0;
    for (size_t i = 0; i < tile->span_count; done += tile->spans[i++].count) {
        position_span span = tile->spans[i];
        if (!(self->logits = session_logits(self->live, base->rows->rows[span.row], span.first, span.count)))
            return fail_within(base->memory.context, "%s, row %s", base->name, base->rows->labels[span.row].id);
        base->hidden = session_hidden(self->live);
        if (tile->span_count == 1)
            return true;
        memcpy(self->gathered_logits + done * base->vocabulary, self->logits,
               span.count * base->vocabulary * sizeof(float));
        memcpy(self->gathered_hidden + done * base->width, base->hidden, span.count * base->width * sizeof(float));
    }
    self->logits = self->gathered_logits;
    base->hidden = self->gathered_hidden;
    return true;
}

static bool copy_logits(const side *base, const position_tile *tile, int64_t first, int64_t count, float *logits) {
    const float *all = ((const engine_side *)base)->logits;
    for (int64_t i = 0; i < tile->positions; i++)
        memcpy(logits + i * count, all + i * base->vocabulary + first, count * sizeof *logits);
    return true;
}

static void release(side *base) {
    session_close(((engine_side *)base)->live);
}

static const char *describe(pool *memory, const session_settings *settings) {
    static const char *const FLASH[] = {[FLASH_AUTO] = "auto", [FLASH_OFF] = "off", [FLASH_ON] = "on"};
    return pool_format(memory, "libllama %s, %d GPU layers, flash attention %s, K cache %s, V cache %s",
                       settings->blas ? "with BLAS, float activations" : "without BLAS, 8-bit activations",
                       settings->gpu_layers, FLASH[settings->flash],
                       settings->cache_type_k ? settings->cache_type_k : "f16",
                       settings->cache_type_v ? settings->cache_type_v : "f16");
}

side *side_from_engine(snug_context *context, const model_file *model, const panel *rows, const model_arithmetic *how) {
    side *base = side_new(context, sizeof(engine_side), model->paths[0], rows);
    if (!base)
        return NULL;
    engine_side *self = (engine_side *)base;
    session_settings settings = how->session;
    settings.blas = how->activations == ACTIVATIONS_FLOAT;
    base->seek = decode_tile;
    base->logits = copy_logits;
    base->release = release;
    if (!(self->live = session_open(context, model, &settings, longest_row(rows), TILE_POSITIONS)))
        return side_finish(base, fail_within(context, "%s", base->name));
    base->vocabulary = session_vocabulary(self->live);
    base->width = session_width(self->live);
    base->arithmetic = describe(&base->memory, &settings);
    self->gathered_logits = POOL_ARRAY(&base->memory, float, TILE_POSITIONS * base->vocabulary);
    self->gathered_hidden = POOL_ARRAY(&base->memory, float, TILE_POSITIONS * base->width);
    return side_finish(base, !base->memory.failed);
}
