/* A side of a comparison: anything that yields logits at the positions of a panel's rows. The logits at position i
 * predict token i + 1. Sides are read a batch of rows, a tile of positions and a chunk of the vocabulary at a time, so
 * that nothing holds row length × vocabulary. Models, panels and replays must outlive the sides made from them. */
#pragma once

#include "engine/session.h"
#include "panel/panel.h"
#include "replay/replay.h"

enum { TILE_POSITIONS = 256, CONFIRMING_TILE_POSITIONS = 40 };

typedef struct {
    size_t row; /* of the panel */
    int64_t first, count;
} position_span;

/* Part of one long row, or several short ones. */
typedef struct {
    const position_span *spans;
    size_t span_count;
    int64_t positions;
} position_tile;

/* The largest input to a product with a weight, in one row. Floats alone, so that ranks can sum them. */
typedef struct {
    float size;
    float position; /* the first that comes within half of that size */
} row_peak;

typedef struct side side;

/* Each kind of side starts its own struct with this one. */
struct side {
    pool memory;
    const char *name;       /* for messages */
    const char *arithmetic; /* in words, for the result */
    const panel *rows;
    const panel *walked; /* during a walk, its rows, which may end early */
    int64_t vocabulary;
    int64_t first_position; /* it holds nothing before this */
    bool clamped;           /* a base file: log-probabilities, with a floor under them */
    int64_t width;          /* 0 without hidden states */
    const float *hidden;    /* the tile's final hidden states, [positions × width] */
    const model_head *head; /* NULL where logits come by other means */
    bool frugal;            /* it lets go of weights and mapped pages after each use */
    bool has_small_tiles;   /* of CONFIRMING_TILE_POSITIONS at most */
    row_peak *peaks;        /* of a replay, for each row of the panel; zeros until that row has run. Or NULL */

    /* Readies these rows. May be NULL. */
    bool (*load)(side *self, const size_t *rows, size_t count);
    /* Readies a tile within the loaded rows. May be NULL. */
    bool (*seek)(side *self, const position_tile *tile);
    /* logits[positions × count] for the tokens from `first` on. Any thread may call it. */
    bool (*logits)(const side *self, const position_tile *tile, int64_t first, int64_t count, float *logits);
    /* Spends up to that many bytes on quicker logits, until it is called with none. May be NULL. */
    bool (*hurry)(side *self, uint64_t allowance);
    /* May be NULL. */
    void (*release)(side *self);
};

/* How a model runs. All zero: by replay, with 8-bit activations. */
typedef struct {
    activation_mode activations;
    uint64_t memory; /* for a replay; 0: all that the context allows */
    bool frugal;     /* see memory_plan.c */
    /* Under a cap that leaves libllama no room for whole rows: the tokens that it has room for, and a cap that would.
     */
    int64_t confirmable_tokens;
    uint64_t cap_for_whole_rows;
    bool engine;
    bool confirms;            /* with `engine`: in small batches, and each row's last tokens one at a time */
    session_settings session; /* its `blas` follows from `activations` */
    route_log *routes;        /* for a replay; may be NULL */
    const char *phase;        /* of side_remember_some; NULL: that of a reference */
} model_arithmetic;

static inline bool runs_in_quantized_kernels(const model_arithmetic *how) {
    return how->engine && how->activations == ACTIVATIONS_Q8;
}

/* Checks the user's words. */
bool arithmetic_parse(snug_context *context, const snug_arithmetic_options *options, model_arithmetic *out);

/* Runs the model whenever it is scored. */
side *side_from_model(snug_context *context, const model_file *model, const panel *rows, const model_arithmetic *how);
/* The same through the caller's replay, with whatever is substituted in it at the time of scoring. */
side *side_from_replay(snug_context *context, const char *name, replay *run, const panel *rows);
/* Replays these rows now and keeps the final hidden states in memory, to be scored against many times. A NULL
 * `selection` stands for the first `count`. */
side *side_remember_some(snug_context *context, const model_file *model, const panel *rows, const size_t *selection,
                         size_t count, const model_arithmetic *how);
/* Borrows hidden[row][length × width], as replay_run fills it. Rows that are never scored may be NULL. */
side *side_from_hidden(snug_context *context, const char *name, model_head head, float *const *hidden,
                       const panel *rows);
/* Refuses rows that side_to_confirm has no room for. */
bool side_may_confirm(snug_context *context, const panel *rows, const model_arithmetic *how);
/* Runs the model in libllama on the CPU's own kernels, whatever `how` says of activations. */
side *side_to_confirm(snug_context *context, const model_file *model, const panel *rows, const model_arithmetic *how);
/* The same for the reference of that candidate, with an f16 cache. */
side *side_to_confirm_against(snug_context *context, const model_file *reference, const model_file *candidate,
                              const panel *rows, bool frugal);
static inline int64_t side_tile_positions(const side *self) {
    return self->has_small_tiles ? CONFIRMING_TILE_POSITIONS : TILE_POSITIONS;
}
/* Takes NULL too. */
void side_close(side *self);

/* For the kinds of side: `size` zeroed bytes that start with a side and belong to its pool. */
side *side_new(snug_context *context, size_t size, const char *name, const panel *rows);
/* The side if `ok`; otherwise closes it and gives NULL. */
side *side_finish(side *self, bool ok);
