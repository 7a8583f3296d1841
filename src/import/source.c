#include "import/source.h"

bool source_open(snug_context *context, const char *source, model_extent extent, model_file *model) {
    return model_open(context, source, extent, model);
}
