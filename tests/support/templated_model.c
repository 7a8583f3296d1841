#include "templated_model.h"

#include "format/model_writer.h"
#include "tiny_model.h"

void templated_model_write(fixture *test, const char *path, const char *template) {
    model_file model;
    model_writer writer = {.memory = {.context = test->context}};
    output_file file;
    tiny_model_write(test, "untemplated.gguf", (tiny_model_options){.width = 32, .header_only = true});
    assert_ok(test, model_open(test->context, "untemplated.gguf", MODEL_HEADER_ONLY, &model));
    model_copy_keys(&writer, &model);
    model_remove_keys(&writer, "tokenizer.chat_template");
    if (template)
        model_set_string(&writer, "tokenizer.chat_template", template);
    remove(path);
    assert_ok(test,
              output_open(test->context, path, &file) && model_write_header(&writer, &file) && output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    model_close(&model);
}
