#include "convert/stock_converter.h"

#include "base/input_watch.h"
#include "base/output.h"
#include "base/text.h"
#include "format/model_file.h"
#include "os/cache_folder.h"
#include "os/process.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The checkout that `make LLAMA=PATH` was given. */
#ifndef SNUG_LLAMA_SOURCE
#define SNUG_LLAMA_SOURCE ""
#endif
#define SCRIPT "convert_hf_to_gguf.py"

enum { POLL_MICROSECONDS = 20000, KEPT_LOG_BYTES = 1 << 16, MAX_CONFIG_BYTES = 64 << 20 };

static const char *const FILES[] = {"vocab.json",    "merges.txt",   "tekken.json",         "tiktoken.model",
                                    "qwen.tiktoken", "spiece.model", "hf_quant_config.json"};
const snug_strings STOCK_CONVERTER_FILES = {FILES, COUNT_OF(FILES)};

/* NULL if none is on offer. */
static const char *find_converter(pool *memory) {
    const char *given = memory->context->settings.converter, *place = given ? given : SNUG_LLAMA_SOURCE;
    if (strcmp(place, "none") == 0)
        return NULL;
    const char *path = file_is_folder(place) ? pool_format(memory, "%s/" SCRIPT, place) : place;
    return given || (path && file_exists(path)) ? path : NULL;
}

static void add_commands(text *out, const char *folder, const char *hub_name) {
    text_printf(out, "git clone https://github.com/ggml-org/llama.cpp && "
                     "pip install -r llama.cpp/requirements/requirements-convert_hf_to_gguf.txt && ");
    if (hub_name) {
        const char *revision = strchr(hub_name, '@');
        /* A hub name holds nothing that a shell would read otherwise. */
        text_printf(out, "hf download %.*s%s%s --local-dir checkpoint && ", (int)strcspn(hub_name, "@"), hub_name,
                    revision ? " --revision " : "", revision ? revision + 1 : "");
    }
    text_printf(out, "python3 llama.cpp/" SCRIPT " --outfile model.gguf %s", !hub_name && *folder == '-' ? "./" : "");
    text_add_shell_word(out, hub_name ? "checkpoint" : folder);
}

const char *stock_converter_take_over(checkpoint *source, const char *hub_name) {
    snug_context *context = source->memory.context;
    const char *cause = pool_format(&source->memory, "%s", snug_error(context));
    if (!cause)
        return NULL;
    context_forget_error(context);
    if (source->adapter)
        return fail_null(context,
                         "in the adapter's base, %s. If the base is a quantized copy, name the original in "
                         "adapter_config.json; or else merge them with PEFT's merge_and_unload()",
                         cause);
    if (find_converter(&source->memory))
        return cause;
    text commands = {0};
    add_commands(&commands, source->folder, hub_name);
    context_record_error(context, "%s. Give --converter the folder of llama.cpp's source, or make a GGUF with: %s",
                         cause, commands.failed ? SCRIPT : commands.bytes);
    text_free(&commands);
    return NULL;
}

/* Its end, without the last line's ending. */
static bool fail_by_log(snug_context *context, int status, char *log) {
    const char *last = process_last_line(log);
    return fail(context, "llama.cpp's converter %s: %.400s%s", status == PROCESS_KILLED ? "was killed" : "failed", last,
                strstr(last, "No module named")
                    ? "; install its requirements/requirements-convert_hf_to_gguf.txt for the python3 on the PATH"
                    : "");
}

/* Gives the end of what it printed. It is kept offline, so that it fetches no code that a checkpoint names. */
static const char *run(pool *memory, snug_strings arguments, const char *output, uint64_t bytes) {
    snug_context *context = memory->context;
    const char *converter = find_converter(memory), **words = POOL_ARRAY(memory, const char *, arguments.count + 5);
    if (!words || !converter)
        return NULL;
    if (!file_is_ordinary(converter))
        return fail_null(context, "there is no converter %s", converter);
    size_t count = 0;
    words[count++] = "env";
    words[count++] = "HF_HUB_OFFLINE=1";
    if (string_ends_with(converter, ".py"))
        words[count++] = "python3";
    words[count++] = pool_format(memory, "%s%s", *converter == '/' ? "" : "./", converter);
    memcpy(words + count, arguments.items, arguments.count * sizeof *words);
    int log = memory->failed ? -1 : memory_file_open("converter-log");
    int process = log < 0 ? -1 : process_start(&(child_process){words, (const char *const *)environ, .log = log});
    bool ok = process > 0 || fail(context, "cannot start %s: %s", converter, strerror(errno));
    for (struct stat written; ok && !process_has_ended(process); usleep(POLL_MICROSECONDS))
        ok = output && stat(output, &written) == 0
                 ? context_progress(context, "converting", MIN((double)written.st_size / (double)MAX(bytes, 1), 1))
                 : context_running(context);
    int status = process > 0 ? process_stop(process) : 0;
    char *printed = ok ? process_read_log(memory, log, KEPT_LOG_BYTES) : NULL;
    if (log >= 0)
        close(log);
    return printed && (status == 0 || fail_by_log(context, status, printed)) ? printed : NULL;
}

