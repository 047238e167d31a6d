#pragma once

#include "policies/route.h"
#include "proxy/request_filter.h"

namespace ng {

// For a route of that kind, once the head has passed.
Judgement judge_push(const Route& route, BodyStart body);
Judgement judge_lfs_batch(const Route& route, const Head& request, std::string_view body);

}  // namespace ng
