/* For chat_templates.py. Usage: render_chats MODEL < CHATS. Each line in is a conversation, with
 * "add_generation_prompt". Each line out has its "prompt" and "tokens", or an "error". */
#include "engine/chat.h"
#include "panel/panel.h"

#include <stdio.h>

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
