#include "engine/chat/template_model.h"

#include "format/model_writer.h"

#include <jansson.h>
#include <llama.h>
#include <string.h>

enum { WIDTH = 8, BYTES = 256, VOCABULARY = BYTES + 2 };

/* Some templates print today's date, and a panel must be the same tomorrow. For them it is 1 January 2026. */
static const char FIXED_DATE[] =
    "{% macro strftime_now(form) %}{{ form | replace('%F', '%Y-%m-%d') | replace('%Y', '2026') | replace('%y', '26')"
    " | replace('%m', '01') | replace('%B', 'January') | replace('%b', 'Jan') | replace('%d', '01')"
    " | replace('%-d', '1') | replace('%-m', '1') | replace('%e', ' 1') | replace('%A', 'Thursday')"
    " | replace('%a', 'Thu') | replace('%H', '00') | replace('%M', '00') | replace('%S', '00') }}{% endmacro %}\n";

static void set_template(model_writer *writer, const char *key, const char *source) {
    if (source && strstr(source, "strftime_now"))
        source = pool_format(&writer->memory, "%s%s", FIXED_DATE, source);
    if (source)
        model_set_string(writer, key, source);
}

/* libllama refuses a spelling that comes twice. Gives the size of the vocabulary. */
static int32_t add_sayings(pool *memory, template_sayings sayings, const char **spellings, int32_t *kinds) {
    json_t *known = json_object();
    int32_t count = VOCABULARY;
    bool ok = true;
    for (int32_t i = 0; i < VOCABULARY; i++)
        ok &= json_object_set_new_nocheck(known, spellings[i], json_integer(i)) == 0;
    for (size_t i = 0; ok && i < sayings.texts.count; i++) {
        const char *said = sayings.texts.items[i];
        if (!said || !*said)
            continue;
        if (!json_object_get(known, said)) {
            ok = json_object_set_new_nocheck(known, said, json_integer(count)) == 0;
            spellings[count] = said;
            kinds[count++] = LLAMA_TOKEN_TYPE_NORMAL;
        }
        sayings.tokens[i] = (int32_t)json_integer_value(json_object_get(known, said));
    }
    json_decref(known);
    memory->failed |= !(ok || fail_out_of_memory(memory->context));
    return count;
}

/* Gives its size. */
static int32_t set_vocabulary(model_writer *writer, const tokenizer *words, template_sayings sayings) {
    const char **spellings = POOL_ARRAY(&writer->memory, const char *, VOCABULARY + sayings.texts.count);
    int32_t *kinds = POOL_ARRAY(&writer->memory, int32_t, VOCABULARY + sayings.texts.count);
    if (!spellings || !kinds)
        return 0;
    for (int i = 0; i < VOCABULARY; i++) {
        spellings[i] = pool_format(&writer->memory, i < BYTES ? "<0x%02X>" : "<unused %d>", i);
        kinds[i] = i < BYTES ? LLAMA_TOKEN_TYPE_BYTE : LLAMA_TOKEN_TYPE_UNUSED; /* which spells nothing */
    }
    text_ends ends = tokenizer_ends(words);
    const int32_t ids[] = {ends.bos, ends.eos};
    for (int i = 0; i < (ends.bos == ends.eos ? 1 : 2); i++) {
        text piece = {0};
        tokenizer_decode(words, &ids[i], ids[i] != NO_TOKEN, &piece);
        if (piece.length) {
            spellings[BYTES + i] = pool_string(&writer->memory, piece.bytes, piece.length);
            kinds[BYTES + i] = LLAMA_TOKEN_TYPE_CONTROL;
        }
        text_free(&piece);
    }
    if (writer->memory.failed)
        return 0;
    int32_t count = add_sayings(&writer->memory, sayings, spellings, kinds);
    model_set_string(writer, "tokenizer.ggml.model", "llama");
    model_set_strings(writer, "tokenizer.ggml.tokens", (snug_strings){spellings, count});
    model_set_array(writer, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, kinds, count, sizeof *kinds);
    model_set_u32(writer, "tokenizer.ggml.bos_token_id", BYTES);
    model_set_u32(writer, "tokenizer.ggml.eos_token_id", BYTES + (ends.bos != ends.eos));
    model_set_bool(writer, "tokenizer.ggml.add_bos_token", ends.adds_bos);
    model_set_bool(writer, "tokenizer.ggml.add_eos_token", ends.adds_eos);
    return count;
}

static void describe_one_block(model_writer *writer, int32_t vocabulary) {
    const struct {
        const char *name;
        int64_t rows; /* 0 for a vector */
    } tensors[] = {
        {"token_embd.weight", vocabulary}, {"output_norm.weight", 0},           {"blk.0.attn_norm.weight", 0},
        {"blk.0.attn_q.weight", WIDTH},    {"blk.0.attn_k.weight", WIDTH},      {"blk.0.attn_v.weight", WIDTH},
        {"blk.0.ffn_norm.weight", 0},      {"blk.0.attn_output.weight", WIDTH}, {"blk.0.ffn_gate.weight", WIDTH},
        {"blk.0.ffn_up.weight", WIDTH},    {"blk.0.ffn_down.weight", WIDTH}};
    model_set_string(writer, "general.architecture", "llama");
    model_set_u32(writer, "llama.context_length", TEMPLATE_MODEL_CONTEXT);
    model_set_u32(writer, "llama.block_count", 1);
    model_set_u32(writer, "llama.embedding_length", WIDTH);
    model_set_u32(writer, "llama.feed_forward_length", WIDTH);
    model_set_u32(writer, "llama.attention.head_count", 1);
    model_set_f32(writer, "llama.attention.layer_norm_rms_epsilon", 1e-5F);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        model_add_tensor(writer, tensors[i].name, GGML_TYPE_F32, tensors[i].rows ? 2 : 1,
                         (int64_t[]){WIDTH, tensors[i].rows});
}

bool template_model_write(const tokenizer *words, bool with_templates, template_sayings sayings, output_file *file) {
    model_writer writer = {.memory = {.context = tokenizer_context(words)}};
    describe_one_block(&writer, set_vocabulary(&writer, words, sayings));
    if (with_templates) {
        set_template(&writer, "tokenizer.chat_template", tokenizer_chat_template(words, NULL));
        set_template(&writer, "tokenizer.chat_template.tool_use", tokenizer_chat_template(words, "tool_use"));
    }
    bool ok = model_write_header(&writer, file) && output_resize(file, model_writer_file_bytes(&writer));
    model_writer_free(&writer);
    return ok;
}
