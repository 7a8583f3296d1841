#include "report/render.h"

const text_renderer imatrix_convert_text = text_add_written_imatrix;
