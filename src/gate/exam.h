/* An exam: rows with the reference's answers to them, be they running text or decisions. */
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
} exam;

/* Sets `rows` from `decisions`, or else from the stored reference. */
bool exam_set_rows(exam *paper, const answer_file *stored);
/* Sets `answers` from the stored reference or, if that is NULL, by running `model`. */
bool exam_set_answers(exam *paper, const answer_file *stored);
/* Loads the pointer head, if there is one, and refuses rows that need a missing one. */
bool exam_set_head(exam *paper, const snug_decision_options *options, json_t *result);

/* Some of an exam's rows, and the tokens that a model reads for them. */
typedef struct {
    const size_t *rows;
    size_t count;
    decision_list decisions;
    const panel *inputs; /* sides for this part lie over these rows ... */
    const size_t *read;  /* ... and must run these of them */
    size_t read_count;
} exam_part;

/* `rows` may be NULL for the first `count`. */
bool exam_part_make(pool *memory, const exam *paper, const size_t *rows, size_t count, exam_part *out);
/* Of decisions: an answer for each row of the exam, missing outside the part. */
const answer *exam_answer(pool *memory, const exam *paper, const exam_part *part, side *model, const char *phase);
/* `reference` is NULL for the exam's own. */
bool exam_score(pool *memory, const exam *paper, const exam_part *part, side *reference, side *candidate,
                const char *phase, evidence *out);
