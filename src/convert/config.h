/* Checked values from a config.json. A null counts as absent. */
#pragma once

#include "base/context.h"

#include <jansson.h>
#include <math.h>

/* As the default of a value that must be there. */
#define CONFIG_REQUIRED (-1)

/* Starts with `ok` true, which any bad value clears: several reads share one check. A bad value reads as 1. */
typedef struct {
    snug_context *context;
    const json_t *object;
    bool ok;
    bool is_foreign; /* the first failure came from config_defer_if */
} config_reader;

const json_t *config_value(const config_reader *config, const char *key);
/* A whole number up to `most`; at least 1, unless the default is 0. */
int64_t config_count(config_reader *config, const char *key, int64_t absent, int64_t most);
/* Above 0, and finite as a float. */
double config_real(config_reader *config, const char *key, double absent);
bool config_flag(config_reader *config, const char *key, bool absent);
const char *config_string(config_reader *config, const char *key, const char *absent);
/* If `refused`, fails with: llama.cpp would not run this model as transformers does, because of `what`. */
void config_refuse_if(config_reader *config, bool refused, const char *what, const char *value);
/* The same where llama.cpp might, and only snug has no way to convert it. */
void config_defer_if(config_reader *config, bool deferred, const char *what, const char *value);
