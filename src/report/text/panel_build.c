#include "report/render.h"

const text_renderer panel_build_text = panel_text_written;
