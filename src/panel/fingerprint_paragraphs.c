#include "panel/fingerprint_paragraphs.h"

#include "engine/tokenizer.h"
#include "panel/phrases.h"

#include <string.h>

/* A longer paragraph is known well enough by its n-grams. */
enum { LONGEST_REJOINED = 2048 };

bool paragraph_marks_find(snug_context *context, const panel *rows, paragraph_marks *out) {
    *out = (paragraph_marks){0};
    if (!rows->model_path)
        return true;
    model_file model;
    tokenizer *words = NULL;
    token_list blank_line = {0};
    bool ok = model_open(context, rows->model_path, MODEL_HEADER_ONLY, &model) &&
              (words = tokenizer_open(context, &model)) &&
              tokenizer_encode(words, "\n\n", 2, SPECIALS_AS_TEXT, &blank_line);
    if (ok)
        out->tokens[out->count++] = tokenizer_bos(words);
    for (int64_t i = 0; ok && i < blank_line.count && out->count < MAX_PARAGRAPH_MARKS; i++)
        out->tokens[out->count++] = blank_line.ids[i];
    token_list_free(&blank_line);
    tokenizer_close(words);
    model_close(&model);
    return ok;
}

static bool is_mark(const paragraph_marks *marks, int32_t token) {
    for (size_t i = 0; i < marks->count; i++)
        if (marks->tokens[i] == token)
            return true;
    return false;
}

static token_row skip(token_row row, int64_t count) {
    return (token_row){row.tokens + count, row.length - count};
}

static token_row trim(const paragraph_marks *marks, token_row row) {
    while (row.length && is_mark(marks, row.tokens[0]))
        row = skip(row, 1);
    while (row.length && is_mark(marks, row.tokens[row.length - 1]))
        row.length--;
    return row;
}

static bool starts_with_blank_line(const paragraph_marks *marks, token_row row) {
    return marks->count > 1 && (size_t)row.length >= marks->count - 1 &&
           memcmp(row.tokens, marks->tokens + 1, (marks->count - 1) * sizeof *row.tokens) == 0;
}

/* Takes it off `rest`. It is empty only at the end. */
static token_row next_paragraph(const paragraph_marks *marks, token_row *rest) {
    token_row paragraph = {(*rest = trim(marks, *rest)).tokens, 0};
    for (; rest->length && !starts_with_blank_line(marks, *rest); paragraph.length++)
        *rest = skip(*rest, 1);
    return trim(marks, paragraph);
}

static uint64_t paragraph_hash(token_row paragraph) {
    return ngram_hash(paragraph.tokens, (int)paragraph.length);
}

void paragraphs_insert(uint8_t *bits, uint64_t bytes, const paragraph_marks *marks, token_row row) {
    for (token_row paragraph; (paragraph = next_paragraph(marks, &row)).length;)
        filter_insert(bits, bytes, paragraph_hash(paragraph));
}

/* The end of a packed row cuts a paragraph in two. */
static bool is_held_in_two_parts(const filter *sketch, const paragraph_marks *marks, token_row paragraph) {
    uint64_t head = 0;
    for (int64_t cut = 1; cut < paragraph.length && paragraph.length <= LONGEST_REJOINED; cut++) {
        head = ngram_hash_extend(head, paragraph.tokens[cut - 1]);
        if (filter_holds(sketch, head) && filter_holds(sketch, paragraph_hash(trim(marks, skip(paragraph, cut)))))
            return true;
    }
    return false;
}

bool paragraphs_are_all_held(const filter *sketch, const paragraph_marks *marks, token_row row) {
    for (token_row paragraph; (paragraph = next_paragraph(marks, &row)).length;)
        if (!filter_holds(sketch, paragraph_hash(paragraph)) && !is_held_in_two_parts(sketch, marks, paragraph))
            return false;
    return true;
}
