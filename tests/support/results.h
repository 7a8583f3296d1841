/* Real results of every kind for a tiny model, made by the commands themselves, with names that try to be markup. */
#pragma once

#include "support.h"

/* Fit for a file name. Every document that shows it must show just these characters. */
#define AWKWARD "<img src=x onerror=alert(1)>&amp;|*a*[b](c)`d`'$(touch run)'\"\\_e_ www.example.org"
#define ALL_RESULTS "fit.json compare.json gate.json bisect.json sensitivity.json inspect.json ledger.json bench.json"

/* A group's setup, to pair with fixture_teardown. It leaves ALL_RESULTS in the folder, with original.gguf, text.panel,
 * rule.json, and the files `ours` and `rival`, which hold the names of two quantized models. */
int results_setup(void **state);
/* A result in the folder, parsed. The fixture owns it. */
json_t *result_in(fixture *test, const char *path);
