#include "recipe/export.h"

#include "base/text.h"
#include "recipe/apply.h"

#include <inttypes.h>
#include <string.h>

static bool is_foreign(quantizer dialect, const model_tensor *tensor) {
    return dialect == QUANTIZER_LLAMA && !tensor->type.standard;
}

static bool is_unknown_to_ik(quantizer dialect, const model_tensor *tensor) {
    int id = tensor->type.id;
    bool shared = id <= GGML_TYPE_BF16 || id == GGML_TYPE_MXFP4 || strcmp(tensor->type.name, "Q1_0") == 0;
    return dialect == QUANTIZER_IK && tensor->type.standard && !shared;
}

/* Converters write what is skipped as F32 or integers. */
static bool is_skipped_but_narrow(quantizer dialect, const model_tensor *tensor) {
    return quantizer_skips(dialect, tensor) && tensor->type.id != GGML_TYPE_F32 &&
           tensor_type_holds_weights(tensor->type.id);
}

static bool lacks_importance(quantizer dialect, const model_tensor *tensor) {
    return dialect == QUANTIZER_LLAMA && tensor->type.standard && ggml_quantize_requires_imatrix(tensor->type.id) &&
           model_tensor_role(tensor->name).layer < 0;
}

static const struct {
    const char *kind;
    bool (*applies)(quantizer dialect, const model_tensor *tensor);
    const char *explanation;
} CAVEATS[] = {
    {"type", is_foreign, "llama.cpp lacks this type; use ik_llama.cpp with --format custom-q"},
    {"type", is_unknown_to_ik, "ik_llama.cpp lacks this type; use llama.cpp with --format tensor-type"},
    {"protected", is_skipped_but_narrow,
     "llama-quantize takes no rule for such a tensor, and copies it from the source"},
    {"imatrix", lacks_importance,
     "llama-quantize aborts unless the importance matrix has an entry for it; for a head or a tied embedding, "
     "snug imatrix make --process-output records one"},
};

static json_t *find_caveats(pool *memory, const recipe_export_request *request) {
    json_t *list = json_array();
    bool ok = true;
    for (size_t kind = 0; ok && kind < COUNT_OF(CAVEATS); kind++) {
        json_t *names = json_array();
        const model_tensor *first = NULL;
        for (const model_tensor *tensor = request->tensors; ok && tensor < request->tensors + request->count;
             tensor++) {
            if (CAVEATS[kind].applies(request->dialect, tensor)) {
                first = first ? first : tensor;
                ok = json_array_append_new(names, result_text(tensor->name)) == 0;
            }
        }
        if (ok && first) {
            size_t others = json_array_size(names) - 1;
            const char *more = others ? pool_format(memory, " and %zu more", others) : "";
            const char *message = more ? pool_format(memory, "%s (%s)%s: %s", first->name, first->type.name, more,
                                                     CAVEATS[kind].explanation)
                                       : NULL;
            ok = message &&
                 json_array_append_new(list, json_pack("{s:s, s:O, s:o}", "kind", CAVEATS[kind].kind, "tensors", names,
                                                       "message", result_text(message))) == 0;
        }
        json_decref(names);
    }
    return result_finish(list, ok);
}

static bool needs_imatrix(const recipe_export_request *request) {
    static const char *const families[] = {"IQ1_S", "IQ1_M", "IQ1_KT", "IQ2_X", "IQ2_S", "IQ2_KT", "IQ3_XXS"};
    for (size_t i = 0; i < request->count; i++)
        for (size_t family = 0; family < COUNT_OF(families); family++)
            if (strncmp(request->tensors[i].type.name, families[family], strlen(families[family])) == 0)
                return true;
    return request->with_imatrix;
}

/* The base type must be a quantized one, or the rules are ignored. */
static json_t *build_command(const recipe_export_request *request) {
    bool ik = request->dialect == QUANTIZER_IK;
    text out = {0};
    const char *path = request->recipe_path ? request->recipe_path : "recipe.txt";
    if (request->has_comments) {
        text_printf(&out, "grep -v '^#' ");
        text_add_shell_word(&out, path);
        text_printf(&out, " | ");
        path = "/dev/stdin";
    }
    text_printf(&out, "llama-quantize");
    if (needs_imatrix(request))
        text_printf(&out, " --imatrix imatrix.%s", ik ? "dat" : "gguf");
    if (request->file_type.given && !ik)
        text_printf(&out, " --override-kv general.file_type=int:%" PRId64, request->file_type.value);
    text_printf(&out, "%s", ik ? " --custom-q \"$(cat " : " --tensor-type-file ");
    text_add_shell_word(&out, path);
    text_printf(&out, "%s", ik ? ")\" " : " ");
    text_add_shell_word(&out, request->source_path ? request->source_path : "SOURCE.gguf");
    text_printf(&out, " OUTPUT.gguf Q8_0");
    json_t *command = out.failed ? NULL : result_text(out.bytes);
    text_free(&out);
    return command;
}

bool recipe_export(snug_context *context, const recipe_export_request *request, json_t *object) {
    pool memory = {.context = context};
    const char *rules = recipe_write(&memory, request->tensors, request->count, request->dialect);
    bool ok = rules && result_set(context, object, "format", json_string(recipe_format_name(request->dialect))) &&
              result_set(context, object, "recipe", json_string(rules)) &&
              result_set(context, object, "command", build_command(request)) &&
              result_set(context, object, "caveats", find_caveats(&memory, request));
    pool_free(&memory);
    return ok;
}

void recipe_export_notes(snug_context *context, const json_t *object) {
    const json_t *caveats = json_object_get(object, "caveats");
    for (size_t i = 0; i < json_array_size(caveats); i++)
        context_note(context, "warning: %s", snug_result_string(json_array_get(caveats, i), "message"));
    const char *command = snug_result_string(object, "command");
    if (strstr(command, " --imatrix imatrix.gguf "))
        context_note(context, "The next command reads imatrix.gguf; snug imatrix make writes one.");
    context_note(context, "%s", command);
}
