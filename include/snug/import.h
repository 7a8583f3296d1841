/* Bringing models in, and looking inside them. */
#ifndef SNUG_IMPORT_H
#define SNUG_IMPORT_H

#include "core.h"

#endif
