/* Generating a model's replies to decision rows, and what a reply means. */
#include "gate/decisions/expected.h"

#include "base/blank_ends.h"
#include "base/limited_json.h"
#include "engine/chat_parser.h"
#include "engine/generation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *keep_trimmed(pool *memory, const char *start, size_t length) {
    start = without_blank_ends(start ? start : "", &length);
    return pool_string(memory, start, length);
}

/* A copy in which 2.0 is 2, and no member is null. NULL if memory runs out. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the JSON, which its parser bounds. */
static json_t *normalised(json_t *value) {
    double real = json_real_value(value);
    if (json_is_real(value) && real == rint(real) && fabs(real) < 1e15)
        return json_integer((json_int_t)real);
    if (!json_is_array(value) && !json_is_object(value))
        return json_incref(value);
    json_t *copy = json_is_array(value) ? json_array() : json_object(), *member = NULL;
    const char *key = NULL;
    bool ok = true;
    for (size_t i = 0; i < json_array_size(value); i++)
        ok &= json_array_append_new(copy, normalised(json_array_get(value, i))) == 0;
    json_object_foreach(value, key, member) {
        ok &= json_is_null(member) || json_object_set_new(copy, key, normalised(member)) == 0;
    }
    return result_finish(copy, ok);
}

static bool fits_a_tool(const json_t *tools, const json_t *name, const json_t *arguments) {
    for (size_t i = 0; json_is_object(arguments) && i < json_array_size(tools); i++) {
        const json_t *tool = json_object_get(json_array_get(tools, i), "function");
        const json_t *required = result_get(tool, "parameters.required");
        bool fits = json_equal(json_object_get(tool, "name"), name);
        for (size_t k = 0; fits && k < json_array_size(required); k++)
            fits = json_object_get(arguments, json_string_value(json_array_get(required, k))) != NULL;
        if (fits)
            return true;
    }
    return false;
}

