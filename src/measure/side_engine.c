/* A side that libllama computes. It gives whole vectors of logits, so one tile of them is held. */
#include "measure/side_kinds.h"

#include "format/model_layout.h"
#include "measure/walk.h"
#include "os/host.h"

#include <string.h>

/* Generating takes other kernels than reading a prompt does. */
enum { SINGLE_TOKENS = 4 };

typedef struct {
    side base;
    session *live;
    int64_t singles; /* of each row's last positions */
    const float *logits;
    float *gathered_logits, *gathered_hidden; /* for a tile that takes several batches */
} engine_side;

static bool decode_tile(side *base, const position_tile *tile) {
    engine_side *self = (engine_side *)base;
    int64_t done = 0;
    for (const position_span *span = tile->spans; span < tile->spans + tile->span_count; span++) {
        token_row row = base->rows->rows[span->row];
        int64_t end = span->first + span->count, batch_end = self->singles ? row.length - 1 - self->singles : end;
        for (int64_t at = span->first, count = 0; at < end; at += count, done += count) {
            count = MAX(MIN(end, batch_end) - at, 1);
            if (!(self->logits = session_logits(self->live, row, at, count)))
                return fail_within(base->memory.context, "%s, row %s", base->name, base->rows->labels[span->row].id);
            base->hidden = session_hidden(self->live);
            if (count == tile->positions)
                return true;
            memcpy(self->gathered_logits + done * base->vocabulary, self->logits,
                   count * base->vocabulary * sizeof(float));
            memcpy(self->gathered_hidden + done * base->width, base->hidden, count * base->width * sizeof(float));
        }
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
    self->singles = how->confirms ? SINGLE_TOKENS : 0;
    base->has_small_tiles = how->confirms;
    base->seek = decode_tile;
    base->logits = copy_logits;
    base->release = release;
    if (!(self->live = session_open(context, model, &settings, longest_row(rows), side_tile_positions(base))))
        return side_finish(base, fail_within(context, "%s", base->name));
    base->vocabulary = session_vocabulary(self->live);
    base->width = session_width(self->live);
    base->arithmetic = describe(&base->memory, &settings);
    self->gathered_logits = POOL_ARRAY(&base->memory, float, side_tile_positions(base) * base->vocabulary);
    self->gathered_hidden = POOL_ARRAY(&base->memory, float, side_tile_positions(base) * base->width);
    return side_finish(base, !base->memory.failed);
}

static side *open_to_confirm(snug_context *context, const model_file *model, const panel *rows, model_arithmetic how,
                             bool may_use_blas) {
    host_trim_memory();
    /* Loaded whole, it is mapped and repacked, and another model may be beside it. */
    how.session.lends_weights = how.frugal || 4 * model->bytes > host_memory_left(context);
    how.session.gpu_layers = 0;
    how.activations = may_use_blas && !how.session.lends_weights ? ACTIVATIONS_FLOAT : ACTIVATIONS_Q8;
    how.engine = how.confirms = true;
    return side_from_engine(context, model, rows, &how);
}

bool side_may_confirm(snug_context *context, const panel *rows, const model_arithmetic *how) {
    return !how->confirmable_tokens || longest_row(rows) <= how->confirmable_tokens ||
           host_refuse_cap(context, "libllama's cache for rows of this length", how->cap_for_whole_rows);
}

side *side_to_confirm(snug_context *context, const model_file *model, const panel *rows, const model_arithmetic *how) {
    return side_may_confirm(context, rows, how) ? open_to_confirm(context, model, rows, *how, false) : NULL;
}

/* BLAS runs floats many times faster. Beside a candidate in floats, though, its difference would show. */
side *side_to_confirm_against(snug_context *context, const model_file *reference, const model_file *candidate,
                              const panel *rows, bool frugal) {
    return open_to_confirm(context, reference, rows, (model_arithmetic){.frugal = frugal},
                           engine_uses_blas() && !model_has_quantized_weights(reference) &&
                               model_has_quantized_weights(candidate));
}
