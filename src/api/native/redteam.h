#pragma once

#include "api/native/native.h"

Handler serve_redteam_result;
