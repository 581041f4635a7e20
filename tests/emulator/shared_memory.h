// Remembers who last touched each part of a block's shared memory, to find races and stale reads.
#pragma once
#include <vector>

#include "runtime.h"

namespace emulator {

struct Touch {
  unsigned phase;             // rises at each barrier and each new block
  unsigned short warp_phase;  // rises at each __syncwarp
  unsigned short thread : 15, atomic : 1;

  // Whether nothing orders this touch before `later`.
  bool races_with(const Touch& later) const {
    const bool warp_synchronised = thread / 32 == later.thread / 32 && warp_phase != later.warp_phase;
    return phase == later.phase && thread != later.thread && !warp_synchronised;
  }
};

class SharedHistory {
 public:
  void cover(long bytes) {
    if (bytes < (long)bytes_.size()) return;
    bytes_.resize(bytes + 4);
    words_.resize(bytes / 4 + 1);
    split_in_.resize(bytes / 4 + 1);
  }

  void start_block(unsigned phase) { first_phase_ = phase; }

  // Returns the fault, if any. A word has one record, until a narrower access splits it.
  const char* touch(long offset, long size, Access kind, Touch now) {
    for (const long end = offset + size; offset < end;) {
      const long word = offset / 4;
      const bool whole = offset % 4 == 0 && end - offset >= 4 && split_in_[word] != first_phase_;
      if (!whole && split_in_[word] != first_phase_) {
        split_in_[word] = first_phase_;
        for (long byte = 4 * word; byte < 4 * word + 4; byte++) bytes_[byte] = words_[word];
      }
      if (const char* fault = update(whole ? words_[word] : bytes_[offset], kind, now)) return fault;
      offset += whole ? 4 : 1;
    }
    return nullptr;
  }

 private:
  struct Record {
    Touch write, read;
  };

  const char* update(Record& last, Access kind, Touch now) const {
    if (last.write.races_with(now) && !(last.write.atomic && now.atomic)) return RACE;
    if (kind != Access::READ && last.read.races_with(now)) return RACE;
    if (kind != Access::WRITE && last.write.phase < first_phase_) return UNINITIALISED;
    if (kind != Access::READ) {
      last.write = now;
    } else if (!last.read.races_with(now)) {  // else this thread's write would go unnoticed
      last.read = now;
    }
    return nullptr;
  }

  static constexpr const char* RACE = "race in shared memory";
  static constexpr const char* UNINITIALISED = "uninitialised shared memory, or a missing barrier";

  std::vector<Record> words_, bytes_;
  std::vector<unsigned> split_in_;  // the block, known by its first phase
  unsigned first_phase_ = 0;
};

}  // namespace emulator
