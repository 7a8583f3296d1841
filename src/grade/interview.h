/* Putting the same questions to an original, once, and to any number of files. What keeps a model from answering is
 * reported as a reason and is no error, since the figures stand without the answers. */
#pragma once

#include "grade/answers.h"
#include "measure/score.h"

/* Start with the first five set and the rest zeroed. End with pool_free. */
typedef struct {
    pool memory;
    const model_file *original; /* NULL where the reference is stored logits */
    snug_optional wanted;       /* how many answers */
    session_settings settings;  /* of the files. The original keeps an f16 cache */
    const char *folder;         /* that keeps the original's answers for later runs; may be NULL */
    bool has_begun;
    question_set questions;
    const answer *originals; /* NULL with a reason in `unanswered` */
    const char *unanswered;
} interview;

typedef struct {
    const question_set *questions;
    const answer *originals, *own; /* `own` is NULL with a reason in `unanswered` */
    const char *unanswered;
    bool is_not_finite; /* the file's logits, where the original's were */
} transcript;

bool interview_check_count(snug_context *context, snug_optional wanted);
/* Whether the reference predicts the text no better than chance. By default such a model is asked nothing. */
bool reference_talks_nonsense(const scores *scored);
/* `file` is NULL for stored logits. False only if the user cancels, or memory is out. */
bool interview_file(interview *self, const model_file *file, bool is_nonsense, transcript *out);
