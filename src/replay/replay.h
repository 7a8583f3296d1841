/* Graph replay. libllama builds a model's compute graph; snug captures it and runs it in f32, a row of tokens on each
 * core and as many blocks at a time as memory allows. The bits depend on neither threads nor memory. */
#pragma once

#include "format/token_row.h"
#include "graph/head.h"
#include "graph/site.h"
#include "replay/routes.h"

typedef struct replay replay;

typedef struct {
    activation_mode activations;
    uint64_t memory;         /* 0: all that the context allows */
    const char *work_folder; /* where activations spill when memory is short; NULL: snug's cache */
    route_log *routes;       /* if given, it is filled as its rows run */
} replay_settings;

/* Also runs one short row through libllama, and fails if the two disagree. The model must outlive the replay. */
replay *replay_open(snug_context *context, const model_file *model, const replay_settings *settings);
/* Its two halves. The first needs only the model's header, and answers questions. Jobs need the second. */
replay *replay_sketch(snug_context *context, const model_file *model, const replay_settings *settings);
bool replay_check(snug_context *context, replay *run, const model_file *model);
void replay_close(replay *run);
/* Frees the decoded weights and the graphs, and lets go of the file's pages. */
void replay_unload(replay *run);
/* Not expanded. */
model_head replay_head(const replay *run);

/* The ways in which the graph reads this tensor of the model; 0 if it never does. */
int replay_tensor_uses(const replay *run, const model_tensor *tensor);

/* From now on the model's `tensor` is read from `replacement`, which has its shape and any type, and which the caller
 * keeps alive. NULL restores the model's own. After replacing the head, ask replay_head again. */
void replay_substitute(replay *run, const model_tensor *tensor, const model_tensor *replacement);
/* The same for a replacement in a mapped file, whose pages are let go once they are read. */
void replay_substitute_mapped(replay *run, const model_tensor *tensor, const model_tensor *replacement);

/* The names of the ops at which gradients stop, for lack of a reverse rule. */
snug_strings replay_ops_without_rules(const replay *run);

int replay_site_count(const replay *run);
const tap_site *replay_site(const replay *run, int index);

/* By site: the slots that a row has there, where the longest row is of this length. */
int64_t *replay_row_slots(pool *memory, replay *run, int64_t longest);

/* Where an observer wants a site's vectors, when the stage runs on a device. */
typedef enum {
    TAP_ON_HOST,
    TAP_ON_DEVICE, /* the tap has neither inputs nor gradients: see card/resident.h */
    TAP_SAMPLED,   /* the same, but it has its inputs, rounded to bf16 */
    TAP_UNWANTED
} tap_place;

typedef struct resident_tap resident_tap;

/* What one row sent through one matrix of a site. Vectors are contiguous, and padding is left out. */
typedef struct {
    const tap_site *site;
    size_t row;
    int lane; /* as given to replay_seed */
    int64_t matrix, count;
    const float *inputs;      /* [count × columns]; NULL for a look-up */
    const int32_t *looked_up; /* [count] rows of the weight, for a look-up */
    const float
        *gradients[SITE_MAX_WEIGHTS]; /* of each weight's output, [count × its length]; NULL forwards and at the head */
    /* The largest magnitude in each product's output for this row, from any of its matrices. */
    float output_peaks[SITE_MAX_WEIGHTS];
    /* [count]: each vector's own place among all that the row sends through the site. An expert's is its token's place
     * times `experts_used`, plus that of the choice. NULL: they count up from 0. */
    const int32_t *slots;
    resident_tap *resident; /* NULL for TAP_ON_HOST */
} tap;

/* A site's taps arrive in row order, one at a time; different sites' may arrive on different threads at once. `begin`
 * and `end` bracket all of a site's taps, on the caller's thread. Only `observe` is required. */
typedef struct {
    uint64_t (*bytes)(void *user, const tap_site *site); /* held between begin and end */
    bool (*begin)(void *user, const tap_site *site);
    bool (*observe)(void *user, const tap *seen);
    bool (*end)(void *user, const tap_site *site);
    void *user;
    tap_place (*place)(void *user, const tap_site *site);
} observer;

