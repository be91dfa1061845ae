#include "pool.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>

namespace feedframe {
namespace {

constexpr size_t kLeastKept = 16 << 10, kLeastMapped = 2 << 20;

// Precedes the memory of every block.
struct alignas(16) Header {
  size_t size;  // header included
};

#ifdef FEEDFRAME_EXACT_MEMORY
constexpr bool kExact = true;  // so that a sanitizer sees where each block ends
#else
constexpr bool kExact = false;
#endif

// It starts on a huge page's boundary, or a block of a few megabytes would get few of them or none.
void* map_aligned(size_t size) {
  const size_t page = sysconf(_SC_PAGESIZE), length = (size + page - 1) / page * page;
  void* mapped = mmap(nullptr, length + kLeastMapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t before = -reinterpret_cast<uintptr_t>(mapped) % kLeastMapped;
  char* memory = static_cast<char*>(mapped) + before;
  if (before) munmap(mapped, before);
  munmap(memory + length, kLeastMapped - before);
#ifdef MADV_HUGEPAGE
  madvise(memory, length, MADV_HUGEPAGE);
#endif
  return memory;
}

Header* make_block(size_t size) {
  void* memory = kExact || size < kLeastMapped ? std::malloc(size) : map_aligned(size);
  if (!memory) throw std::bad_alloc();
  return new (memory) Header{size};
}

void destroy_block(Header* block) {
  if (kExact || block->size < kLeastMapped) return std::free(block);
  munmap(block, block->size);
}

// Blocks to destroy once the mutex is free: unmapping is slow, and every thread needs the pool.
struct Evicted {
  std::multimap<size_t, Header*> blocks;

  ~Evicted() {
    for (auto [size, block] : blocks) destroy_block(block);
  }
};

struct Idle {
  std::mutex mutex;
  std::multimap<size_t, Header*> blocks;
  int64_t bytes = 0, most_bytes = 0;

  void shrink_to(int64_t limit, Evicted& evicted) {
    while (bytes > limit && !blocks.empty()) bytes -= evicted.blocks.insert(blocks.extract(--blocks.end()))->first;
  }
};

// Never destroyed, since arrays are freed until the interpreter ends.
Idle& idle = *new Idle;
[[maybe_unused]] const int kForkSafe =
    pthread_atfork([] { idle.mutex.lock(); }, [] { idle.mutex.unlock(); }, [] { idle.mutex.unlock(); });

}  // namespace

void* allocate(size_t size) {
  if (size > SIZE_MAX / 4) throw std::bad_alloc();
  size += sizeof(Header);
  if (kExact || size < kLeastKept) return make_block(size) + 1;
  {
    Evicted evicted;
    std::lock_guard lock(idle.mutex);
    if (auto found = idle.blocks.lower_bound(size); found != idle.blocks.end() && found->first <= size + size / 2) {
      idle.bytes -= found->first;
      return idle.blocks.extract(found).mapped() + 1;
    }
    idle.shrink_to(std::max(idle.bytes - static_cast<int64_t>(size), idle.most_bytes / 8), evicted);
  }
  return make_block(size + size / 32) + 1;  // the next window may be a little larger
}

void deallocate(void* memory) noexcept {
  if (!memory) return;
  Header* block = static_cast<Header*>(memory) - 1;
  if (!kExact && block->size >= kLeastKept) {
    std::lock_guard lock(idle.mutex);
    if (idle.bytes + static_cast<int64_t>(block->size) <= idle.most_bytes) {
      try {
        idle.blocks.emplace(block->size, block);
        idle.bytes += block->size;
        return;
      } catch (const std::bad_alloc&) {
      }
    }
  }
  destroy_block(block);
}

void allow_idle_bytes(int64_t change) {
  Evicted evicted;
  std::lock_guard lock(idle.mutex);
  idle.most_bytes += change;
  idle.shrink_to(idle.most_bytes, evicted);
}

}  // namespace feedframe
