// The filter gradient: the window's columns times the plain tile's, summed over strips.
//
// A tap is the sum along one diagonal of that product, so all the blocks on a diagonal share their
// sums. A channel's WAYS warps share out its pairs of window rows, at every depth of the filter.

constexpr int WAYS = WARPS / CHANNELS, ALL_PAIRS = TAPS[D] * PAIRS;
constexpr int OWN_PAIRS = ceil_div(ALL_PAIRS, WAYS);
// Odd, so that lanes which walk neighbouring diagonals meet different banks.
constexpr int SCRATCH_PITCH = 9, SCRATCH_ROW = 8 * DIAGONALS * SCRATCH_PITCH;

typedef float Sums[OWN_PAIRS][FOLD][DIAGONALS][4];

__device__ __forceinline__ unsigned own_pair(int i) {
  return threadIdx.x / 32 % WAYS * OWN_PAIRS + i;
}

// One product's strips: in 16 bits all 16, and in float32 the even or the odd ones. Word i of a
// fragment is of row i % 2 and strip `own(i / 2)`, and in 16 bits of the next strip too.
struct Strips {
  int first, odd;

  __device__ __forceinline__ int own(int half) const {
    return first + 8 * half + threadIdx.x % 4 * 2 + odd;
  }

  // Ones where they exist. The others are loaded as copies of the last.
  __device__ __forceinline__ unsigned mask(int half) const {
    int left = STRIP_COUNT - own(half);
    return STRIP_COUNT % 16 == 0 || left >= 4 / ITEM ? ~0u : left > 0 ? 0xffff : 0;
  }

  // The columns of one octet in two rows, which are `to_second` cells apart.
  template <int SIDE>
  __device__ __forceinline__ Cell load(const Cell* row, int to_second, int octet) const {
    int lane = threadIdx.x % 32;
    row += octet * OCTET_CELLS;
    if constexpr (ITEM == 2) {
      int strip = first + lane % 8 + lane / 16 * 8;
      return load_matrices<true>(row + strip_cell<SIDE>(strip) + lane / 8 % 2 * to_second);
    } else {
      Cell fragment;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Cell* cells = row + strip_cell<SIDE>(own(i / 2)) + i % 2 * to_second;
        fragment.word[i] = ((const unsigned*)cells)[lane / 4];
      }
      return fragment;
    }
  }
};

__device__ __forceinline__ void multiply_strips(Sums& sums, const Cell* window_plane,
                                                const Cell* plain_plane, Strips strips) {
  Cell columns[ROW_OCTETS[PLAIN]];
#pragma unroll
  for (int octet = 0; octet < ROW_OCTETS[PLAIN]; ++octet) {
    columns[octet] = strips.load<PLAIN>(plain_plane, (FOLD - 1) * PHASE[PLAIN], octet);
#pragma unroll
    for (int i = 0; i < 4; ++i) columns[octet].word[i] &= strips.mask(i / 2);
  }
#pragma unroll
  for (int own = 0; own < OWN_PAIRS; ++own) {
    unsigned pair = ALL_PAIRS % WAYS ? min(own_pair(own), ALL_PAIRS - 1u) : own_pair(own);
    const Cell* row = window_plane + row_cell<WINDOW>(0, pair / PAIRS, pair % PAIRS * 2);
#pragma unroll
    for (int octet = 0; octet < ROW_OCTETS[WINDOW]; ++octet) {
      Cell fragment = strips.load<WINDOW>(row, row_cell<WINDOW>(0, 0, 1), octet);
#pragma unroll
      for (int i = 0; i < FOLD * DIAGONALS; ++i) {
        int fold = i % FOLD, diagonal = i / FOLD, met = plain_octet(octet, diagonal);
        if (met >= 0)
          multiply_add(sums[own][fold][diagonal], fragment, columns[met].word[fold],
                       columns[met].word[2 + fold]);
      }
    }
  }
}

// Writes the two rows of the filter that one pair gives for one row of the strips.
__device__ __forceinline__ void write_taps(float* part, const float (&sums)[DIAGONALS][4],
                                           unsigned pair, int fold) {
  float* scratch = (float*)shared_memory() + threadIdx.x / 32 * 2 * SCRATCH_ROW;
  int lane = threadIdx.x % 32, channel = blockIdx.x % JOBS * CHANNELS + threadIdx.x / 32 / WAYS;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 4 * DIAGONALS; ++i)
    scratch[i / 2 % 2 * SCRATCH_ROW + (i / 4 * 8 + lane / 4) * SCRATCH_PITCH + lane % 4 * 2 +
            i % 2] = sums[i / 4][i % 4];
  __syncthreads();
  for (unsigned i = lane; i < 2 * TAPS[W]; i += 32) {
    unsigned row = i / TAPS[W], w = i % TAPS[W], h = pair % PAIRS * 2 + row - fold;
    float total = 0;
#pragma unroll
    for (int column = 0; column < 8; ++column)
      total += scratch[row * SCRATCH_ROW + (w + LEAD + column) * SCRATCH_PITCH + column];
    if (channel < GROUPS && pair < ALL_PAIRS && h < TAPS[H])
      part[((channel * TAPS[D] + pair / PAIRS) * TAPS[H] + h) * TAPS[W] + w] = total;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    multiply(const Stored* x, const Stored* dy, float* parts) {
  Cell* window_cells = (Cell*)shared_memory();
  Cell* plain_cells = window_cells + TILE_CELLS[WINDOW];
  int channel = threadIdx.x / 32 / WAYS;
  Prefetched<WINDOW> next_window;
  Prefetched<PLAIN> next_plain;
  next_window.load(x, blockIdx.x / JOBS);
  next_plain.load(dy, blockIdx.x / JOBS);
  clear(window_cells, TILE_CELLS[WINDOW] + TILE_CELLS[PLAIN]);
  Sums sums = {};
#pragma unroll 1
  for (unsigned tile = blockIdx.x / JOBS; tile < volume(TILES); tile += JOB_BLOCKS) {
    __syncthreads();
    next_window.store(window_cells);
    next_plain.store(plain_cells);
    __syncthreads();
    next_window.load(x, tile + JOB_BLOCKS);
    next_plain.load(dy, tile + JOB_BLOCKS);
#pragma unroll 1
    for (int i = 0; i < STRIP_SETS * OCTET_CELLS; ++i)
      multiply_strips(sums, window_cells + plane_cell<WINDOW>(channel),
                      plain_cells + plane_cell<PLAIN>(channel),
                      {i / OCTET_CELLS * 16, i % OCTET_CELLS});
  }
  // Each row of the strips has a part of its own, so that no two warps write one tap.
#pragma unroll
  for (int i = 0; i < OWN_PAIRS * FOLD; ++i)
    write_taps(parts + (i64)(blockIdx.x / JOBS * FOLD + i % FOLD) * FILTER_ELEMENTS,
               sums[i / FOLD][i % FOLD], own_pair(i / FOLD), i % FOLD);
}

extern "C" __global__ void __launch_bounds__(SUM_THREADS)
    sum_parts(Stored* filter, const float* parts) {
  unsigned number = min(summed_element(), FILTER_ELEMENTS - 1);
  float share = share_of(parts + number, FILTER_ELEMENTS);
  Point tap = point_in(TAPS, take(number, volume(TAPS)));
  store_total(share, filter + filter_offset(number, 0, 0, tap));
}
