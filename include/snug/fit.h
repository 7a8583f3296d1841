/* Making a quantized model. */
#ifndef SNUG_FIT_H
#define SNUG_FIT_H

#include "core.h"
#include "machine.h"

/* What a model's curvature is measured on. */
typedef struct {
    snug_strings text;     /* files, folders or panels; none: the built-in calibration text */
    int64_t tokens;        /* 32768, and up to twice that for a model wider than 4096 */
    int64_t row_length;    /* 512 */
    bool vocabulary_sweep; /* add rows that hold every token */
    const char *work; /* a folder that keeps the curvature for later runs; NULL: the cache, until this run is done */
    double checkpoint_seconds; /* 45, or as much more as keeps checkpoints to a twentieth of the time */
    /* all: keep the whole curvature on disk. little: make most of it again when it is needed, which is slower and gives
     * the same file. NULL: little for a large model. */
    const char *keep;
} snug_calibration;

typedef struct {
    const char *model;       /* a GGUF, a folder of safetensors, or a name on the hub */
    const char *output;      /* a file or a folder; NULL: a name made of the model's and the nearest preset's */
    uint64_t split_max_size; /* a larger output comes in parts, named as llama-gguf-split names them */

    /* One target at most. With none, and no recipe, the target is this machine. */
    uint64_t size;
    const char *sizes;           /* "4GB", or "3GB,4GB" for two files */
    const char *bits_per_weight; /* "4.25", or "3,4,5" for three files */
    const char *like;            /* GGUFs or presets of llama-quantize whose sizes to match, joined by commas */
    double max_kld;              /* the smallest file that meets this bound, ... */
    const char *rule;            /* ... or this rule */
    const char *decisions;       /* decision rows that judge the rule, in place of the held-out text */
    snug_serving serving;        /* a machine */

    const char *types;       /* those allowed, joined by commas */
    const char *recipe;      /* its rules pin their tensors */
    const char *imatrix;     /* stands in for calibration */
    const char *effort;      /* fast, default or max: more tokens, a wider search, and correction for earlier errors */
    const char *activations; /* q8 or float, for the choice of types and the proof; NULL: q8, or float all on a GPU */
    snug_calibration calibration;
    snug_strings held_out;   /* text for the proof; none: the built-in held-out text */
    int64_t held_out_tokens; /* 8192; twice that with a bound or a rule */
    bool dry_run;            /* stop once the types are chosen */

    bool modelfile;         /* beside each file, write one from which Ollama imports it */
    bool baseline;          /* also make and score the presets that `like` names, or else those nearest in size */
    bool card;              /* `output` is a folder, which also gets the result, a model card, a plot and a page */
    const char *repository; /* OWNER/NAME on the hub, for the card's links and commands */
    snug_strings arguments; /* for the card: see snug_result_add_arguments */
    bool estimate;          /* only say what the fit would take, from the model's header */
    snug_optional answers;  /* questions put to the original and each file, from 0 to 16; 3 */
    const char *runtime; /* ik: also use ik_llama.cpp's types, which only that runs; NULL or llama: the standard ones */
    double speed;        /* keep this share of the nearest preset's prompt and generation rates on a CPU; 0: no limit */
    const char *speed_on; /* that CPU: avx2, avx512 or arm; NULL: one like this machine's */
} snug_fit_options;

/* Writes the most faithful file that meets the target, and measures it on held-out text. */
snug_result *snug_fit(snug_context *context, const snug_fit_options *options);

/* The KLD that each tensor alone is predicted to cause at Q4_0. `settings` may be NULL. */
snug_result *snug_sensitivity(snug_context *context, const char *model, const snug_calibration *settings);

#endif
