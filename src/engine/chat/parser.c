/* The server parses only what it has generated. So its model gets a token for each text, and is made to say that. */
#include "engine/chat_parser.h"

#include "base/result.h"
#include "engine/chat/server.h"

#include <stdlib.h>

struct chat_parser {
    template_server server;
    int32_t tokens[];
};

chat_parser *chat_parser_open(const tokenizer *words, snug_strings texts) {
    chat_parser *parser = calloc(1, sizeof *parser + texts.count * sizeof *parser->tokens);
    if (!parser)
        return fail_null_out_of_memory(tokenizer_context(words));
    parser->server = (template_server){words, .sayings = {texts, parser->tokens}};
    return parser;
}

void chat_parser_close(chat_parser *parser) {
    if (parser)
        template_server_stop(&parser->server);
    free(parser);
}

static bool loosen_schemas(const json_t *tools) {
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(tools); i++)
        ok = json_object_set_new(json_object_get(json_array_get(tools, i), "function"), "parameters",
                                 json_pack("{s:s}", "type", "object")) == 0;
    return ok;
}

json_t *chat_parse(chat_parser *parser, const json_t *request, size_t index) {
    snug_context *context = tokenizer_context(parser->server.words);
    if (!*parser->server.sayings.texts.items[index])
        return json_pack("{s:s}", "content", "");
    json_t *asked = json_deep_copy(request), *tools = json_object_get(asked, "tools");
    json_t *message = asked ? template_server_say(&parser->server, asked, index) : fail_null_out_of_memory(context);
    /* The server's grammar also fixes the order of the arguments, which no user's call depends on. */
    if (json_is_null(message) && tools)
        message = loosen_schemas(tools) ? template_server_say(&parser->server, asked, index)
                                        : fail_null_out_of_memory(context);
    json_decref(asked);
    return message;
}
