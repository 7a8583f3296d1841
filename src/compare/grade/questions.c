#include "compare/grade/questions.h"

#include "engine/chat.h"

#include <string.h>

/* Each has a short answer, so that a sound model stops soon. Lists invite loops. */
static const struct {
    const char *question, *opening;
} QUESTIONS[MOST_QUESTIONS] = {
    {"What is the capital of Italy?", "Rome, the capital of Italy, lies on"},
    {"What is 12 plus 30?", "To add 12 and 30, first"},
    {"In one sentence, why does ice float?", "Ice floats on water because"},
    {"Name three kinds of fruit.", "Three kinds of fruit that grow in Europe are"},
    {"Translate into French: Good morning.", "In French, people greet each other with"},
    {"Who wrote Hamlet?", "Hamlet is a play by"},
    {"Write one line of Python that prints hello.", "def is_prime(n):\n"},
    {"List the days of the weekend.", "On the first day of the holidays,"},
    {"What is the opposite of cold?", "The coldest place on Earth is"},
    {"Thank a friend for a gift, in one sentence.", "Dear Aunt, thank you for"},
    {"How many legs does a spider have?", "Unlike insects, spiders"},
    {"Which planet is the largest?", "The largest planet of the solar system"},
    {"Correct this sentence: She go to school.", "A verb must agree with"},
    {"Name the colours of a traffic light.", "When a traffic light turns red,"},
    {"In one sentence, what does a baker do?", "To bake a loaf of bread,"},
    {"¿Cuál es la capital de España?", "Madrid es la capital de"},
};

/* A model that thinks first would not reach its answer. */
static bool encode_question(snug_context *context, chat_renderer *chats, const char *question, token_list *list) {
    json_t *record = json_pack("{s:[{s:s, s:s}], s:{s:b, s:s}}", "messages", "role", "user", "content", question,
                               "chat_template_kwargs", "enable_thinking", false, "reasoning_effort", "low");
    bool ok = record ? chat_encode(chats, record, CHAT_ASKS_REPLY, list) : fail_out_of_memory(context);
    json_decref(record);
    return ok;
}

static bool encode_opening(const tokenizer *words, const char *opening, token_list *list) {
    int32_t bos = tokenizer_bos(words);
    return token_list_add(tokenizer_context(words), list, &bos, bos != NO_TOKEN) &&
           tokenizer_encode(words, opening, strlen(opening), SPECIALS_AS_TEXT, list);
}

bool questions_make(pool *memory, const tokenizer *words, size_t count, question_set *out) {
    bool is_chat = tokenizer_chat_template(words, NULL);
    chat_renderer *chats = chat_renderer_open(words);
    bool ok = chats;
    out->count = count;
    for (size_t i = 0; ok && i < count; i++) {
        token_list list = {0};
        out->texts[i] = is_chat ? QUESTIONS[i].question : QUESTIONS[i].opening;
        ok = (is_chat ? encode_question(memory->context, chats, out->texts[i], &list)
                      : encode_opening(words, out->texts[i], &list)) &&
             (list.count > 0 || fail(memory->context, "the model makes no tokens of a question"));
        if (ok)
            out->tokens[i] = (token_row){pool_copy(memory, list.ids, list.count * sizeof *list.ids), list.count};
        token_list_free(&list);
    }
    chat_renderer_close(chats);
    return ok && !memory->failed;
}
