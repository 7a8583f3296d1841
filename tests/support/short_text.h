/* For a program that runs commands many times: replaces the library's built-in text, which each run would tokenize.
 * Include it in one file. */
#pragma once

#include "panel/built_in.h"

const built_in_file BUILT_IN_FILES[] = {{.path = "calibration/prose/a.txt", .content = "A ferry left at dawn."}, {0}};