/* NAME(ARGUMENTS), with the keys in order. */
static const char *spell_call(pool *memory, const json_t *call, const json_t *tools, bool *is_valid) {
    json_t *name = result_get(call, "function.name"), *given = result_get(call, "function.arguments");
    json_t *parsed = limited_json_load_string(json_string_value(given), 0, NULL);
    json_t *arguments = normalised(parsed ? parsed : given);
    char *dumped = json_dumps(arguments, JSON_SORT_KEYS | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    *is_valid &= fits_a_tool(tools, name, parsed ? parsed : given);
    const char *spelled =
        pool_format(memory, "%s(%s)", json_is_string(name) ? json_string_value(name) : "", dumped ? dumped : "");
    free(dumped);
    json_decref(arguments);
    json_decref(parsed);
    return spelled;
}

static int compare_strings(const void *first, const void *second) {
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

/* The calls of one reply run side by side, so their order means nothing. */
static bool read_calls(pool *memory, const json_t *calls, const json_t *tools, reply *out) {
    size_t count = json_array_size(calls);
    const char **spelled = POOL_ARRAY(memory, const char *, count);
    out->calls_are_valid = true;
    for (size_t i = 0; spelled && i < count; i++)
        spelled[i] = spell_call(memory, json_array_get(calls, i), tools, &out->calls_are_valid);
    if (!spelled || memory->failed)
        return false;
    qsort(spelled, count, sizeof *spelled, compare_strings);
    text joined = {0};
    for (size_t i = 0; i < count; i++)
        text_printf(&joined, "%s%s", i ? " " : "", spelled[i]);
    out->calls =
        joined.failed ? fail_null_out_of_memory(memory->context) : pool_string(memory, joined.bytes, joined.length);
    text_free(&joined);
    return out->calls;
}

bool reply_from_message(pool *memory, const json_t *message, const json_t *tools, reply *out) {
    const json_t *content = json_object_get(message, "content"), *calls = json_object_get(message, "tool_calls");
    text words = {0};
    text_printf(&words, "%s", json_is_string(content) ? json_string_value(content) : "");
    for (size_t i = 0; i < json_array_size(content); i++)
        text_printf(&words, "%s", snug_result_string(json_array_get(content, i), "text"));
    out->content =
        words.failed ? fail_null_out_of_memory(memory->context) : keep_trimmed(memory, words.bytes, words.length);
    text_free(&words);
    return out->content && (!json_array_size(calls) || read_calls(memory, calls, tools, out));
}

const char *reply_meaning(const reply *said) {
    return said->calls ? said->calls : said->content ? said->content : said->text;
}

/* A bare prompt's text goes on and on, so a line that is expected ends with the line. */
static bool keep_text(pool *memory, const decision *row, const generated_reply *made, reply *out) {
    size_t length = made->length;
    const char *start = without_blank_ends(made->text, &length);
    const char *line_end = row->chat || strchr(row->expected.content, '\n') ? NULL : strchr(start, '\n');
    out->text = keep_trimmed(memory, start, line_end ? (size_t)(line_end - start) : length);
    out->content = row->chat ? NULL : out->text;
    out->stopped = made->stopped || line_end;
    return out->text;
}

static bool can_be_parsed(const decision *row, const generated_reply *made) {
    size_t at = 0;
    for (size_t step = 1; step && at < made->length && made->text[at]; at += step)
        step = utf8_character_length(made->text + at, made->length - at);
    return row->chat && made->stopped && at == made->length;
}

static bool parse_reply(pool *memory, chat_parser *parser, const decision *row, size_t index, reply *out) {
    json_t *request = limited_json_parse(memory->context, row->chat, strlen(row->chat), 0);
    json_t *message = request ? chat_parse(parser, request, index) : NULL;
    bool ok = message &&
              (json_is_null(message) || reply_from_message(memory, message, json_object_get(request, "tools"), out));
    json_decref(message);
    json_decref(request);
    return ok || fail_within(memory->context, "row %s", row->label.id);
}

static answer *understand(pool *memory, decision_list list, const generated_reply *made, const tokenizer *words) {
    answer *answers = POOL_ARRAY(memory, answer, list.count);
    reply *replies = POOL_ARRAY(memory, reply, list.count);
    const char **texts = POOL_ARRAY(memory, const char *, list.count);
    if (memory->failed)
        return NULL;
    for (size_t i = 0; i < list.count; i++)
        texts[i] = can_be_parsed(&list.rows[i], &made[i]) ? made[i].text : NULL;
    chat_parser *parser = chat_parser_open(words, (snug_strings){texts, list.count});
    bool ok = parser;
    for (size_t i = 0; ok && i < list.count; i++) {
        answers[i].said = &replies[i];
        ok = context_progress(memory->context, "parsing the replies", (double)i / (double)list.count) &&
             keep_text(memory, &list.rows[i], &made[i], &replies[i]) &&
             (!texts[i] || parse_reply(memory, parser, &list.rows[i], i, &replies[i]));
    }
    chat_parser_close(parser);
    return ok ? answers : NULL;
}

answer *decisions_generate(pool *memory, decision_list list, const model_file *model, const tokenizer *words,
                           const model_arithmetic *how, const char *phase) {
    pool scratch = {.context = memory->context};
    generation_prompt *prompts = POOL_ARRAY(&scratch, generation_prompt, list.count);
    for (size_t i = 0; prompts && i < list.count; i++)
        prompts[i] = (generation_prompt){list.rows[i].prompt, list.rows[i].most_tokens};
    generation_job job = {prompts, list.count, how->session, .phase = phase};
    job.settings.blas = how->activations == ACTIVATIONS_FLOAT && engine_uses_blas();
    const generated_reply *made = prompts ? generate_replies(&scratch, model, words, &job) : NULL;
    answer *answers = made ? understand(memory, list, made, words) : NULL;
    pool_free(&scratch);
    return answers;
}
