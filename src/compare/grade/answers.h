/* A model's greedy answers to the questions, how each ends, and which endings are a file's own fault. */
#pragma once

#include "compare/grade/questions.h"

typedef enum { ANSWER_STOPS, ANSWER_IS_CUT, ANSWER_LOOPS } answer_ending;

typedef struct {
    const char *text; /* need not be valid UTF-8 */
    int64_t tokens;
    answer_ending ending;
} answer;

typedef enum { FAULT_NONE, FAULT_LOOPS, FAULT_RUNS_ON } answer_fault;

/* Whether its last 24 tokens or more are one passage, said at least twice. */
bool reply_loops(token_row reply);
answer_fault answer_find_fault(answer original, answer own);

/* One for each question, in `memory`. `originals` is NULL for the original itself; where that stopped, a file gets
 * ample time to stop too. */
answer *answers_generate(pool *memory, const model_file *model, session_settings settings,
                         const question_set *questions, const answer *originals);
