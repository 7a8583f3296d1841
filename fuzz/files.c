/* Parsers of one file. */
#include "harness.h"

#include "format/base_file.h"
#include "format/imatrix.h"
#include "format/logit_dump.h"
#include "format/recipe.h"
#include "gate/decisions/decision.h"
#include "ledger/server_log.h"
#include "measure/capture_file.h"
#include "panel/fingerprint.h"
#include "panel/sources.h"
#include "panel/tokenizing.h"

#include <stdio.h>
#include <stdlib.h>

enum { FEW = 256 };

static void read_entry(const model_file *model, const model_entry *entry, pool *memory) {
    model_entry_number(entry, entry->count - 1, 0);
    model_string(model, entry->key, memory);
    const uint8_t *cursor = entry->elements;
    for (uint64_t i = 0, length = 0; entry->type == GGUF_TYPE_STRING && i < entry->count; i++)
        model_next_string(&cursor, &length);
}

static void read_gguf_as(const input *in, model_extent extent) {
    model_file model;
    bool ok = model_open(in->context, in->path, extent, &model);
    for (size_t i = 0; ok && i < model.entry_count; i++)
        read_entry(&model, &model.entries[i], in->memory);
    for (size_t i = 0; ok && i < model.tensor_count; i++) {
        const model_tensor *tensor = &model.tensors[i];
        float row[FEW];
        tensor_protection(tensor);
        if (tensor->data && tensor->shape[0] <= FEW)
            model_read_rows(in->context, tensor, model_tensor_rows(tensor) - 1, 1, row);
    }
    if (ok) {
        recipe_write(in->memory, model.tensors, model.tensor_count, QUANTIZER_LLAMA);
        tokenizer_hash(in->context, &model, &(digest){0}, NULL);
        fingerprint_load(in->memory, &model, &(fingerprint){0});
    }
    model_close(&model);
}

static void read_gguf(const input *in) {
    read_gguf_as(in, MODEL_HEADER_ONLY);
    read_gguf_as(in, MODEL_WITH_DATA);
}

/* Two bytes name a type. The rest is as many of its blocks as fit in one group of rows, with nothing after them. */
static void read_blocks(const input *in) {
    tensor_type type;
    if (in->size < 2 || !tensor_type_find((uint8_t)in->bytes[0] | (uint8_t)in->bytes[1] << 8, &type))
        return;
    int64_t blocks = ((int64_t)(in->size - 2) / type.row_group - type.row_header_bytes) / type.block_bytes;
    if (blocks <= 0)
        return;
    model_tensor tensor = {"w", type, 2, {blocks * type.block, type.row_group, 1, 1}, 0, NULL};
    tensor.bytes = model_tensor_bytes_as(&tensor, &type);
    tensor.data = pool_copy(in->memory, in->bytes + 2, tensor.bytes);
    float *values = POOL_ARRAY(in->memory, float, tensor.shape[0] * tensor.shape[1]);
    if (tensor.data && values)
        model_read_rows(in->context, &tensor, 0, type.row_group, values);
}

static void read_safetensors(const input *in) {
    safetensors_file file;
    bool ok = safetensors_open(in->context, in->path, &file);
    for (size_t i = 0; ok && i < file.tensor_count; i++) {
        const safetensors_tensor *tensor = &file.tensors[i];
        uint64_t count = MIN(tensor->elements, FEW);
        safetensors_read_floats(in->context, tensor, tensor->elements - count, count, (float[FEW]){0});
    }
    safetensors_close(&file);
    if (ok)
        pointer_head_load(in->memory, in->path, 0, &(pointer_head){0});
}

static void read_imatrix(const input *in) {
    imatrix matrix;
    if (imatrix_open(in->context, in->path, 0, &matrix)) {
        imatrix_last_layer(&matrix);
        imatrix_file_bytes(&matrix);
    }
    imatrix_free(&matrix);
}

static void read_recipe(const input *in) {
    recipe rules;
    const recipe_rule *rule = NULL;
    if (recipe_load(in->context, in->path, &rules))
        recipe_match_in_model(&rules, false, "blk.1.attn_q.weight", &rule);
    recipe_free(&rules);
}

static void read_base_file(const input *in) {
    base_file file;
    if (base_file_open(in->context, in->path, &file)) {
        base_file_shape shape = file.shape;
        int64_t count = MIN(shape.vocabulary, FEW);
        panel_hash_tokens(in->context, base_file_row(&file, shape.rows - 1), &(digest){0});
        base_file_decode(base_file_record(&file, shape.rows - 1, shape.row_length - 2), shape.vocabulary - count, count,
                         (float[FEW]){0});
    }
    base_file_close(&file);
}

