// A vector in plain C++, for the compiler to vectorise. It defines what the loops ask of a vector.
#pragma once

#include "cpu/simd/kernels.h"

namespace daconv::cpu {

// `Set` is a type private to the source file, which keeps the linker from mixing up code that was
// compiled for different instruction sets.
template <typename Number, int Lanes, typename Set>
struct PlainVector {
  using Real = Number;
  static constexpr int kLanes = Lanes;
  static constexpr int kBlockVectors = Set::kBlockVectors;

  Real lanes[kLanes];

  static PlainVector all(Real value) {
    PlainVector result;
    for (int i = 0; i < kLanes; ++i) result.lanes[i] = value;
    return result;
  }
  template <typename Element>
  static PlainVector load(const Element* from) {
    return load_first(from, kLanes);
  }
  template <typename Element>
  static PlainVector load_first(const Element* from, int count) {
    PlainVector result{};
    for (int i = 0; i < count; ++i) result.lanes[i] = static_cast<Real>(from[i]);
    return result;
  }
  template <typename Element>
  void store(Element* to) const {
    store_first(to, kLanes);
  }
  template <typename Element>
  void store_first(Element* to, int count) const {
    for (int i = 0; i < count; ++i) to[i] = static_cast<Element>(lanes[i]);
  }

  PlainVector operator+(PlainVector other) const {
    for (int i = 0; i < kLanes; ++i) other.lanes[i] += lanes[i];
    return other;
  }
  PlainVector operator*(PlainVector other) const {
    for (int i = 0; i < kLanes; ++i) other.lanes[i] *= lanes[i];
    return other;
  }
  void add_product(const PlainVector& a, const PlainVector& b) {
    for (int i = 0; i < kLanes; ++i) lanes[i] += a.lanes[i] * b.lanes[i];
  }

  // The first `count` lanes of `a`, and the others of `b`.
  static PlainVector splice(const PlainVector& a, PlainVector b, int count) {
    for (int i = 0; i < count; ++i) b.lanes[i] = a.lanes[i];
    return b;
  }
  // The even (0) or odd (1) lanes of `a`, then those of `b`.
  template <int Parity>
  static PlainVector unzip(const PlainVector& a, const PlainVector& b) {
    PlainVector result;
    for (int i = 0, source = Parity; i < kLanes; ++i, source += 2) {
      result.lanes[i] = source < kLanes ? a.lanes[source] : b.lanes[source - kLanes];
    }
    return result;
  }
};

}  // namespace daconv::cpu
