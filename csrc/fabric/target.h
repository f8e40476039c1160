// The passive end of a connection, on the fabrics that can take access back.
#pragma once

#include "fabric/api.h"

// It lets one peer reach some regions, which must outlive it.
struct HlTarget {
  // Revokes. Once it returns, nothing that the peer has sent or will send touches the regions.
  // One exception: on `tcp`, the kernel may yet read the blocks of replies that are on their way.
  virtual ~HlTarget() = default;

  // True once the connection has failed or the peer is known to have left.
  virtual bool ended() = 0;
};
