#include "panel/corpus.h"

#include "base/size.h"

#include <stdio.h>
#include <string.h>

enum {
    MAX_DOCUMENTS = 1 << 21,
    PASSAGE_BYTES = 1 << 14,
    OPENING_BYTES = 96,
    /* A record is parsed, and copied as it is read. Below this size that is not worth a look at the memory. */
    LARGE_RECORD_BYTES = 1 << 20,
    RECORD_COPIES = 6,
    /* A document is long if it fills this many rows and more than a part of the corpus. Blocks of one text are more
     * alike than documents, so where there are enough documents to resample, only one that dwarfs them is cut. */
    LONG_ROWS = 8,
    LONG_PART = 20,
    LONG_PART_AMONG_ENOUGH = 4,
    ENOUGH_DOCUMENTS = 10,
};

bool corpus_open(snug_context *context, const model_file *model, const panel_request *request, int64_t vocabulary,
                 corpus *out) {
    int64_t row_length = request->row_length ? request->row_length : PANEL_DEFAULT_ROW_LENGTH;
    *out = (corpus){{.context = context},
                    model,
                    request,
                    request->max_tokens ? MIN(row_length, request->max_tokens) : row_length,
                    vocabulary,
                    .read = {context, .wanted_tokens = request->max_tokens},
                    .names = json_object(),
                    .fields_seen = json_object()};
    return (out->names && out->fields_seen) || fail_out_of_memory(context);
}

int corpus_domain(corpus *texts, const char *name) {
    for (int i = 0; i < texts->domain_count; i++)
        if (strcmp(texts->domains[i], name) == 0)
            return i;
    if (texts->domain_count == PANEL_MAX_DOMAINS) {
        context_record_error(texts->memory.context, "more than %d domains; write DOMAIN=FOLDER to join subfolders",
                             PANEL_MAX_DOMAINS);
        return -1;
    }
    texts->domains[texts->domain_count] = pool_string(&texts->memory, name, strlen(name));
    return texts->memory.failed ? -1 : texts->domain_count++;
}

bool corpus_add(corpus *texts, document item) {
    if (texts->count == MAX_DOCUMENTS)
        return fail(texts->memory.context, "%s: past the limit of %d documents", item.place, MAX_DOCUMENTS);
    document *grown = pool_grow(&texts->memory, texts->documents, texts->count, sizeof item);
    if (!grown || texts->memory.failed)
        return false;
    texts->documents = grown;
    texts->documents[texts->count++] = item;
    return true;
}

bool corpus_new_document(corpus *texts, const source_file *file, document *out) {
    int domain = corpus_domain(texts, file->domain ? file->domain : "text");
    *out = (document){.name = file->name, .place = file->path, .domain = domain};
    return domain >= 0;
}

bool corpus_draw(corpus *texts, document *item) {
    return texts->built_in_shares[item->domain] || sample_draw(&texts->read, item);
}

/* Up to the end of a line, or failing that of a character. */
static size_t passage_length(const char *string, size_t wanted) {
    const char *line_end = memchr(string + wanted, '\n', wanted);
    while (!line_end && (string[wanted] & 0xc0) == 0x80)
        wanted++;
    return line_end ? (size_t)(line_end + 1 - string) : wanted;
}

/* The text ends in one newline. */
static bool add_end_of_file(corpus *texts, document item) {
    size_t length = item.bytes;
    while (length && strchr(" \t\r\n", item.text[length - 1]))
        length--;
    text ended = {0};
    text_add(&ended, item.text, length + strcspn(item.text + length, "\r\n"));
    text_add(&ended, "\n", 1);
    item.text = ended.bytes;
    item.bytes = ended.length;
    bool ok = ended.failed ? fail_out_of_memory(texts->memory.context) : !length || sample_add(&texts->read, item);
    text_free(&ended);
    return ok;
}

/* A record that is one passage has drawn its lot already. */
bool corpus_read_text(corpus *texts, document item, text_stream *stream) {
    size_t wanted = MAX(PASSAGE_BYTES, 16 * texts->row_length);
    char opening[OPENING_BYTES];
    snprintf(opening, sizeof opening, "%.*s", OPENING_BYTES - 1, stream->bytes);
    item.form = AS_TEXT;
    for (size_t number = 1; text_stream_fill(stream, 2 * wanted + 1); number++) {
        bool is_last = stream->length <= 2 * wanted;
        item.text = stream->bytes;
        item.bytes = is_last ? stream->length : passage_length(stream->bytes, wanted);
        item.passage = is_last && number == 1 ? 0 : number;
        item.opening = item.passage ? opening : NULL;
        if (((item.is_record && !item.passage) || corpus_draw(texts, &item)) &&
            !(is_last && !item.is_record ? add_end_of_file(texts, item) : sample_add(&texts->read, item)))
            return false;
        if (is_last)
            return true;
        text_stream_skip(stream, item.bytes);
    }
    return false;
}

