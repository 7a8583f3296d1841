/* Probabilities of options: reading them from other runtimes, and comparing two sides' answers. */
#include "gate/decisions/decision.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

/* Half precision can put a probability this far past 1. */
static const double LARGEST_PROBABILITY = 1.002;

bool answers_are_in(const char *path) {
    if (!file_is_ordinary(path))
        return false;
    char start[1 << 16] = {0};
    size_t length = file_peek(path, start, sizeof start - 1);
    const char *first = string_skip_blanks(start);
    /* A runtime that crashed leaves an empty file, whose rows are all missing. */
    return first == start + length || (*first == '{' && strstr(first, "\"probs\""));
}

typedef struct {
    pool *memory;
    answer_file *file;
    json_t *by_id;
} answer_reader;

static bool read_probs(pool *memory, const json_t *listed, answer *out) {
    size_t count = json_array_size(listed);
    if (count < 2 || count > DECISION_MAX_OPTIONS)
        return fail(memory->context, "`probs` must be an array of 2 to %d probabilities", DECISION_MAX_OPTIONS);
    double *probs = POOL_ARRAY(memory, double, count);
    for (size_t i = 0; probs && i < count; i++) {
        const json_t *value = json_array_get(listed, i);
        if (!json_is_number(value) && !json_is_null(value))
            return fail(memory->context, "`probs` must hold numbers");
        probs[i] = json_is_null(value) ? NAN : json_number_value(value);
        if (probs[i] < 0 || probs[i] > LARGEST_PROBABILITY)
            return fail(memory->context, "%g is no probability; `probs` takes neither logits nor percentages",
                        probs[i]);
    }
    *out = (answer){probs, .count = (int64_t)count};
    return probs;
}

static bool stated_names_differ(const char *first, const char *second, const char *unstated) {
    return strcmp(first, unstated) != 0 && strcmp(second, unstated) != 0 && strcmp(first, second) != 0;
}

/* Ids that are only counted up can meet by chance, and then the rest of the label shows it. */
static bool require_same_row(snug_context *context, const row_label *here, const row_label *there, const char *where) {
    bool in_source = stated_names_differ(here->domain, there->domain, DECISION_DEFAULT_SOURCE);
    return !(in_source || stated_names_differ(here->document, there->document, here->id)) ||
           fail(context, "row '%s' has the %s '%s' here and '%s' in %s; an id must name the same row everywhere",
                here->id, in_source ? "source" : "document", in_source ? here->domain : here->document,
                in_source ? there->domain : there->document, where);
}

static bool read_answer(void *user, const json_t *record, row_label label) {
    answer_reader *reader = user;
    answer_file *file = reader->file;
    answer given = {0};
    const char *schema = snug_result_string(record, "schema");
    if (schema && strncmp(schema, "snug.", strlen("snug.")) == 0 && strcmp(schema, GATE_ROW_SCHEMA) != 0)
        return fail(reader->memory->context, "its schema is '%s', and this snug reads " GATE_ROW_SCHEMA, schema);
    if (!read_probs(reader->memory, json_object_get(record, "probs"), &given))
        return false;
    const json_t *index = json_object_get(reader->by_id, label.id);
    if (index) {
        answer first = file->answers[json_integer_value(index)];
        file->repeats++;
        file->unequal_repeats +=
            first.count != given.count || memcmp(first.probs, given.probs, given.count * sizeof(double)) != 0;
        return require_same_row(reader->memory->context, &label, &file->labels[json_integer_value(index)],
                                "an earlier line");
    }
    if (!(file->labels = pool_grow(reader->memory, file->labels, file->count, sizeof label)) ||
        !(file->answers = pool_grow(reader->memory, file->answers, file->count, sizeof given)))
        return false;
    file->labels[file->count] = label;
    file->answers[file->count] = given;
    return json_object_set_new(reader->by_id, label.id, json_integer((json_int_t)file->count++)) == 0 ||
           fail_out_of_memory(reader->memory->context);
}

bool answers_load(pool *memory, const char *path, answer_file *out) {
    *out = (answer_file){.path = path};
    answer_reader reader = {memory, out, json_object()};
    bool ok = decision_records_read(memory, path, true, read_answer, &reader);
    json_decref(reader.by_id);
    return ok;
}

