/* What every command does first. */
#include "base/context.h"

#include "base/noted_file.h"
#include "os/linked_llama.h"

bool context_begin(snug_context *context) {
    context_forget_error(context);
    bool ok = linked_llama_check(context);
    file_forget_notes(context);
    return ok;
}