bool corpus_widen(corpus *texts, text_stream *stream) {
    snug_context *context = texts->memory.context;
    if (stream->length > PANEL_MAX_FILE_BYTES)
        return fail(context, "%s, line %zu: a record is larger than the limit of %s", stream->path, stream->line,
                    size_describe(PANEL_MAX_FILE_BYTES).text);
    size_t wanted = MIN(2 * stream->length, PANEL_MAX_FILE_BYTES) + 1;
    return (wanted < LARGE_RECORD_BYTES || reading_require_memory(context, stream->path, RECORD_COPIES * wanted)) &&
           text_stream_fill(stream, wanted);
}

bool corpus_read_tokens(corpus *texts, document item, int64_t row_length) {
    snug_context *context = texts->memory.context;
    token_row all = item.tokens;
    if (all.length < 2)
        return fail(context, "%s: a row needs at least two token ids", item.place);
    for (int64_t i = 0; i < all.length; i++)
        if (all.tokens[i] < 0 || all.tokens[i] >= texts->vocabulary)
            return fail(context, "%s: the token id %d at position %lld is outside the model's vocabulary of %lld",
                        item.place, all.tokens[i], (long long)i, (long long)texts->vocabulary);
    item.bytes = all.length * sizeof *all.tokens;
    if (texts->request->pack)
        return sample_add(&texts->read, item);
    item.is_row = true;
    for (int64_t at = 0; at + 1 < all.length; at += row_length) {
        item.tokens = (token_row){all.tokens + at, MIN(row_length, all.length - at)};
        item.bytes = item.tokens.length * sizeof *all.tokens;
        if (!sample_add(&texts->read, item))
            return false;
    }
    return true;
}

bool corpus_add_input(corpus *texts, panel_input input) {
    panel_input *grown = pool_grow(&texts->memory, texts->inputs, texts->input_count, sizeof input);
    if (!grown)
        return false;
    texts->inputs = grown;
    texts->inputs[texts->input_count++] = input;
    return true;
}

static bool is_long(const document *item, int64_t row_body, int64_t least) {
    return !item->is_row && item->lot && item->tokens.length >= LONG_ROWS * row_body && item->tokens.length > least;
}

static bool add_blocks(corpus *texts, document item, int64_t block) {
    document part = item;
    for (int64_t at = 0; at < item.tokens.length; at += block) {
        part.name = pool_format(&texts->memory, "%s#%lld", item.name, (long long)(at / block) + 1);
        part.tokens = (token_row){item.tokens.tokens + at, MIN(block, item.tokens.length - at)};
        if (!corpus_add(texts, part))
            return false;
    }
    texts->block_tokens = MAX(texts->block_tokens, block);
    return true;
}

bool corpus_cut_blocks(corpus *texts, int64_t row_body) {
    const document *whole = texts->documents;
    size_t count = texts->count;
    int64_t total = 0, in_long = 0;
    size_t filled = 0;
    for (size_t i = 0; i < count; i++) {
        total += whole[i].tokens.length;
        filled += whole[i].tokens.length > 0;
    }
    int64_t least = total / (filled < ENOUGH_DOCUMENTS ? LONG_PART : LONG_PART_AMONG_ENOUGH);
    for (size_t i = 0; i < count; i++)
        in_long += is_long(&whole[i], row_body, least) ? whole[i].tokens.length : 0;
    int64_t rows = MIN(in_long / PANEL_BLOCKS_WANTED, PANEL_LARGEST_BLOCK_TOKENS) / row_body;
    texts->count = 0;
    for (size_t i = 0; i < count; i++)
        if (!(is_long(&whole[i], row_body, least) ? add_blocks(texts, whole[i], MAX(rows, 1) * row_body)
                                                  : corpus_add(texts, whole[i])))
            return false;
    return true;
}

void corpus_free(corpus *texts) {
    json_decref(texts->names);
    json_decref(texts->fields_seen);
    sample_free(&texts->read);
    pool_free(&texts->memory);
}
