/* Sealed rows of tokens. */
#ifndef SNUG_PANEL_H
#define SNUG_PANEL_H

#include "core.h"

#endif
