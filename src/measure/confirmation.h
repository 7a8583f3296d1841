/* The runtime's word on scores that a replay made: the starts of a few rows run again in libllama, on the kernels that
 * serve the file, in a batch and token by token. The rows are those with the largest activations. For a
 * file with ik_llama.cpp's types, its llama-perplexity runs them. */
#pragma once

#include "measure/score.h"

typedef enum {
    CONFIRMATION_RAN,
    UNCONFIRMED_WITHOUT_TOOLS,
    UNCONFIRMED_ON_THESE_ROWS,
    UNCONFIRMED_ON_DECISIONS
} confirmation_gap;

typedef struct {
    int64_t positions;
    double engine_kld, replay_kld; /* means over those positions. The first is infinite where libllama gave NaN */
    double largest_activation;
    bool agrees; /* true too where nothing ran that could disagree */
    runtime_kind runtime;
    confirmation_gap gap;
} confirmation;

confirmation confirmation_missing(confirmation_gap gap);
/* Why nothing ran, as a clause; NULL if something did. */
const char *confirmation_gap_text(const confirmation *found);

/* Some rows, cut short. It borrows their tokens and labels. */
typedef struct {
    panel rows; /* with the places that they had */
    score_request request;
    double largest_activation;
} excerpt;

/* From the rows that were scored. `peaks` may be NULL. */
bool excerpt_choose(pool *memory, const scores *scored, const row_peak *peaks, const model_file *candidate,
                    excerpt *out);
/* `reference` is the side that `scored` was made against, or its like, and `how` the arithmetic of the candidate. */
bool confirm_scores(const scores *scored, const excerpt *part, side *reference, const model_file *candidate,
                    const model_arithmetic *how, confirmation *out);

/* For rows that were picked for their errors in a replay: libllama may be kinder to them, but not much worse. */
bool worst_rows_agree(const confirmation *found, activation_mode replayed_with);

/* {positions, engine_kld, replay_kld, largest_activation, agrees}, and for ik_llama.cpp {runtime, unconfirmed}. */
json_t *confirmation_to_json(const confirmation *found);
/* A sentence for a disagreement, with its likely cause. */
const char *confirmation_explain(pool *memory, const confirmation *found, activation_mode replayed_with);
