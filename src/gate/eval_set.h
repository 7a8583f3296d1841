/* An evaluation set: rows with the reference's answers to them, be they running text or decisions. */
#pragma once

#include "gate/decisions/decision.h"

/* The caller keeps alive all that it points to. */
typedef struct {
    pool *memory;
    const panel *rows;       /* for decisions, their labels and any prompts */
    const model_file *model; /* the reference, if it can run */
    model_arithmetic how;

    bool of_text;
    side *reference;
    int64_t from;

    const answer *answers;   /* the reference's, for each row; NULL for running text */
    decision_list decisions; /* empty where both sides are stored */
    const tokenizer *words;
    const pointer_head *head;
} eval_set;

/* Sets `rows` from `decisions`, or else from the stored reference. */
bool eval_set_label_rows(eval_set *set, const answer_file *stored);
/* Sets `answers` from the stored reference or, if that is NULL, by running `model`. */
bool eval_set_find_answers(eval_set *set, const answer_file *stored);
/* Before the long work: refuses a rule that these rows cannot decide. */
bool eval_set_check_rule(const eval_set *set, const gate_rule *rule);
/* The model's answer to each decision. */
const answer *eval_set_run(pool *memory, const eval_set *set, const model_file *model, const model_arithmetic *how,
                           const char *phase);
/* Of two sides' answers, each for every row. */
bool eval_set_compare(pool *memory, const eval_set *set, const answer *reference, const answer *candidate,
                      evidence *out);
/* Loads the pointer head, if there is one, and refuses rows that need a missing one. */
bool eval_set_load_head(eval_set *set, const snug_decision_options *options, json_t *result);

/* Some of an evaluation set's rows, and the tokens that a model reads for them. */
typedef struct {
    const size_t *rows;
    size_t count;
    decision_list decisions;
    const panel *inputs; /* sides for this part lie over these rows ... */
    const size_t *read;  /* ... and must run these of them */
    size_t read_count;
} eval_subset;

/* `rows` may be NULL for the first `count`. */
bool eval_subset_make(pool *memory, const eval_set *set, const size_t *rows, size_t count, eval_subset *out);
/* Of decisions: an answer for each row of the evaluation set, missing outside the part. */
const answer *eval_subset_answer(pool *memory, const eval_set *set, const eval_subset *part, side *model,
                                 const char *phase);
/* `reference` is NULL for the evaluation set's own. */
bool eval_subset_score(pool *memory, const eval_set *set, const eval_subset *part, side *reference, side *candidate,
                       const char *phase, evidence *out);
