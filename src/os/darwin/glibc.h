/* The extensions of glibc that snug uses, as macOS lacks them or spells them otherwise. The build puts this before each
 * C file. */
#pragma once

#include <crt_externs.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xlocale.h>

#define st_atim st_atimespec
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
/* A shared library cannot link to the variable. */
#define environ (*_NSGetEnviron())
#define fdatasync fsync

void *mempcpy(void *to, const void *from, size_t size);
void *memrchr(const void *bytes, int sought, size_t size);
/* Runs of digits compare as numbers. Unlike glibc's, it takes no leading zero for a fraction. */
int strverscmp(const char *a, const char *b);
/* macOS's own takes its last two arguments in the other order, and the compiler would not notice. */
void glibc_qsort_r(void *items, size_t count, size_t size, int compare(const void *, const void *, void *), void *user);
#define qsort_r glibc_qsort_r
