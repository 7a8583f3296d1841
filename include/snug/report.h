/* Publishing results. */
#ifndef SNUG_REPORT_H
#define SNUG_REPORT_H

#include "core.h"

#endif
