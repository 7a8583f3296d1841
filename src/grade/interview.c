#include "grade/interview.h"

#include "work/journal.h"

#include <math.h>
#include <string.h>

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

/* A record in the journal. */
typedef struct {
    int64_t tokens, ending;
    char text[];
} stored_answer;

static const answer *recall(interview *self, journal *kept) {
    answer *answers = POOL_ARRAY(&self->memory, answer, self->questions.count);
    for (size_t i = 0; answers && i < self->questions.count; i++) {
        journal_key key = journal_key_of("answer %zu", i);
        uint64_t size = journal_size_of(kept, key);
        stored_answer *stored = size > sizeof *stored ? pool_alloc(&self->memory, size, 1) : NULL;
        if (!stored || !journal_recall(kept, key, stored, size))
            return NULL;
        answers[i] = (answer){stored->text, stored->tokens, (answer_ending)stored->ending};
    }
    return answers;
}

static bool store(interview *self, journal *kept, const answer *answers) {
    for (size_t i = 0; i < self->questions.count; i++) {
        size_t size = strlen(answers[i].text) + 1;
        stored_answer *stored = pool_alloc(&self->memory, sizeof *stored + size, 1);
        if (!stored)
            return false;
        *stored = (stored_answer){answers[i].tokens, answers[i].ending};
        memcpy(stored->text, answers[i].text, size);
        if (!journal_add(kept, journal_key_of("answer %zu", i), stored, sizeof *stored + size))
            return false;
    }
    return true;
}

/* The folder belongs to one model and one build, so the questions are all that can differ. */
static bool open_kept_answers(interview *self, journal *out) {
    hasher state = {0};
    digest purpose;
    for (const token_row *row = self->questions.tokens; row < self->questions.tokens + self->questions.count; row++)
        hasher_add(&state, row->tokens, row->length * sizeof *row->tokens);
    return hasher_finish(self->memory.context, &state, &purpose) &&
           journal_open(self->memory.context, self->folder, &purpose, out);
}

static const answer *ask_original(interview *self) {
    size_t count = self->wanted.given ? (size_t)self->wanted.value : USUAL_QUESTIONS;
    tokenizer *words = tokenizer_open(self->memory.context, self->original);
    bool ok = words && questions_make(&self->memory, words, count, &self->questions);
    tokenizer_close(words);
    journal opened = {0}, *kept = self->folder ? &opened : NULL;
    ok = ok && (!kept || open_kept_answers(self, kept));
    const answer *answers = ok ? recall(self, kept) : NULL;
    if (ok && !answers) {
        session_settings settings = self->settings;
        settings.cache_type_k = settings.cache_type_v = NULL;
        answers = answers_generate(&self->memory, self->original, settings, &self->questions, NULL);
        ok = answers && store(self, kept, answers);
    }
    journal_close(&opened, false);
    return ok ? answers : NULL;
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

static const char *reason_not_to_ask(const interview *self, const model_file *file, bool is_nonsense) {
    if (self->wanted.given && self->wanted.value == 0)
        return "none were asked for";
    if (!file || !self->original)
        return "both sides must be models";
    return is_nonsense && !self->wanted.given
               ? "the reference predicts the text no better than chance; --answers N asks it anyway"
               : NULL;
}

bool interview_file(interview *self, const model_file *file, bool is_nonsense, transcript *out) {
    *out = (transcript){&self->questions, .unanswered = reason_not_to_ask(self, file, is_nonsense)};
    if (out->unanswered)
        return true;
    if (!self->has_begun) {
        self->has_begun = true;
        /* As llama-server does, where it can: prompts are then read far sooner. */
        self->settings.blas = engine_uses_blas();
        if (!(self->originals = ask_original(self)) && !excuse(self, "the reference", &self->unanswered))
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
