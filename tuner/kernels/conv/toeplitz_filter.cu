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

// Ones where this lane's two strips exist. The others were loaded as copies of the last.
__device__ __forceinline__ unsigned strips_mask(int first_strip) {
  int strip = first_strip + threadIdx.x % 4 * 2;
  return STRIP_COUNT % 16 == 0 || strip + 1 < STRIP_COUNT ? ~0u : strip < STRIP_COUNT ? 0xffff : 0;
}

__device__ __forceinline__ void multiply_strips(Sums& sums, const Cell* window_plane,
                                                const Cell* plain_plane, int first_strip) {
  int lane = threadIdx.x % 32, strip = first_strip + lane % 8 + lane / 16 * 8, row = lane / 8 % 2;
  const Cell* window_rows = window_plane + strip_cell<WINDOW>(strip) + row_cell<WINDOW>(0, 0, row);
  const Cell* plain_rows = plain_plane + strip_cell<PLAIN>(strip) + row % FOLD * PHASE[PLAIN];
  Cell columns[ROW_CELLS[PLAIN]];
#pragma unroll
  for (int cell = 0; cell < ROW_CELLS[PLAIN]; ++cell) {
    columns[cell] = load_matrices<true>(plain_rows + cell);
#pragma unroll
    for (int i = 0; i < 4; ++i) columns[cell].word[i] &= strips_mask(first_strip + i / 2 * 8);
  }
#pragma unroll
  for (int own = 0; own < OWN_PAIRS; ++own) {
    unsigned pair = ALL_PAIRS % WAYS ? min(own_pair(own), ALL_PAIRS - 1u) : own_pair(own);
    const Cell* rows = window_rows + row_cell<WINDOW>(0, pair / PAIRS, pair % PAIRS * 2);
#pragma unroll
    for (int cell = 0; cell < ROW_CELLS[WINDOW]; ++cell) {
      Cell fragment = load_matrices<true>(rows + cell);
#pragma unroll
      for (int i = 0; i < FOLD * DIAGONALS; ++i) {
        int fold = i % FOLD, diagonal = i / FOLD, met = plain_cell(cell, diagonal);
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
    for (int strip = 0; strip < STRIP_COUNT; strip += 16)
      multiply_strips(sums, window_cells + plane_cell<WINDOW>(channel),
                      plain_cells + plane_cell<PLAIN>(channel), strip);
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
