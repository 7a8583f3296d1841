#include "report/render.h"

const text_renderer panel_import_text = panel_text_written;