bool answers_check_rows(pool *memory, const answer_file *file, const row_label *labels, size_t count,
                        const char *owner) {
    if (!file->count)
        return true;
    const size_t *matches = labels_match(memory, file->labels, file->count, labels, count);
    size_t strangers = 0, first = 0;
    for (size_t i = 0; matches && i < file->count; i++) {
        if (matches[i] == SIZE_MAX)
            first = strangers++ ? first : i;
        else if (!require_same_row(memory->context, &file->labels[i], &labels[matches[i]], owner))
            return fail_within(memory->context, "%s", file->path);
    }
    return matches &&
           (!strangers ||
            fail(memory->context, "%s lacks %zu of the %zu rows of %s, such as '%s'; both must hold the same rows",
                 owner, strangers, file->count, file->path, file->labels[first].id));
}

answer *answers_for_rows(pool *memory, const answer_file *file, const panel *rows) {
    const size_t *matches = labels_match(memory, rows->labels, rows->count, file->labels, file->count);
    answer *answers = matches ? POOL_ARRAY(memory, answer, rows->count) : NULL;
    for (size_t i = 0; answers && i < rows->count; i++)
        if (matches[i] != SIZE_MAX)
            answers[i] = file->answers[matches[i]];
    return answers;
}

static double total_of(answer given) {
    double total = 0;
    for (int64_t i = 0; i < given.count; i++)
        total += given.probs[i];
    return total;
}

/* All zeros, as a dead accelerator gives, normalise to NaN. */
bool answer_is_finite(answer given) {
    return given.said || (given.probs && total_of(given) > 0);
}

static int32_t likeliest(answer given) {
    int32_t top = 0;
    for (int32_t i = 1; i < given.count; i++)
        top = given.probs[i] > given.probs[top] ? i : top;
    return top;
}

static void compare_answers(answer p, answer q, position_score *score, option_change *change) {
    double p_total = total_of(p), q_total = total_of(q), kld = 0, second = 0;
    int32_t top = likeliest(p);
    for (int64_t i = 0; i < p.count; i++) {
        double moved = fabs(q.probs[i] - p.probs[i]), share = p.probs[i] / p_total;
        change->abs_max = MAX(change->abs_max, moved);
        change->abs_mean += moved / (double)p.count;
        kld += share > 0 ? share * log(share / (q.probs[i] / q_total)) : 0;
        second = i == top ? second : MAX(second, p.probs[i]);
    }
    *score = (position_score){.kld = MAX(0, kld),
                              .reference_nll = -log(p.probs[top] / p_total),
                              .candidate_nll = -log(q.probs[top] / q_total),
                              .confidence = p.probs[top] / p_total,
                              .margin = p.probs[top] - second,
                              .cosine = NAN,
                              .reference_top = top,
                              .candidate_top = likeliest(q)};
}

/* The two replies count as options, of which each side is sure. */
static position_score compare_replies(const reply *first, const reply *second) {
    bool same = first->stopped == second->stopped && strcmp(reply_meaning(first), reply_meaning(second)) == 0;
    return (position_score){.margin = 1, .cosine = NAN, .candidate_top = !same};
}

bool answers_compare(pool *memory, const panel *rows, const answer *reference, const answer *candidate, evidence *out) {
    position_score *positions = POOL_ARRAY(memory, position_score, rows->count);
    option_change *changes = POOL_ARRAY(memory, option_change, rows->count);
    *out = (evidence){{.source = rows, .rows = POOL_ARRAY(memory, row_scores, rows->count)}, .options = changes};
    if (!positions || !changes || !out->scored.rows)
        return false;
    for (size_t i = 0; i < rows->count; i++) {
        if (!answer_is_finite(reference[i]) || !answer_is_finite(candidate[i]))
            continue;
        if (reference[i].count != candidate[i].count)
            return fail(memory->context, "row '%s' has %lld options on one side and %lld on the other",
                        rows->labels[i].id, (long long)reference[i].count, (long long)candidate[i].count);
        if (reference[i].said && candidate[i].said)
            positions[i] = compare_replies(reference[i].said, candidate[i].said);
        else
            compare_answers(reference[i], candidate[i], &positions[i], &changes[i]);
        out->scored.rows[out->scored.row_count++] = (row_scores){i, 1, &positions[i]};
        out->scored.positions++;
    }
    return true;
}
