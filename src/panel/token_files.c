#include "panel/sources.h"

#include <stdlib.h>
#include <string.h>

static const char BETWEEN[] = " \t\r,[]";

static bool read_line(corpus *texts, document item, const char *at) {
    token_list ids = {0};
    bool ok = true;
    while (ok && *(at += strspn(at, BETWEEN)) && *at != '\n') {
        size_t digits = strspn(at, "0123456789");
        ok = ((digits && digits <= 9) || fail(texts->memory.context, "%s: expected token ids", item.place)) &&
             token_list_add(texts->memory.context, &ids, &(int32_t){(int32_t)strtol(at, NULL, 10)}, 1);
        at += digits;
    }
    item.tokens = (token_row){ids.ids, ids.count};
    ok = ok && corpus_read_tokens(texts, item, texts->request->row_length ? texts->row_length : MAX_ROW_LENGTH);
    token_list_free(&ids);
    return ok;
}

bool decimal_ids_read(corpus *texts, const source_file *file, text_stream *stream) {
    document item;
    bool ok = corpus_new_document(texts, file, &item);
    for (size_t number = 0; ok && (stream->length || !stream->has_ended);) {
        size_t length = strcspn(stream->bytes, "\n");
        if (length == stream->length && !stream->has_ended) {
            ok = corpus_widen(texts, stream);
            continue;
        }
        if (strspn(stream->bytes, BETWEEN) < length && ++number && corpus_draw(texts, &item)) {
            pool labels = {.context = texts->memory.context};
            item.name = pool_format(&labels, "%s:%zu", file->name, number);
            item.place = pool_format(&labels, "%s, line %zu", file->path, stream->line);
            ok = !labels.failed && read_line(texts, item, stream->bytes);
            pool_free(&labels);
        }
        text_stream_skip(stream, MIN(length + 1, stream->length));
    }
    return ok;
}

/* One stream without marks between its documents, so each row counts as one. */
bool binary_ids_read(corpus *texts, const source_file *file) {
    snug_context *context = texts->memory.context;
    mapped_file mapped;
    document item;
    if (!corpus_new_document(texts, file, &item) || !file_map(context, file->path, &mapped))
        return false;
    bool ok = (mapped.size % 4 == 0 && mapped.size >= 8) ||
              fail(context, "%s has %llu bytes, which is not two or more ids of 4 bytes", file->path,
                   (unsigned long long)mapped.size);
    int64_t count = (int64_t)mapped.size / 4, length = texts->row_length;
    for (int64_t at = 0, released = 0; ok && at + 1 < count; at += length) {
        if (4 * (at - released) >= MAPPED_STEP) {
            file_release_pages(mapped.bytes + 4 * released, 4 * (at - released));
            released = at;
        }
        if (!corpus_draw(texts, &item))
            continue;
        pool labels = {.context = context};
        item.name = pool_format(&labels, "%s#%lld", file->name, (long long)(at / length) + 1);
        item.place = pool_format(&labels, "%s, row %lld", file->path, (long long)(at / length));
        item.tokens = (token_row){(const int32_t *)mapped.bytes + at, MIN(length, count - at)};
        ok = !labels.failed && context_running(context) && corpus_read_tokens(texts, item, length);
        pool_free(&labels);
    }
    file_unmap(&mapped);
    if (count > length)
        texts->block_tokens = MAX(texts->block_tokens, length);
    return ok;
}
