#pragma once

#include "report/render.h"