bool stock_converter_check(const checkpoint *source) {
    pool memory = {.context = source->memory.context};
    const char *class_name = checkpoint_class(source);
    const char *listed = run(&memory, (snug_strings){(const char *[]){"--print-supported-models"}, 1}, NULL, 0);
    const char *lines = listed ? pool_format(&memory, "%s\n", listed) : NULL;
    const char *line = pool_format(&memory, "- %s\n", class_name ? class_name : "");
    bool ok = lines && line &&
              (!class_name || strstr(lines, line) ||
               fail(memory.context, "this llama.cpp's converter lacks %.80s too; try a later one", class_name));
    pool_free(&memory);
    return ok;
}

/* The converter prefers a template in tokenizer_config.json, where transformers prefers chat_template.jinja. In Python,
 * the last of two keys wins. */
static bool write_tokenizer_config(pool *memory, const checkpoint *source, const char *path) {
    const char *config = file_read_text(memory, source->paths[CHECKPOINT_TOKENIZER_CONFIG], MAX_CONFIG_BYTES, NULL);
    const char *usual = source->texts[CHECKPOINT_CHAT_TEMPLATE], *for_tools = source->texts[CHECKPOINT_TOOL_TEMPLATE];
    json_t *value = for_tools ? json_pack("[{s:s, s:s}, {s:s, s:s}]", "name", "default", "template", usual, "name",
                                          "tool_use", "template", for_tools)
                              : json_string(usual);
    char *template = json_dumps(value, JSON_ENCODE_ANY);
    const char *end = config ? strrchr(config, '}') : NULL;
    const char *changed =
        end && template ? pool_format(memory, "%.*s, \"chat_template\": %s}", (int)(end - config), config, template)
                        : NULL;
    free(template);
    json_decref(value);
    return changed ? output_save(memory->context, path, changed, strlen(changed)) : fail_out_of_memory(memory->context);
}

/* Links to the checkpoint's files, but for its Python: the converter would run that for some families. */
static bool link_files(pool *memory, const checkpoint *source, const char *folder) {
    char resolved[PATH_MAX];
    if (!realpath(source->folder, resolved))
        return fail(memory->context, "cannot read %s: %s", source->folder, strerror(errno));
    bool has_two_templates = source->texts[CHECKPOINT_CHAT_TEMPLATE] &&
                             json_object_get(source->json[CHECKPOINT_TOKENIZER_CONFIG], "chat_template");
    snug_strings paths = list_entries(memory, resolved, "");
    bool ok = !memory->failed;
    for (size_t i = 0; ok && i < paths.count; i++) {
        const char *name = file_base_name(paths.items[i]), *link = pool_format(memory, "%s/%s", folder, name);
        if (!link || *name == '.' || string_ends_with(name, ".py"))
            ok = link;
        else if (has_two_templates && strcmp(name, CHECKPOINT_FILE_NAMES[CHECKPOINT_TOKENIZER_CONFIG]) == 0)
            ok = write_tokenizer_config(memory, source, link);
        else
            ok = symlink(paths.items[i], link) == 0 ||
                 fail(memory->context, "cannot write %s: %s", link, strerror(errno));
    }
    return ok;
}

static bool is_whole_model(snug_context *context, const char *path) {
    model_file model;
    bool ok = model_open(context, path, MODEL_WITH_DATA, &model) ||
              fail_within(context, "llama.cpp's converter wrote no whole GGUF");
    model_close(&model);
    return ok && input_release(context, path);
}

static bool convert(pool *memory, const char *folder, const char *name, int type, uint64_t bytes, const char *path) {
    const char *arguments[] = {folder, "--outtype", ggml_type_name(type), pool_format(memory, "--model-name=%s", name),
                               pool_format(memory, "--outfile=%s", path)};
    return run(memory, (snug_strings){arguments, COUNT_OF(arguments)}, path, bytes) &&
           is_whole_model(memory->context, path);
}

bool stock_converter_run(const checkpoint *source, const char *name, int type, uint64_t bytes, const char *path) {
    pool memory = {.context = source->memory.context};
    const char *scratch = cache_scratch_folder(&memory);
    char *folder = scratch ? pool_format(&memory, "%s/checkpoint-XXXXXX", scratch) : NULL;
    bool made = folder && (mkdtemp(folder) || fail(memory.context, "cannot write in %s: %s", scratch, strerror(errno)));
    bool ok = made && link_files(&memory, source, folder) && convert(&memory, folder, name, type, bytes, path);
    if (made)
        folder_remove(folder);
    pool_free(&memory);
    return ok;
}
