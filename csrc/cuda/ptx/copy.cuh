// Moving data into and out of shared memory, which is addressed by 32-bit offsets.
#pragma once

#include "cuda/runtime/device.cuh"

namespace daconv::ptx {

DACONV_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Where `exists` is false, this writes zeros and reads nothing.
DACONV_DEVICE void copy_vector(uint32_t to, const void* from, bool exists = true) {
  asm volatile(
      "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0;\n"
      "cp.async.cg.shared.global [%0], [%1], 16, zeros; }" ::"r"(to),
      "l"(from), "r"(static_cast<uint32_t>(exists))
      : "memory");
}

// The same for 4 or 8 bytes, which go through the L1 cache.
template <int kBytes>
DACONV_DEVICE void copy_words(uint32_t to, const void* from, bool exists) {
  asm volatile(
      "{ .reg .pred zeros; setp.eq.u32 zeros, %2, 0;\n"
      "cp.async.ca.shared.global [%0], [%1], %3, zeros; }" ::"r"(to),
      "l"(from), "r"(static_cast<uint32_t>(exists)), "n"(kBytes)
      : "memory");
}

DACONV_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

DACONV_DEVICE void copy_bulk(uint32_t to, const void* from, int bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

DACONV_DEVICE void copy_box(uint32_t to, const void* map, int channel, int pixel,
                            uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(map), "r"(channel), "r"(pixel), "r"(barrier)
      : "memory");
}

DACONV_DEVICE void copy_filter_box(uint32_t to, const void* map, int inner, int span,
                                   uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, 0, 0, 0, %3}], [%4];" ::"r"(to),
      "l"(map), "r"(inner), "r"(span), "r"(barrier)
      : "memory");
}

DACONV_DEVICE void copy_walk(uint32_t to, const void* map, int channel, int x, int y, int sample,
                             uint16_t shift_x, uint16_t shift_y, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(map), "r"(channel), "r"(x), "r"(y), "r"(sample), "r"(barrier), "h"(shift_x), "h"(shift_y)
      : "memory");
}

DACONV_DEVICE void store_box(const void* map, int channel, int pixel, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(map),
      "r"(channel), "r"(pixel), "r"(from)
      : "memory");
}

DACONV_DEVICE void commit_boxes() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until this thread's committed boxes have left shared memory.
DACONV_DEVICE void wait_for_box_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

DACONV_DEVICE void wait_for_boxes() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

DACONV_DEVICE void prefetch_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

// The low bytes of `word`.
template <int kBytes>
DACONV_DEVICE void store(uint32_t to, uint32_t word) {
  asm volatile("st.shared.b%2 [%0], %1;" ::"r"(to), "r"(word), "n"(8 * kBytes) : "memory");
}

DACONV_DEVICE void store_pair(uint32_t to, const uint32_t* words) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(words[0]), "r"(words[1])
               : "memory");
}

DACONV_DEVICE void store_vector(uint32_t to, const uint32_t* words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3])
               : "memory");
}

// With zeros above the bytes that are loaded.
template <int kBytes = 4>
DACONV_DEVICE uint32_t load_word(uint32_t from) {
  uint32_t word;
  asm volatile("ld.shared.u%2 %0, [%1];" : "=r"(word) : "r"(from), "n"(8 * kBytes));
  return word;
}

DACONV_DEVICE void load_pair(uint32_t* to, uint32_t from) {
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "r"(from));
}

DACONV_DEVICE void load_vector(uint32_t* to, uint32_t from) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from));
}

// Four matrices of 8 rows of 16 bytes. Each lane gives the address of one row.
DACONV_DEVICE void load_matrices(uint32_t (&to)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row));
}

DACONV_DEVICE void load_transposed_matrices(uint32_t (&to)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row));
}

}  // namespace daconv::ptx
