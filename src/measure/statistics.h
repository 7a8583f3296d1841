/* The statistics of a slice of the scored positions. A new one is an entry in STATISTICS, which results and rules read.
 */
#pragma once

#include "measure/slice.h"

/* The ways in which a side can be right about a row that has an answer. */
enum { MARK_RIGHT = 1, MARK_EXACT_TEXT = 2, MARK_VALID_CALLS = 4, MARK_SAME_CALLS = 8 };

/* How a decision's probabilities moved, over all of its options, and which side is right. */
typedef struct {
    double abs_max, abs_mean;
    uint8_t marks, reference_marks, candidate_marks; /* that the row can give, and that each side got */
} option_change;

/* A decision counts as a row with one scored position. */
typedef struct {
    scores scored;
    const option_change *options; /* for each row of the panel; NULL for running text */
    bool of_replies;              /* generated ones, which have no probabilities */
} evidence;

/* A row's |dp|: over a decision's options, or over the next tokens of running text. */
option_change evidence_row_change(const evidence *seen, const row_scores *row);

typedef enum { NOT_BOUNDED, AT_MOST, AT_LEAST, WITHIN } bound_direction; /* WITHIN bounds the magnitude */

enum {
    OF_DECISIONS = 1, /* as well as of running text */
    OF_BANDS = 2,     /* of position or of confidence, as well as of whole rows */
    ONLY_FOR_RULES = 4,
    IS_COUNT = 8,
    ONLY_NEAR_TIES = 16, /* which positions a count takes */
    BUT_NEAR_TIES = 32,
    OF_REPLIES = 64,
};

typedef struct pooling pooling;
typedef struct statistic statistic;
struct statistic {
    const char *key; /* its name in a rule, and its path in a result */
    bound_direction direction;
    double ideal; /* of a model against itself */
    unsigned traits;
    bool (*compute)(pooling *from, const statistic *item, interval *out);
    position_value *value;
    const char *interval_key;    /* NULL unless it has an interval */
    double least, most;          /* that a mean of `value` can be */
    double (*transform)(double); /* of that mean; may be NULL */
    double fraction;             /* of a quantile */
    unsigned mark;               /* if not 0, it is a share of the rows that can give this mark */
};

/* Only the entries that code asks for need a name. */
enum {
    STATISTIC_KLD_MEAN,
    STATISTIC_TOP1,
    STATISTIC_COSINE = 3,
    STATISTIC_ROW_MEAN,
    STATISTIC_KLD_MAX,
    MOST_STATISTICS = 64
};
extern const statistic STATISTICS[];
extern const size_t STATISTIC_COUNT;

typedef struct {
    uint64_t seed;  /* usually BOOTSTRAP_DEFAULT_SEED */
    bool intervals; /* a search that needs only point values saves their time */
    bool breakdowns;
} summary_request;

typedef struct {
    slice_filter filter;
    int64_t positions; /* without any, it has no statistics */
    size_t rows, documents;
    bool has[MOST_STATISTICS];
    interval values[MOST_STATISTICS]; /* in the order of STATISTICS. What is not finite is NaN */
} slice_statistics;

/* `near_tie` is a rule's margin, or NaN where there is no rule. */
bool statistics_compute(snug_context *context, const evidence *seen, slice_filter filter,
                        const summary_request *request, double near_tie, slice_statistics *out);
