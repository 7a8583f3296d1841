/* snug: the most faithful GGUF that fits, and the proof of it.
 *
 * Each command of the `snug` program is one function here. It takes a context and a struct of options, in which zero
 * means the default, and returns a result, or NULL with the cause in snug_error(). The library never prints or exits.
 * A result is the JSON object that `--json` shows; docs/formats.md describes it. */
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