/* Fills gradient[length × width], which arrives zeroed, from a row's final hidden states. It runs on several threads at
 * once, each with its own `lane` below the context's thread count; that row's head tap comes before the lane is reused.
 */
typedef bool replay_seed(void *user, size_t row, int lane, const float *hidden, float *gradient);

/* Every block's input for some rows, so that a change to a late block need not run the early ones again. */
typedef struct replay_trail replay_trail;
replay_trail *replay_trail_new(snug_context *context);
void replay_trail_free(replay_trail *trail);

/* How far a job with gradients has come. Plain bytes, fit to store. Zeros mean the start. */
enum { REPLAY_MAX_STAGES = 1024 };
typedef struct {
    int32_t stage_count, starts[REPLAY_MAX_STAGES + 1];
    int32_t step; /* the stages forwards, but for the last, and then all of them backwards */
    int64_t rows_done;
} replay_place;

/* Lets such a job outlive its process. Each function gets the observer's `user`, on the caller's thread. */
typedef struct {
    const char *activations; /* a path to keep them at */
    replay_place from;
    /* Called first if the job cannot go on from there, as when memory is shorter now, and so starts again. */
    void (*forget)(void *user);
    bool (*is_due)(void *user);
    /* Stores the place, together with what the observer holds. Called when due, and between stages. */
    bool (*save)(void *user, const replay_place *place);
} replay_keeper;

typedef struct {
    const token_row *rows; /* of any lengths; with an observer all are padded to the longest */
    size_t count;
    float *const *hidden;  /* if given, hidden[i][length × width] receives row i's final hidden states */
    const observer *watch; /* may be NULL */
    replay_seed
        *seed; /* if given, gradients flow back from it to the taps. It needs an observer, and gets its `user` */
    replay_trail *trail; /* an empty one is filled; a full one, for the same rows, stands in for the layers ... */
    int first_layer;     /* ... before this one. Use 0 when the embedding has changed */
    product_precision precision;
    const char *phase;           /* for progress; NULL shows none */
    const char *const *names;    /* of the rows, for messages; NULL numbers them */
    const replay_keeper *keeper; /* may be NULL */
    uint64_t memory;             /* 0: that of the settings */
    uint64_t lane_bytes;         /* what the seed and the observer need of it for each row under way */
    /* If given, peaks[i][position] receives the largest absolute input that any product with a weight saw at that
     * token of row i. The head is left out, and so are layers that a trail stands in for. */
    float *const *peaks;
    atomic_size_t *bad_row; /* if given, receives the number of a row that the job fails on for a NaN or an infinity */
    bool narrows_carries;   /* activations and gradients pass from block to block in bf16, and so take half the disk */
    bool makes_room;        /* the observer's `end` works at length: stages are short, and hold nothing by then */
    /* Both get the observer's `user`, and may be NULL. */
    bool (*is_satisfied)(void *user);                           /* asked between stages; ends the job early */
    uint64_t (*stored_bytes)(void *user, const tap_site *site); /* on disk, for a while after the stage */
} replay_job;

/* A NaN or infinity is an error that names the row, the position and the first tensor to hold one. With 8-bit
 * activations, so is an overflow of what the CPU's kernels keep in F16. */
bool replay_run(replay *run, const replay_job *job);

typedef struct {
    uint64_t memory, least_memory, spilled_bytes;
    uint64_t observer_bytes, stored_bytes; /* the most that it holds at once */
    double repeated;                       /* the share of the blocks that run forwards twice */
    bool streams_experts;                  /* each row reads them one at a time, since memory is short */
} replay_needs;

/* What replay_run would take, were all rows as long as the longest. Refuses what it would refuse for lack of memory. */
bool replay_forecast(replay *run, const replay_job *job, replay_needs *out);
/* The same, but a job with too little memory is given the least that it needs. */
bool replay_foresee(replay *run, const replay_job *job, replay_needs *out);
/* The least `memory` in a replay's settings that serves such a job. No weight is read. */
bool replay_least_memory(snug_context *context, const model_file *model, const replay_job *job, uint64_t *bytes);

/* For replay_check, which runs one row of this length with float activations. The swap gives the mode before it. */
enum { AGREEMENT_TOKENS = 32 };
bool replay_load_head_bias(replay *run);
activation_mode replay_swap_activations(replay *run, activation_mode wanted);
