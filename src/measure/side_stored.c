/* Sides that read other programs' files. They are mapped, and each tile's pages are let go at the next. */
#include "measure/side_kinds.h"

#include "panel/replies.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    side base;
    const base_file *file;
    int64_t *stored_rows; /* for each row of the panel */
    const uint8_t *records[TILE_POSITIONS];
    int64_t held;
} base_file_side;

static bool find_records(side *base, const position_tile *tile) {
    base_file_side *self = (base_file_side *)base;
    if (self->held > 0)
        file_release_pages(self->file->mapped.bytes, self->file->mapped.size);
    self->held = 0;
    for (const position_span *span = tile->spans; span < tile->spans + tile->span_count; span++)
        for (int64_t i = 0; i < span->count; i++)
            self->records[self->held++] = base_file_record(self->file, self->stored_rows[span->row], span->first + i);
    return true;
}

static bool decode_records(const side *base, const position_tile *tile, int64_t first, int64_t count, float *logits) {
    for (int64_t i = 0; i < tile->positions; i++)
        base_file_decode(((const base_file_side *)base)->records[i], first, count, logits + i * count);
    return true;
}

/* Its first token may be another than the one that the model read. */
static bool holds_row(const base_file *file, int64_t index, token_row row) {
    token_row stored = base_file_row(file, index);
    return stored.length == row.length &&
           memcmp(stored.tokens + 1, row.tokens + 1, (row.length - 1) * sizeof *row.tokens) == 0;
}

/* The panel may have only some of the file's rows, in their order. */
static bool find_base_rows(snug_context *context, const base_file *file, const panel *rows, int64_t *stored_rows) {
    if (file->shape.vocabulary != rows->vocabulary)
        return fail(context,
                    "%s has a vocabulary of %" PRId64 " tokens and the rows one of %" PRId64 ": the tokenizers differ",
                    file->path, file->shape.vocabulary, rows->vocabulary);
    size_t found = 0;
    for (int64_t index = 0; index < file->shape.rows && found < rows->count; index++)
        if (holds_row(file, index, rows->rows[found]))
            stored_rows[found++] = index;
    return found == rows->count ||
           fail(context, "%s holds other rows: the panels differ. A base file needs no --text or --panel", file->path);
}

side *side_from_base_file(snug_context *context, const base_file *file, const panel *rows) {
    side *base = side_new(context, sizeof(base_file_side), file->path, rows);
    if (!base)
        return NULL;
    base_file_side *self = (base_file_side *)base;
    self->file = file;
    self->stored_rows = POOL_ARRAY(&base->memory, int64_t, rows->count);
    base->arithmetic = "stored by llama-perplexity: 16-bit log-probabilities without their tail";
    base->vocabulary = file->shape.vocabulary;
    base->first_position = base_file_first_position(file->shape);
    base->clamped = true;
    base->seek = find_records;
    base->logits = decode_records;
    return side_finish(base, self->stored_rows && find_base_rows(context, file, rows, self->stored_rows));
}

typedef struct {
    hidden_side hidden; /* only its side is used in a dump of logits */
    const logit_dump *dump;
    mapped_file files[TILE_POSITIONS]; /* for each span of the tile */
    size_t mapped;
} dump_side;

static void unmap_files(side *base) {
    dump_side *self = (dump_side *)base;
    while (self->mapped > 0)
        file_unmap(&self->files[--self->mapped]);
}

/* A position before the row's first is walked but not counted, so any vector will do for it. */
static uint64_t vector_offset(const logit_dump *dump, size_t row, int64_t position, int64_t column) {
    position = MAX(position - dump->rows[row].first, 0);
    return dump->rows[row].offset + (position * dump->columns + column) * ggml_type_size(dump->rows[row].type);
}

static bool map_span(dump_side *self, position_span span) {
    snug_context *context = self->hidden.base.memory.context;
    const char *path = self->dump->rows[span.row].path;
    mapped_file *file = &self->files[self->mapped++];
    return file_map(context, path, file) &&
           (file->size >= vector_offset(self->dump, span.row,
                                        MAX(span.first + span.count, self->dump->rows[span.row].first + 1), 0) ||
            fail(context, "%s has become shorter since it was opened", path));
}

static bool map_tile(side *base, const position_tile *tile) {
    unmap_files(base);
    for (size_t i = 0; i < tile->span_count; i++)
        if (!map_span((dump_side *)base, tile->spans[i]))
            return false;
    return true;
}

static bool decode_logits(const side *base, const position_tile *tile, int64_t first, int64_t count, float *logits) {
    const dump_side *self = (const dump_side *)base;
    for (size_t s = 0; s < tile->span_count; s++) {
        position_span span = tile->spans[s];
        for (int64_t i = 0; i < span.count; i++, logits += count)
            tensor_type_decode(self->dump->rows[span.row].type,
                               self->files[s].bytes + vector_offset(self->dump, span.row, span.first + i, first),
                               logits, count);
    }
    return true;
}

static bool decode_hidden(hidden_side *hidden, position_span span, float *out) {
    dump_side *self = (dump_side *)hidden;
    unmap_files(&hidden->base);
    if (!map_span(self, span))
        return false;
    tensor_type_decode(self->dump->rows[span.row].type,
                       self->files[0].bytes + vector_offset(self->dump, span.row, span.first, 0), out,
                       span.count * self->dump->columns);
    return true;
}

/* Rows may start at different positions, where each has all of its replies. */
static int64_t first_common_position(const logit_dump *dump, const panel *rows) {
    int64_t first = 0;
    for (size_t i = 0; i < rows->count; i++) {
        token_row replies = rows->labels[i].replies;
        if (!replies.length || replies_next(replies, 0) <= dump->rows[i].first)
            first = MAX(first, dump->rows[i].first);
    }
    return first;
}

side *side_from_dump(snug_context *context, const logit_dump *dump, const panel *rows) {
    side *base = side_new(context, sizeof(dump_side), dump->path, rows);
    if (!base)
        return NULL;
    dump_side *self = (dump_side *)base;
    self->dump = dump;
    self->hidden.read = decode_hidden;
    self->hidden.head_is_mapped = dump->head.data && dump->head.data == dump->head_file.tensors->data;
    base->vocabulary = dump->vocabulary;
    base->first_position = first_common_position(dump, rows);
    base->seek = map_tile;
    base->logits = decode_logits;
    base->release = unmap_files;
    bool ok = !dump->head.data ||
              hidden_side_start(&self->hidden,
                                (model_head){.weight = dump->head, .scale = 1, .activations = ACTIVATIONS_FLOAT});
    base->arithmetic = dump->head.data ? "dumped hidden states, with their head in f32" : "dumped logits";
    return side_finish(base, ok);
}
