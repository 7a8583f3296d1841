/* The syntax is that of Ollama's parser/parser.go, and the parameters are those of its Runner in api/types.go. Ollama
 * takes the chat template from the GGUF. */
#include "ledger/modelfile.h"

#include "base/text.h"

#include <string.h>

/* Its parser drops control characters, and trims each line. */
const char *modelfile_path(pool *memory, const char *model_path) {
    for (const char *at = file_base_name(model_path); *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f' || strcmp(at, " ") == 0)
            return fail_null(memory->context,
                             "a Modelfile cannot name a file with a control character, or a space at its end");
    return pool_format(memory, "%.*s.Modelfile", (int)string_stem_length(model_path, ".gguf"), model_path);
}

const char *modelfile_text(pool *memory, const char *model_path, const machine_budget *machine) {
    const char *from = pool_format(memory, "FROM ./%s\n", file_base_name(model_path));
    if (!from || !machine)
        return from;
    const snug_serving *serving = &machine->serving;
    /* Ollama places whole layers. Where the plan divides them, it must choose for itself. */
    bool divides_layers = serving->cpu_expert_layers.value || serving->tensor_overrides.count;
    const char *layers = divides_layers ? "" : pool_format(memory, "PARAMETER num_gpu %s\n", serving->gpu_layers);
    return layers
               ? pool_format(memory, "%sPARAMETER num_ctx %lld\nPARAMETER num_batch %lld\nPARAMETER use_mmap false\n%s",
                             from, (long long)machine->slot_length, (long long)serving->micro_batch, layers)
               : NULL;
}