/* fuzz/seeds.c writes dumps of this row. */
static void read_dump_at(const input *in, const char *path) {
    digest hash;
    dump_row row = {.id = "a", .token_hash = &hash, .tokens = {(const int32_t[]){0, 1, 2}, 3}};
    logit_dump dump;
    panel_hash_tokens(in->context, row.tokens, &hash);
    dump_open(in->context, path, &row, 1, 4, &dump);
    dump_close(&dump);
}

static void read_dump_plan(const input *in) {
    read_dump_at(in, in->path);
}

static void read_dump_folder(const input *in) {
    read_dump_at(in, ".");
}

static const tokenizer *tiny_tokenizer(const input *in) {
    static tokenizer *words;
    model_file model = {0};
    if (!words && !(model_open(in->context, "model.gguf", MODEL_HEADER_ONLY, &model) &&
                    (words = tokenizer_open(in->context, &model))))
        abort();
    model_close(&model);
    return words;
}

static void read_records(const input *in) {
    /* The input's size chooses the options. */
    const panel_request request = {.sources = {&in->path, 1},
                                   .row_length = 8,
                                   .pack = in->size % 2,
                                   .fields = {(const char *[]){"tools"}, in->size % 3 == 0}};
    model_file model;
    corpus texts = {0};
    bool ok = model_open(in->context, "model.gguf", MODEL_HEADER_ONLY, &model) &&
              corpus_open(in->context, &model, &request, FEW, &texts) && sources_read(&texts);
    /* A chat would start a server, so its JSON goes on as text. */
    for (size_t i = 0; ok && i < texts.read.count; i++)
        texts.read.documents[i].form = MIN(texts.read.documents[i].form, AS_TEXT);
    text_stream stream = text_stream_of(in->context, "a.ids", in->bytes);
    if (ok && corpus_tokenize(&texts, tiny_tokenizer(in)))
        corpus_cut_blocks(&texts, texts.row_length - 1);
    else if (texts.request)
        decimal_ids_read(&texts, &(source_file){.path = "a.ids", .name = "a"}, &stream);
    corpus_free(&texts);
    model_close(&model);
}

/* A changed byte would only ever meet the first seal, so that seal is made anew. */
static void read_capture(const input *in) {
    model_file file;
    capture stored = {0};
    digest seal;
    const model_tensor *seals =
        model_open(in->context, in->path, MODEL_WITH_DATA, &file) ? model_find_tensor(&file, "capture.sha256") : NULL;
    FILE *same = seals && seals->bytes >= sizeof seal.hex ? fopen(in->path, "r+be") : NULL;
    if (same) {
        long offset = seals->data - file.parts[0].bytes;
        if (hash_bytes(in->context, in->bytes, offset, &seal) && fseek(same, offset, SEEK_SET) == 0)
            fputs(seal.hex, same);
        fclose(same);
        capture_open(in->context, &file, &stored);
    }
    capture_close(&stored);
    model_close(&file);
}

static void read_rule(const input *in) {
    rule_load(in->memory, in->path, &(gate_rule){0});
}

static void read_answers(const input *in) {
    answers_load(in->memory, in->path, &(answer_file){0});
}

static void read_decisions(const input *in) {
    decision_list list;
    if (decisions_load(in->memory, in->path, tiny_tokenizer(in), &list))
        decisions_as_panel(in->memory, list, &(panel){0});
}

static void read_server_log(const input *in) {
    server_log log = {0};
    if (server_log_parse(in->context, in->path, in->bytes, in->size, &log))
        server_log_fill(&log, &(snug_serving){0});
}

const harness FILE_HARNESSES[] = {
    {"gguf", read_gguf, "input.gguf"},
    {"blocks", read_blocks, "input.bin"},
    {"safetensors", read_safetensors, "input.safetensors"},
    {"imatrix_gguf", read_imatrix, "input.gguf"},
    {"imatrix_dat", read_imatrix, "input.dat"},
    {"recipe", read_recipe, "input.txt"},
    {"base_file", read_base_file, "input.bin"},
    {"dump_plan", read_dump_plan, "input.json"},
    {"dump_folder", read_dump_folder, "logits_0.safetensors"},
    {"records", read_records, "input.jsonl"},
    {"capture", read_capture, "input.ref"},
    {"rule", read_rule, "input.json"},
    {"answers", read_answers, "input.jsonl"},
    {"decisions", read_decisions, "input.jsonl"},
    {"server_log", read_server_log, "input.log"},
    {0},
};
