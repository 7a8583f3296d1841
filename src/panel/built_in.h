/* The text under data/, compiled into the library. */
#pragma once

#include "panel/sources.h"

typedef struct {
    const char *path; /* "calibration/prose/lake-baikal.txt" */
    const char *content;
} built_in_file;

/* Written by the build, sorted by path; ends with NULLs. */
extern const built_in_file BUILT_IN_FILES[];

bool built_in_read(corpus *texts, built_in_text which);
/* The share of tokens that a domain of the built-in text should have, in per cent. */
int built_in_share(const char *domain);
