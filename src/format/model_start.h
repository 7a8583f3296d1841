/* What a GGUF's name and first bytes tell, before the file is at hand. */
#pragma once

#include "base/pool.h"

/* A type as publishers write it into a file's name: an extended regex, for any case. */
#define MODEL_TYPE_IN_NAME "(UD-)?(BF16|FP?16|FP?32|(MX|NV)FP4(_MOE)?|[IT]?Q[1-8]_[0-9A-Z]{1,3}(_[0-9A-Z]{1,3}){0,2})"

/* From the path of any part. */
char *model_first_part_path(pool *memory, const char *path);
/* The length of the header with its padding. If `bytes` end too soon to tell, it is at least the length given. */
bool model_header_length(snug_context *context, const uint8_t *bytes, uint64_t size, uint64_t *length);
