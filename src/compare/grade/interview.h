/* Putting the same questions to an original, once, and to any number of files. What keeps a model from answering is
 * reported as a reason and is no error, since the figures stand without the answers. */
#pragma once

#include "compare/grade/answers.h"
#include "measure/score.h"

/* Start with the first four set and the rest zeroed. End with pool_free. */
typedef struct {
    pool memory;
    const model_file *original; /* NULL where the reference is stored logits */
    snug_optional wanted;       /* how many answers */
    session_settings settings;  /* of the files. The original keeps an f16 cache */
    const answer *originals;    /* may be set before the first file, from an earlier run */
    bool has_begun;
    question_set questions;
    const char *unanswered; /* why the original gave no answers, or NULL */
} interview;

typedef struct {
    const question_set *questions;
    const answer *originals, *own; /* `own` is NULL with a reason in `unanswered` */
    const char *unanswered;
    bool is_not_finite; /* the file's logits, where the original's were */
} transcript;

bool interview_check_count(snug_context *context, snug_optional wanted);
size_t interview_count(const interview *self);
/* Whether the reference predicts the text no better than chance. By default such a model is asked nothing. */
bool reference_talks_nonsense(const scores *scored);
/* NULL if it would be asked. */
const char *interview_reason_not_to_ask(const interview *self, const model_file *file, bool is_nonsense);
/* `file` is NULL for stored logits. False only if the user cancels, or memory is out. */
bool interview_file(interview *self, const model_file *file, bool is_nonsense, transcript *out);
