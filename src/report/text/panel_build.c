#include "report/panel_text.h"

const text_renderer panel_build_text = panel_text_written;
