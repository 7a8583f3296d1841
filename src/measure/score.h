/* Scoring candidates against a reference: a few values for each position, kept so that summary.h can pool them. */
#pragma once

#include "measure/side.h"

/* Of a row of T tokens, positions `from` to T - 2 are scored: those with a next token. Where a row has replies, only
 * the positions that predict them count. */
typedef struct {
    const panel *rows;
    const size_t *selection; /* the rows to score, in this order; NULL: all */
    size_t selected;
    int64_t from;
    const char *phase; /* for progress; NULL shows none */
    bool is_split;     /* between the ranks, which all make the request; only the leader gets the scores */
    double progress_before, progress_after; /* the shares of the phase that are not this request's */
} score_request;

typedef struct {
    float kld;                          /* KL(reference ‖ candidate) in nats; infinite if the candidate has a zero */
    float reference_nll, candidate_nll; /* of the next token */
    float confidence, margin;           /* the reference's top probability, and its lead over the second */
    float cosine;                       /* of the final hidden states; NaN where a side has none */
    int32_t reference_top, candidate_top;
    float top5; /* the share of the reference's five likeliest tokens that are among the candidate's five */
} position_score;

typedef struct {
    size_t row; /* of the panel */
    int64_t count;
    const position_score *positions; /* [count]: see scores_position */
} row_scores;

typedef struct scores {
    const panel *source;
    int64_t from;
    row_scores *rows; /* those with a scored position */
    size_t row_count;
    int64_t positions;
    const struct scores *whole; /* where rows have replies: the same at every position */
} scores;

/* Fills out[count] in `memory`. A NaN is an ERROR_NOT_FINITE that lies in the side's name. */
bool score_sides(pool *memory, const score_request *request, side *reference, side *const *candidates, size_t count,
                 scores *out);

/* The candidate's probability of the next token, minus the reference's. */
double score_probability_change(const position_score *at);
/* Where in its row a score lies. */
int64_t scores_position(const scores *scored, const row_scores *row, int64_t index);
/* The other way. NULL if that position does not count. */
const position_score *scores_at(const scores *scored, const row_scores *row, int64_t position);
/* By its index in the panel. NULL if it was not scored. */
const row_scores *scores_find_row(const scores *scored, size_t row);
/* The mean KLD. */
double scores_kld(const scores *scored);
double row_scores_kld(const row_scores *row);
/* How many logits of each position a worker holds for a side. */
int64_t score_tokens_at_once(const snug_context *context);
