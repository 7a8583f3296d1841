/* References and divergence. */
#ifndef SNUG_MEASURE_H
#define SNUG_MEASURE_H

#include "core.h"

#endif
