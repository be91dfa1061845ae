// Memory for windows and batches.
//
// Fresh pages cost more than decoding into them, so while a pass runs, large blocks that are freed are kept for the
// next request of about their size. All but an eighth of the allowance is let go as new ones are made, so
// they add little to the peak.
#pragma once

#include <cstddef>
#include <cstdint>

namespace feedframe {

// Throws std::bad_alloc.
void* allocate(size_t size);
void deallocate(void* memory) noexcept;

// Changes how many freed bytes may be kept, which starts at none.
void allow_idle_bytes(int64_t change);

}  // namespace feedframe
