/* Progress on standard error: one line rewritten on a terminal, an occasional new line in a log. */
#include "command.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void progress_clear(progress_display *display) {
    if (display->line_open)
        fputs("\r\033[K", stderr);
    display->line_open = false;
}

static void show_progress(void *user, const char *phase, double fraction) {
    progress_display *display = user;
    double now = seconds_now();
    if (strncmp(phase, display->phase, sizeof display->phase - 1) != 0 || fraction < display->last_fraction - 0.5) {
        snprintf(display->phase, sizeof display->phase, "%s", phase);
        display->started = display->shown = now;
        display->started_at_fraction = fraction;
    }
    display->last_fraction = fraction;
    double gained = fraction - display->started_at_fraction;
    if (now - display->shown < (display->on_terminal ? 0.25 : 15) || gained <= 0)
        return;
    display->shown = now;
    long left = (long)((now - display->started) * (1 - fraction) / gained);
    progress_clear(display);
    fprintf(stderr, "%s: %.0f%%, %ld:%02ld:%02ld left%s", display->phase, 100 * fraction, left / 3600, left / 60 % 60,
            left % 60, display->on_terminal ? "" : "\n");
    display->line_open = display->on_terminal;
}

static void show_note(void *user, const char *message) {
    progress_clear(user);
    fprintf(stderr, "%s\n", message);
}

void progress_attach(progress_display *display, snug_settings *settings) {
    *display = (progress_display){.on_terminal = isatty(STDERR_FILENO)};
    settings->progress = show_progress;
    settings->note = show_note;
    settings->user = display;
}
