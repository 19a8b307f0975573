// The filter in the order in which the products read it.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/chunking.h"
#include "cpu/lookahead.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace daconv::cpu {

// One matrix for each group, band of outputs and chunk, numbered in that order. Its rows are the
// band's outputs and its columns the chunk's rows, or the other way round if `transposed`.
template <typename Real>
class PackedFilter {
 public:
  // `uses` is how often each matrix is needed. With few, packing it each time is cheaper than a
  // trip through main memory.
  PackedFilter(const Pass& pass, const Chunking& chunking, Parts bands, bool transposed,
               int64_t uses)
      : pass_(pass),
        chunking_(chunking),
        bands_(bands),
        transposed_(transposed),
        stride_(padded_stride<Real>(transposed ? bands.size : chunking.rows())),
        size_(stride_ * (transposed ? chunking.rows() : bands.size)),
        count_(index(pass.groups, 0, 0, 0)) {
    constexpr int64_t kFewUses = 3;
    constexpr double kCostPerWeight = 16;
    if (uses <= kFewUses) return;
    Real* all = all_.emplace(count_ * size_).data();
    const int threads = threads_for(kCostPerWeight * static_cast<double>(count_ * size_));
    share_tasks(count_, threads, [&](Tasks& tasks) {
      while (tasks.next()) pack(tasks.index(), all + tasks.index() * size_);
    });
  }

  int64_t stride() const { return stride_; }

  int64_t index(int64_t group, int band, int channel_part, int tap_part) const {
    const int64_t slice = (group * bands_.count() + band) * chunking_.channels.count();
    return (slice + channel_part) * chunking_.taps.count() + tap_part;
  }

  // What a thread has to pass to `matrix`.
  Scratch<Real> own_scratch() const { return Scratch<Real>(all_ ? 0 : size_); }

  // Also asks for the matrix that follows.
  const Real* matrix(int64_t index, const Scratch<Real>& own, Lookahead& ahead) const {
    const int64_t next = (index + 1) % count_;
    if (all_) {
      if (count_ * size_ > kCachedWeights) {
        ahead.add(channel_image(all_->data() + next * size_, kDTypeOf<Real>),
                  {1, static_cast<int>(size_), 1, 1});
      }
      return all_->data() + index * size_;
    }
    pack(index, own.data());
    const Part following = part(next);
    ahead.add(following.weights, following.extent);
    return own.data();
  }

 private:
  static constexpr int64_t kCachedWeights = 1 << 16;

  struct Part {
    Image weights;
    Extent extent;
  };

  Part part(int64_t index) const {
    const int width = static_cast<int>(pass_.sweep.x.taps.size());
    const Range taps = chunking_.taps.take(index);
    const Range channels = chunking_.channels.take(index);
    const Range band = bands_.take(index);
    return {pass_.filter_of(index).from(band.first, channels.first, taps.first / width, 0),
            {band.count, channels.count, taps.count / width, width}};
  }

  void pack(int64_t index, Real* to) const {
    const auto [weights, extent] = part(index);
    const int64_t channel = transposed_ ? stride_ : 1, tap = channel * extent.channels;
    load<Real>(weights, {to, transposed_ ? 1 : stride_, channel, tap * extent.columns, tap},
               extent);
  }

  const Pass& pass_;
  Chunking chunking_;
  Parts bands_;
  bool transposed_;
  int64_t stride_, size_, count_;
  std::optional<Scratch<Real>> all_;
};

}  // namespace daconv::cpu
