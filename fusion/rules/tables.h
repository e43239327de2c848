#pragma once

#include "fusion/context.h"

namespace fuseserve::fusion::rules {

// Turns the bicubic resize of a constant with many channels into fuseserve::_resize_table.
void SpreadTableResizes(Context& context);

}  // namespace fuseserve::fusion::rules
