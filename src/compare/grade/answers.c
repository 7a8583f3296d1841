#include "compare/grade/answers.h"

#include "base/size.h"

enum { ANSWER_TOKENS = 48, SHORTEST_LOOP = 24 };

bool reply_loops(token_row reply) {
    for (int64_t period = 1; 2 * period <= reply.length; period++) {
        int64_t span = period;
        while (span < reply.length &&
               reply.tokens[reply.length - 1 - span] == reply.tokens[reply.length - 1 - span + period])
            span++;
        if (span >= MAX(SHORTEST_LOOP, 2 * period))
            return true;
    }
    return false;
}

answer_fault answer_find_fault(answer original, answer own) {
    if (own.ending == ANSWER_LOOPS && original.ending != ANSWER_LOOPS)
        return FAULT_LOOPS;
    return own.ending == ANSWER_IS_CUT && original.ending == ANSWER_STOPS ? FAULT_RUNS_ON : FAULT_NONE;
}

/* The model's own tokenizer says which tokens end a reply, since a file may have that wrong. */
answer *answers_generate(pool *memory, const model_file *model, session_settings settings,
                         const question_set *questions, const answer *originals) {
    generation_prompt prompts[MOST_QUESTIONS];
    for (size_t i = 0; i < questions->count; i++) {
        bool must_stop = originals && originals[i].ending == ANSWER_STOPS;
        prompts[i] =
            (generation_prompt){questions->tokens[i], ANSWER_TOKENS + (must_stop ? 2 * originals[i].tokens : 0)};
    }
    generation_job job = {prompts, questions->count, settings, "answering questions", reply_loops};
    tokenizer *words = tokenizer_open(memory->context, model);
    const generated_reply *replies = words ? generate_replies(memory, model, words, &job) : NULL;
    tokenizer_close(words);
    answer *answers = replies ? POOL_ARRAY(memory, answer, questions->count) : NULL;
    for (size_t i = 0; answers && i < questions->count; i++)
        answers[i] = (answer){replies[i].text, replies[i].tokens.length,
                              replies[i].stopped               ? ANSWER_STOPS
                              : reply_loops(replies[i].tokens) ? ANSWER_LOOPS
                                                               : ANSWER_IS_CUT};
    return answers;
}
