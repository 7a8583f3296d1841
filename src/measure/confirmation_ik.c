/* Confirmation by ik_llama.cpp's llama-perplexity. It takes rows of one length, starts each with BOS if the model has
 * one, scores their second halves against a base file, and gives only the mean. */
#include "engine/ik/tools.h"
#include "measure/base_capture.h"
#include "measure/confirmation_parts.h"
#include "measure/walk.h"

#include <math.h>

/* Its kernels are quick, so it gets more than libllama does. It holds a whole row's logits, so none is very long. */
enum { ENOUGH_TOKENS = 1024, SHORTEST_ROW = 4, USUAL_ROW = 128, LONGEST_ROW = 4096 };

confirmation confirmation_missing(confirmation_gap gap) {
    return (confirmation){0, NAN, NAN, .agrees = true, .runtime = RUNTIME_IK, .gap = gap};
}

static bool find_bos(snug_context *context, const model_file *model, int32_t *bos) {
    tokenizer *words = tokenizer_open(context, model);
    *bos = words ? tokenizer_bos(words) : NO_TOKEN;
    tokenizer_close(words);
    return words;
}

static void pass_over_rows(const panel *rows, int64_t least, int32_t bos, bool *taken) {
    for (size_t i = 0; i < rows->count; i++)
        taken[i] |= rows->rows[i].length < least || (bos != NO_TOKEN && rows->rows[i].tokens[0] != bos);
}

bool excerpt_fill_for_ik(excerpt_maker *maker, const model_file *candidate) {
    const panel *whole = maker->scored->source;
    excerpt *out = maker->out;
    int64_t least = MAX(2 * maker->scored->from, MAX(MIN(longest_row(whole), USUAL_ROW) / 2, SHORTEST_ROW));
    int32_t bos = NO_TOKEN;
    if (!ik_has_tools(maker->context) || least > LONGEST_ROW)
        return true;
    if (!find_bos(maker->context, candidate, &bos))
        return false;
    pass_over_rows(whole, least, bos, maker->taken);
    const row_scores *next = excerpt_loudest_left(maker);
    if (!next)
        return true;
    int64_t wanted = MAX(MAX(least, USUAL_ROW), MIN(excerpt_end_past_peak(maker, next->row) + 1, LONGEST_ROW));
    int64_t length = MIN(whole->rows[next->row].length, wanted);
    pass_over_rows(whole, length, bos, maker->taken);
    out->request.from = base_file_first_position((base_file_shape){.row_length = length});
    out->request.phase = "confirming in ik_llama.cpp";
    for (; next && out->rows.tokens < ENOUGH_TOKENS; next = excerpt_loudest_left(maker))
        excerpt_add_row(maker, next->row, length);
    return true;
}

static bool append_records(void *user, const position_tile *tile) {
    base_capture *writer = user;
    const void *records = base_capture_encode(writer, tile);
    return records && output_write(writer->file, records, tile->positions * base_file_record_bytes(writer->shape));
}

static bool write_base_file(pool *memory, const excerpt *part, side *reference, base_file_shape shape,
                            output_file *file) {
    token_row *rows = POOL_ARRAY(memory, token_row, shape.rows);
    for (int64_t i = 0; rows && i < shape.rows; i++)
        rows[i] = part->rows.rows[part->request.selection[i]];
    base_capture writer;
    if (!rows || !base_capture_start(memory, reference, &writer))
        return false;
    writer.file = file;
    return output_open_scratch(memory->context, NULL, file) && output_resize(file, base_file_row_offset(shape, 0)) &&
           base_file_write_header(file, shape, rows) &&
           walk_tiles(&part->request, &reference, 1, append_records, &writer);
}

bool confirm_in_ik(const scores *scored, const excerpt *part, side *reference, const model_file *candidate,
                   confirmation *out) {
    pool memory = {.context = reference->memory.context};
    *out = (confirmation){.runtime = RUNTIME_IK};
    if (!part->request.selected) {
        *out =
            confirmation_missing(ik_has_tools(memory.context) ? UNCONFIRMED_ON_THESE_ROWS : UNCONFIRMED_WITHOUT_TOOLS);
        return true;
    }
    base_file_shape shape = {longest_row(&part->rows), reference->vocabulary, (int64_t)part->request.selected};
    output_file file = {0};
    bool ok = write_base_file(&memory, part, reference, shape, &file);
    pool_free(&memory);
    ok = ok && ik_measure_kld(candidate, &file, shape, &out->engine_kld);
    output_close(&file);
    out->positions = request_positions(&part->request);
    out->replay_kld = excerpt_replayed_kld(scored, part);
    return ok;
}
