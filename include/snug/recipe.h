/* Recipes and importance matrices. */
#ifndef SNUG_RECIPE_H
#define SNUG_RECIPE_H

#include "core.h"

#endif
