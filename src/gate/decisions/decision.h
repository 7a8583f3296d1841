/* Decision rows: a prompt with options, and the probabilities that a model or another runtime gives them. Or a prompt
 * with the reply that is expected, and the one that a model generates. docs/gates.md has the formats. */
#pragma once

#include "engine/tokenizer.h"
#include "gate/rules/rule.h"

/* Of the lines of `gate --rows`, which can be read back as answers. */
#define GATE_ROW_SCHEMA "snug.gate_row/1"

/* The `source` of a row that names none. */
#define DECISION_DEFAULT_SOURCE "decisions"

enum { DECISION_MAX_OPTIONS = 1 << 12 };

typedef enum { BY_LABELS, BY_LIKELIHOOD, BY_POINTER, BY_REPLY } decision_scoring;
enum { NO_ANSWER = -1, ANSWER_IS_NO_OPTION = -2 };

/* Expected or generated. Its strings have no white space at their ends. */
typedef struct {
    const char *text;    /* as it was generated */
    const char *content; /* without reasoning and calls; NULL where llama.cpp cannot parse the text */
    const char *calls;   /* equal calls are spelled alike; NULL without any */
    bool stopped;
    bool calls_are_valid; /* each names a tool, and has the arguments that the tool requires */
} reply;

typedef struct {
    row_label label; /* its domain is the row's source, and its hash the prompt's */
    decision_scoring scoring;
    token_row prompt;
    int64_t option_count;
    const token_row *options; /* what follows the prompt: a token each for labels; NULL for a pointer */
    const int64_t *marks;     /* for a pointer: each option's position, then the deciding one */
    int64_t right_option;     /* or NO_ANSWER, or ANSWER_IS_NO_OPTION */
    reply expected;           /* for BY_REPLY, as are the next two */
    int64_t most_tokens;
    const char *chat; /* the request as JSON, without its messages' words; NULL for a bare prompt */
} decision;

typedef struct {
    decision *rows;
    size_t count;
} decision_list;

/* Then all of them do. */
static inline bool decisions_expect_replies(decision_list list) {
    return list.count && list.rows->scoring == BY_REPLY;
}

typedef struct {
    const double *probs; /* NULL for a reply or a missing row; may hold NaN */
    int64_t count;
    const reply *said;
} answer;

/* Probabilities from any runtime. An id that comes again is that row, run again. */
typedef struct {
    const char *path;
    row_label *labels;
    answer *answers;
    size_t count;
    size_t repeats, unequal_repeats;
} answer_file;

/* Calls `each` with the object on every line that is not blank. NaN and Infinity, as Python writes them, arrive as
 * null. Errors gain the file and the line. Unless ids are needed, a row without one is "FILE:LINE". */
typedef bool record_reader(void *user, const json_t *record, row_label label);
bool decision_records_read(pool *memory, const char *path, bool needs_ids, record_reader *each, void *user);

/* Refuses the options that only running text has. */
bool decisions_check_options(snug_context *context, const snug_rows_options *rows);
bool decisions_load(pool *memory, const char *path, const tokenizer *words, decision_list *out);
bool answers_are_in(const char *path);
bool answers_load(pool *memory, const char *path, answer_file *out);
/* Adds the labels of any such file to a list that starts empty. */
bool labels_append(pool *memory, const char *path, row_label **labels, size_t *count);
/* For each of `count` labels, the index of the first row with its id among `others`, or SIZE_MAX. */
size_t *labels_match(pool *memory, const row_label *labels, size_t count, const row_label *others, size_t other_count);
/* Refuses a file that answers a row which is not among `labels`, the rows of `owner`, or that describes one otherwise.
 */
bool answers_check_rows(pool *memory, const answer_file *file, const row_label *labels, size_t count,
                        const char *owner);
/* The file's answer for each row of the panel. */
answer *answers_for_rows(pool *memory, const answer_file *file, const panel *rows);
bool answer_is_finite(answer given);
/* Compares the rows that both sides answered with finite values. */
bool answers_compare(pool *memory, const panel *rows, const answer *reference, const answer *candidate, evidence *out);

/* Those that a side can get for this row. */
unsigned decision_marks(const decision *row);
/* Fills in which side is right, where `found` compares these answers to these rows. */
bool answers_mark(pool *memory, decision_list list, const answer *reference, const answer *candidate, evidence *found);
/* Before the long work: refuses bounds on what these rows cannot give. The list is empty if both sides are stored. */
bool decisions_check_rule(snug_context *context, decision_list list, const gate_rule *rule);

/* From a message in OpenAI's form. `tools` may be NULL. */
bool reply_from_message(pool *memory, const json_t *message, const json_t *tools, reply *out);
/* Its calls, or else its words. */
const char *reply_meaning(const reply *said);
/* Generates in libllama. `phase` may be NULL. */
answer *decisions_generate(pool *memory, decision_list list, const model_file *model, const tokenizer *words,
                           const model_arithmetic *how, const char *phase);

/* z = scale · (Wk h_option + bk) · (Wq h_decide + bq), and the probabilities are softmax(z / temperature). */
typedef struct {
    int64_t width, size;
    const float *query, *query_bias, *key, *key_bias;
    double scale, temperature;
} pointer_head;

/* A `temperature` of 0 takes the file's, or Kev's. */
bool pointer_head_load(pool *memory, const char *path, double temperature, pointer_head *out);
/* z / temperature, from the hidden states at a row's marks. */
void pointer_head_logits(const pointer_head *head, const float *marked, int64_t options, double *logits);

/* The rows of tokens that a model must read: one for each decision, or for each option whose likelihood counts. The
 * panel is not sealed, and lives in `memory`. */
bool decisions_as_panel(pool *memory, decision_list list, panel *out);
/* From a side over that panel. `head` may be NULL where no row needs it, and so may `phase`. */
answer *decisions_answer(pool *memory, decision_list list, side *model, const pointer_head *head, const char *phase);
