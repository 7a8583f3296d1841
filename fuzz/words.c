/* What a user types: the input is a command line, a word to a line. No command is run. */
#include "harness.h"

#include "base/http.h"
#include "fit/target.h"
#include "ledger/settings.h"
#include "serving_flags.h"
#include "source/source.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_WORDS = 32 };

static void read_serving(const input *in, const snug_serving *given) {
    server_settings settings;
    if (settings_resolve(in->memory, given, 4096, 8, &settings))
        settings_arguments(in->memory, &settings, "model.gguf");
}

static void read_command(const input *in, int count, char **words) {
    int length = 0;
    const command *chosen = command_find(count, words, &length);
    if (!chosen) {
        command_explain_unknown(count, words);
        return;
    }
    common_options common = {.own_words = POOL_ARRAY(in->memory, const char *, count)};
    char *options = pool_alloc(in->memory, chosen->options_size, 1);
    if (flags_parse(chosen, count - length, words + length, &common, options) && chosen->more_flags == SERVING_FLAGS)
        read_serving(in, (const snug_serving *)(options + chosen->more_offset));
    flags_release(chosen, options);
}

static model_file one_tensor(const input *in) {
    const model_tensor tensor = {"blk.0.attn_q.weight", tensor_type_of(GGML_TYPE_F32), 2, {256, 4, 1, 1}, 4096, NULL};
    return (model_file){.tensors = pool_copy(in->memory, &tensor, sizeof tensor), .tensor_count = 1};
}

/* As the values that the library takes apart. */
static void read_value(const input *in, const char *word) {
    model_file model = one_tensor(in);
    plan_make(in->memory, &model, NULL, &(plan_limits){.types = word}, &(plan){0});
    if (strstr(word, "://"))
        http_close(http_open(in->context, word, word));
    else if (strchr(word, '/'))
        source_short_name(in->memory, word);
}

static void read_flags(const input *in) {
    char *words[MOST_WORDS], *rest = pool_string(in->memory, in->bytes, in->size);
    int count = 0;
    for (; rest && count < MOST_WORDS; count++)
        words[count] = pool_format(in->memory, "%s", strsep(&rest, "\n"));
    if (count == 1)
        read_value(in, words[0]);
    if (count)
        read_command(in, count, words);
}

/* Alone, and in lists of bytes and of bits per weight. */
static void read_size(const input *in) {
    snug_parse_size(in->bytes, &(uint64_t){0});
    target_read_sizes(in->memory, &(snug_fit_options){.sizes = in->bytes}, UINT64_C(1) << 30, &(fit_target){0});
    target_read_sizes(in->memory, &(snug_fit_options){.bits_per_weight = in->bytes}, UINT64_C(1) << 30,
                      &(fit_target){0});
}

const harness WORD_HARNESSES[] = {
    {"flags", read_flags, "input.txt"},
    {"size", read_size, "input.txt"},
    {0},
};
