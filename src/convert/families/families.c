#include "convert/families/family.h"

#include <string.h>

static const model_family *const FAMILIES[] = {
    &LLAMA_FAMILY,   &MISTRAL_FAMILY,         &MIXTRAL_FAMILY,        &MISTRAL3_FAMILY,     &SMOLLM3_FAMILY,
    &QWEN2_FAMILY,   &QWEN3_FAMILY,           &QWEN3_EXPERTS_FAMILY,  &QWEN35_FAMILY,       &QWEN35_EXPERTS_FAMILY,
    &GRANITE_FAMILY, &GRANITE_EXPERTS_FAMILY, &GRANITE_HYBRID_FAMILY, &GEMMA3_FAMILY,       &GEMMA4_FAMILY,
    &OLMO2_FAMILY,   &GPT_OSS_FAMILY,         &LFM2_FAMILY,           &LFM2_EXPERTS_FAMILY,
};

const model_family *family_find(const char *class_name, const char *model_type) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        const model_class *classes = FAMILIES[i]->classes;
        for (size_t c = 0; c < COUNT_OF(FAMILIES[i]->classes) && classes[c].class_name; c++)
            if ((!class_name || strcmp(class_name, classes[c].class_name) == 0) &&
                (!model_type || strcmp(model_type, classes[c].model_type) == 0))
                return FAMILIES[i];
    }
    return NULL;
}
