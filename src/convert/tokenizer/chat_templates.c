/* Chat templates, from wherever a version of transformers has saved them. As there, a file of its own wins. */
#include "convert/tokenizer/vocabulary.h"

#include <ctype.h>
#include <string.h>

enum { MAX_TEMPLATES = 64, MAX_NAME = 64 };

typedef struct {
    model_writer *writer;
    const char *names[MAX_TEMPLATES];
    size_t count;
} template_list;

static bool add_template(template_list *list, const char *name, const char *template) {
    pool *memory = &list->writer->memory;
    if (!name || !*name || !template || strlen(name) > MAX_NAME || list->count == MAX_TEMPLATES)
        return fail(memory->context, "chat_template must be a string, or up to %d objects with a name and a template",
                    MAX_TEMPLATES);
    if (strcmp(name, "default") == 0) {
        model_set_string(list->writer, "tokenizer.chat_template", template);
        return true;
    }
    char *key = pool_format(memory, "tokenizer.chat_template.%s", name);
    if (!key)
        return false;
    char *plain_name = key + strlen(key) - strlen(name);
    for (char *at = plain_name; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '_';
    model_set_string(list->writer, key, template);
    list->names[list->count++] = plain_name;
    return true;
}

static bool add_from_json(template_list *list, const json_t *value) {
    if (!value || json_is_null(value))
        return true;
    if (!json_is_array(value))
        return add_template(list, "default", json_string_value(value));
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (!add_template(list, json_string_value(json_object_get(item, "name")),
                          json_string_value(json_object_get(item, "template"))))
            return false;
    }
    return true;
}

bool chat_templates_convert(const checkpoint *source, model_writer *writer) {
    template_list list = {.writer = writer};
    const char *usual = source->texts[CHECKPOINT_CHAT_TEMPLATE], *for_tools = source->texts[CHECKPOINT_TOOL_TEMPLATE];
    const json_t *inline_value = json_object_get(source->json[CHECKPOINT_TOKENIZER_CONFIG], "chat_template");
    if (!inline_value || json_is_null(inline_value))
        inline_value = json_object_get(source->json[CHECKPOINT_CHAT_TEMPLATE_JSON], "chat_template");
    bool ok = usual
                  ? add_template(&list, "default", usual) && (!for_tools || add_template(&list, "tool_use", for_tools))
                  : add_from_json(&list, inline_value);
    if (ok && list.count)
        model_set_strings(writer, "tokenizer.chat_templates", (snug_strings){list.names, list.count});
    return ok;
}
