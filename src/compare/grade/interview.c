#include "compare/grade/interview.h"

#include "engine/ik/tools.h"

#include <math.h>

bool interview_check_count(snug_context *context, snug_optional wanted) {
    return !wanted.given || (wanted.value >= 0 && wanted.value <= MOST_QUESTIONS) ||
           fail(context, "--answers must be from 0 to %d", MOST_QUESTIONS);
}

/* Chance is a perplexity of the vocabulary's size; half of that leaves room for luck. */
bool reference_talks_nonsense(const scores *scored) {
    double sum = 0;
    for (const row_scores *row = scored->rows; row < scored->rows + scored->row_count; row++)
        for (int64_t i = 0; i < row->count; i++)
            sum += row->positions[i].reference_nll;
    return sum / (double)scored->positions > log((double)scored->source->vocabulary / 2);
}

size_t interview_count(const interview *self) {
    return self->wanted.given ? (size_t)self->wanted.value : USUAL_QUESTIONS;
}

static bool ask_original(interview *self) {
    tokenizer *words = tokenizer_open(self->memory.context, self->original);
    bool ok = words && questions_make(&self->memory, words, interview_count(self), &self->questions);
    tokenizer_close(words);
    session_settings settings = self->settings;
    settings.cache_type_k = settings.cache_type_v = NULL;
    if (ok && !self->originals)
        self->originals = answers_generate(&self->memory, self->original, settings, &self->questions, NULL);
    return ok && self->originals;
}

/* Turns the recorded error into a reason. */
static bool excuse(interview *self, const char *who, const char **reason) {
    snug_context *context = self->memory.context;
    if (context_error_kind(context) == ERROR_CANCELLED)
        return false;
    *reason = pool_format(&self->memory, "%s could not answer: %s", who, context_error_cause(context));
    if (*reason)
        context_forget_error(context);
    return *reason;
}

const char *interview_reason_not_to_ask(const interview *self, const model_file *file, bool is_nonsense) {
    if (self->wanted.given && self->wanted.value == 0)
        return "none were asked for";
    if (!file || !self->original)
        return "both sides must be models";
    if ((file->runtime == RUNTIME_IK || self->original->runtime == RUNTIME_IK) && !ik_has_tools(self->memory.context))
        return "they need ik_llama.cpp's llama-cli, whose folder --runtime-tools names";
    return is_nonsense && !self->wanted.given
               ? "the reference predicts the text no better than chance; --answers N asks it anyway"
               : NULL;
}

bool interview_file(interview *self, const model_file *file, bool is_nonsense, transcript *out) {
    *out = (transcript){&self->questions, .unanswered = interview_reason_not_to_ask(self, file, is_nonsense)};
    if (out->unanswered)
        return true;
    if (!self->has_begun) {
        self->has_begun = true;
        /* As llama-server does, where it can: prompts are then read far sooner. */
        self->settings.blas = engine_uses_blas();
        if (!ask_original(self) && !excuse(self, "the reference", &self->unanswered))
            return false;
    }
    out->originals = self->originals;
    out->unanswered = self->unanswered;
    if (out->unanswered ||
        (out->own = answers_generate(&self->memory, file, self->settings, &self->questions, self->originals)))
        return true;
    out->is_not_finite = context_error_kind(self->memory.context) == ERROR_NOT_FINITE;
    return excuse(self, "the file", &out->unanswered);
}
