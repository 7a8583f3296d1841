#include "compare/comparison_grade.h"

#include "compare/grade/grade.h"

#include <math.h>

static const model_file *model_of(const compared *one) {
    return one->kind == STORED_MODEL ? &one->file : NULL;
}

/* A larger candidate that is good bounds the prediction, and so does the reference. */
static double predict_good_bytes(const comparison *open, const scores *scored, size_t index) {
    const model_file *file = model_of(&open->sides[index]);
    if (!file)
        return NAN;
    double bytes = grade_extrapolate_good_bytes(scores_kld(&scored[index - 1]), (double)file->bytes,
                                                (double)model_parameters(file));
    for (size_t i = 0; i < open->count; i++) {
        const model_file *other = model_of(&open->sides[i]);
        if (other && (i == 0 || (other->bytes > file->bytes && grade_of_kld(scores_kld(&scored[i - 1])) <= GRADE_GOOD)))
            bytes = fmin(bytes, (double)other->bytes);
    }
    return bytes > (double)file->bytes ? bytes : NAN;
}

bool comparison_grade(comparison *open, snug_optional answers, const scores *scored, json_t *candidates) {
    snug_context *context = open->memory.context;
    for (compared *one = open->sides; one < open->sides + open->count; one++) {
        side_close(one->logits);
        one->logits = NULL;
    }
    interview asking = {{.context = context}, model_of(open->sides), answers, .settings = open->arithmetic.session};
    bool ok = true;
    for (size_t i = 1; ok && i < open->count; i++) {
        transcript said;
        ok = interview_file(&asking, model_of(&open->sides[i]), reference_talks_nonsense(scored), &said) &&
             result_set(context, json_array_get(candidates, i - 1), "grade",
                        grade_to_json(context, scores_kld(&scored[i - 1]), &said, predict_good_bytes(open, scored, i)));
    }
    pool_free(&asking.memory);
    return ok;
}
