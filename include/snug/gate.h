/* Verdicts and repairs. */
#ifndef SNUG_GATE_H
#define SNUG_GATE_H

#include "core.h"

#endif
