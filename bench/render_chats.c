/* For chat_templates.py. Usage: render_chats MODEL < CHATS. Each line in is a conversation, with
 * "add_generation_prompt". Each line out has its "prompt", "tokens" and "replies", or an "error". */
#include "engine/chat.h"
#include "panel/panel.h"

#include <stdio.h>

/* NULL if they are not found. */
static json_t *spell_replies(chat_renderer *chats, const tokenizer *words, const json_t *chat) {
    token_list tokens = {0}, bounds = {0};
    json_t *replies = chat_encode_with_replies(chats, chat, &tokens, &bounds) ? json_array() : NULL;
    for (int64_t i = 0; replies && i < bounds.count; i += 2) {
        text spelled = {0};
        tokenizer_decode(words, tokens.ids + bounds.ids[i], bounds.ids[i + 1] - bounds.ids[i], &spelled);
        json_array_append_new(replies, result_text(spelled.bytes));
        text_free(&spelled);
    }
    token_list_free(&tokens);
    token_list_free(&bounds);
    return replies;
}

static json_t *render(snug_context *context, chat_renderer *chats, const json_t *chat) {
    chat_ending ending = json_is_true(json_object_get(chat, "add_generation_prompt")) ? CHAT_ASKS_REPLY : CHAT_AS_IT_IS;
    text prompt = {0};
    token_list tokens = {0};
    context_forget_error(context);
    json_t *answer = chat_render(chats, chat, ending, &prompt) && chat_encode(chats, chat, ending, &tokens)
                         ? json_pack("{s:s%, s:o}", "prompt", prompt.bytes, prompt.length, "tokens",
                                     tokens_to_json((token_row){tokens.ids, tokens.count}))
                         : json_pack("{s:o}", "error", result_text(snug_error(context)));
    text_free(&prompt);
    token_list_free(&tokens);
    return answer;
}

int main(int count, char **words) {
    snug_context *context = snug_context_new();
    model_file model = {0};
    if (count != 2 || !context)
        return fputs("usage: render_chats MODEL < CHATS\n", stderr), 2;
    tokenizer *vocabulary =
        model_open(context, words[1], MODEL_HEADER_ONLY, &model) ? tokenizer_open(context, &model) : NULL;
    chat_renderer *chats = vocabulary ? chat_renderer_open(vocabulary) : NULL;
    if (!chats)
        return fprintf(stderr, "%s\n", snug_error(context)), 2;
    for (json_t *chat; (chat = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(chat)) {
        json_t *answer = render(context, chats, chat);
        if (!json_object_get(answer, "error") && !json_is_true(json_object_get(chat, "add_generation_prompt")))
            json_object_set_new(answer, "replies", spell_replies(chats, vocabulary, chat));
        json_dumpf(answer, stdout, JSON_COMPACT);
        putchar('\n');
        json_decref(answer);
    }
    chat_renderer_close(chats);
    tokenizer_close(vocabulary);
    model_close(&model);
    snug_context_free(context);
    return 0;
}
