/* Making a quantized model. */
#ifndef SNUG_FIT_H
#define SNUG_FIT_H

#include "core.h"

#endif
