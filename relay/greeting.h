#pragma once

#include "relay/passage.h"
#include "relay/pipes.h"

namespace ng {

// Takes a new TCP flow as far as its verdict: reads as much as `opening` calls for, forwarding nothing, and then
// refuses it or hands it to the splice or the proxy.
void greet(Passage& passage, Fd client, Opening opening, Pipes& pipes, Inspector& proxy);

// Dials, and splices the flow to what it dialled.
void splice_through(Passage& passage, Pipes& pipes, Fd client, std::string greeting = "", bool refuses_tls = false);

}  // namespace ng
