/* snug: the most faithful GGUF that fits, and the proof of it.
 *
 * Each command of the `snug` program is one function here. It takes a context and a struct of options, in which zero
 * means the default, and returns a result, or NULL with the cause in snug_error().
 * A result is the JSON object that `--json` shows; docs/formats.md describes it.
 *
 * The library reports its own faults as errors, and does not print or exit for them. An exception or a failed check in
 * llama.cpp also becomes an error, where it loads a model, tokenizes, decodes or uses a GPU. But these still print a
 * message or end the process:
 * - a check that fails anywhere else, such as in a CPU kernel or a destructor, and any bad address in llama.cpp;
 * - a GPU back end that prints or exits by itself. snug changes that exit's status to SNUG_ERROR;
 * - an OpenMP runtime that cannot start a thread;
 * - a mapped file that shrinks, which raises SIGBUS.
 * snug takes over llama.cpp's log callback and ggml's abort callback, for the whole process. */
#ifndef SNUG_H
#define SNUG_H

#ifdef __cplusplus
extern "C" {
#endif

#include "snug/core.h"
#include "snug/fit.h"
#include "snug/gate.h"
#include "snug/import.h"
#include "snug/machine.h"
#include "snug/measure.h"
#include "snug/panel.h"
#include "snug/recipe.h"
#include "snug/report.h"
#include "snug/team.h"

#ifdef __cplusplus
}
#endif

#endif
