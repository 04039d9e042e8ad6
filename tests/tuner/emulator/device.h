// What CUDA, common.cuh and ptx.cuh give a template, written from the PTX manual's layouts.

#include "threads.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef long long i64;
typedef unsigned long long u64;

template <class T> constexpr T min(T a, T b) { return a < b ? a : b; }
template <class T> constexpr T max(T a, T b) { return a > b ? a : b; }
inline float fmaf(float a, float b, float c) { return a * b + c; }
inline float expf(float v) { return __builtin_expf(v); }
inline float tanhf(float v) { return __builtin_tanhf(v); }
inline float exp2f(float v) { return __builtin_exp2f(v); }
inline float __log2f(float v) { return __builtin_log2f(v); }
inline double pow(double v, double power) { return __builtin_pow(v, power); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float v) { return __builtin_bit_cast(unsigned, v); }
inline i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
inline i64 thread_count() { return (i64)gridDim.x * blockDim.x; }
inline void atomicAdd(float* to, float v) { *to += v; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  u64 both = (u64)high << 32 | low;
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) word |= (both >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}

inline float __shfl_xor_sync(unsigned, float v, int distance) {
  return __uint_as_float(exchange({{__float_as_uint(v)}})[threadIdx.x % 32 ^ distance].word[0]);
}

#if defined(FLOAT16)
typedef unsigned short Stored;
typedef float Real;
inline Real widen(Stored v) { return __builtin_bit_cast(_Float16, v); }
inline Stored narrow(Real v) { return __builtin_bit_cast(Stored, (_Float16)v); }
#elif defined(BFLOAT16)
typedef unsigned short Stored;
typedef float Real;
inline Real widen(Stored v) { return __uint_as_float((unsigned)v << 16); }
inline Stored narrow(Real v) {
  unsigned bits = __float_as_uint(v);
  return v != v ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#else
#if defined(FLOAT64)
typedef double Stored;
#else
typedef float Stored;
#endif
typedef Stored Real;
inline Real widen(Stored v) { return v; }
inline Stored narrow(Real v) { return v; }
#endif

template <int BYTES>
struct alignas(BYTES < 4 ? 4 : BYTES) Bits {
  unsigned word[(BYTES + 3) / 4];
};

template <int BYTES>
inline Bits<BYTES> load_if(const void* from, bool wanted) {
  if (!wanted) return {};
  if constexpr (BYTES == 2) return {{*(const unsigned short*)from}};
  else return *(const Bits<BYTES>*)from;
}

inline unsigned char* shared_memory() { return block_memory; }

// A copy lands only when it is waited for.
struct Copy { Bits<16>*to, value; };
static Copy copies[1024][256];
static int copy_count[1024];

template <bool SCATTERED>
inline void start_copy(void* to, const void* from, bool wanted) {
  copies[threadIdx.x][copy_count[threadIdx.x]++] = {(Bits<16>*)to, load_if<16>(from, wanted)};
}

inline void finish_copies() {
  for (int& left = copy_count[threadIdx.x]; left; --left)
    *copies[threadIdx.x][left - 1].to = copies[threadIdx.x][left - 1].value;
}

template <bool TRANSPOSED>
inline Bits<16> load_matrices(const void* row) {
  Bits<16> v = *(const Bits<16>*)row;
  const Offer* rows = exchange({{v.word[0], v.word[1], v.word[2], v.word[3]}});
  int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  for (int m = 0; m < 4; ++m) {
    auto half = [&](int r) { return rows[8 * m + r].word[group / 2] >> group % 2 * 16 & 0xffff; };
    v.word[m] = TRANSPOSED ? half(2 * member) | half(2 * member + 1) << 16
                           : rows[8 * m + group].word[member];
  }
  return v;
}

inline float widen_half(unsigned word, bool high) { return widen(Stored(word >> 16 * high)); }

inline unsigned narrow_pair(float low, float high) {
  return (unsigned)narrow(high) << 16 | (unsigned)narrow(low);
}

inline unsigned round_to_tf32(unsigned bits) {
  return (bits & 0x7f800000) == 0x7f800000 ? bits : bits + 0x1000 & ~0x1fffu;
}

inline float word_product(unsigned a, unsigned b) {
  if (sizeof(Stored) == 4) return __uint_as_float(a & ~0x1fffu) * __uint_as_float(b & ~0x1fffu);
  return widen_half(a, false) * widen_half(b, false) + widen_half(a, true) * widen_half(b, true);
}

inline void multiply_add(float (&sum)[4], const Bits<16>& a, unsigned b0, unsigned b1) {
  const Offer* lanes = exchange({{a.word[0], a.word[1], a.word[2], a.word[3], b0, b1}});
  int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i)
    for (int term = 0; term < 8; ++term)
      sum[i] += word_product(lanes[4 * group + term % 4].word[i / 2 + term / 4 * 2],
                             lanes[4 * (2 * member + i % 2) + term % 4].word[4 + term / 4]);
}

inline float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float __fdividef(float a, float b) { return a / b; }

inline unsigned max_or_nan(unsigned a, unsigned b) {
  auto half = [&](bool high) { return max_or_nan(widen_half(a, high), widen_half(b, high)); };
  return narrow_pair(half(false), half(true));
}

inline unsigned equal_halves(unsigned a, unsigned b) {
  auto half = [&](bool high) { return widen_half(a, high) == widen_half(b, high) ? 0xffffu : 0; };
  return half(false) | half(true) << 16;
}
