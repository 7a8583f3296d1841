/* Serving memory and speed. */
#ifndef SNUG_MACHINE_H
#define SNUG_MACHINE_H

#include "core.h"

#endif
