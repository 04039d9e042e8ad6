// The forward pass and data gradient: rows of the window, times the filter's Toeplitz blocks.

// The table has a row of words for each row of the filter, between rows of zeros. In 16 bits a word
// holds two neighbouring taps, so that any lane's share of any block is one of them.
constexpr int TABLE_ROWS = 2 * PAIRS + FOLD - 1, TABLE_PITCH = 8 * DIAGONALS + 5 + OCTET_CELLS;
constexpr int TABLE_WORDS = TAPS[D] * TABLE_ROWS * TABLE_PITCH;
constexpr int TABLE_CELLS = ceil_div(CHANNELS * TABLE_WORDS, 4);

typedef float Sums[FOLD][ROW_OCTETS[PLAIN]][4];

// The table must be clear. A 16-bit tap is one word's low half, and the previous word's high half.
__device__ __forceinline__ void fill_table(unsigned* table, const Stored* filter) {
  constexpr int COUNT = CHANNELS * volume(TAPS);
#pragma unroll
  for (int first = 0; first < COUNT; first += THREADS) {
    unsigned channel = first + threadIdx.x;
    if (first + THREADS > COUNT && channel >= COUNT) break;
    Point tap = point_in(TAPS, take(channel, volume(TAPS)));
    int in_layer = blockIdx.x % JOBS * CHANNELS + channel;
    Run<1> weight = load_run<1>(filter + filter_offset(in_layer, 0, 0, tap), in_layer < GROUPS);
#pragma unroll
    for (int axis = D; axis < AXES * REVERSED; ++axis) tap[axis] = TAPS[axis] - 1 - tap[axis];
    int row = (channel * TAPS[D] + tap[D]) * TABLE_ROWS + tap[H] + FOLD - 1;
    unsigned* word = table + row * TABLE_PITCH + tap[W] + LEAD + 7;
    if constexpr (ITEM == 4) *word = round_to_tf32(weight.word[0]);
    else ((Stored*)word)[0] = ((Stored*)word)[-1] = weight.word[0];
  }
}

// `rows` and `taps` are this lane's, for one depth of the filter and one cell of each octet.
__device__ __forceinline__ void multiply_pairs(Sums& sums, const Cell* rows, const unsigned* taps) {
#pragma unroll
  for (int pair = 0; pair < PAIRS; ++pair) {
    unsigned blocks[FOLD + 1][DIAGONALS];
#pragma unroll
    for (int i = 0; i < (FOLD + 1) * DIAGONALS; ++i)
      blocks[i / DIAGONALS][i % DIAGONALS] =
          taps[(2 * pair + i / DIAGONALS) * TABLE_PITCH + i % DIAGONALS * 8];
#pragma unroll
    for (int octet = 0; octet < ROW_OCTETS[WINDOW]; ++octet) {
      Cell fragment =
          load_matrices<false>(rows + row_cell<WINDOW>(0, 0, 2 * pair) + octet * OCTET_CELLS);
#pragma unroll
      for (int i = 0; i < FOLD * DIAGONALS; ++i) {
        int fold = i % FOLD, diagonal = i / FOLD, out = plain_octet(octet, diagonal);
        if (out >= 0 && 2 * pair - fold < TAPS[H])
          multiply_add(sums[fold][out], fragment, blocks[FOLD - 1 - fold][diagonal],
                       blocks[FOLD - fold][diagonal]);
      }
    }
  }
}

__device__ __forceinline__ void stage(Cell* plane, const Sums& sums, int first_strip, float bias) {
  auto finished = [&](float sum) { return activate(BIAS ? sum + bias : sum, ACTIVATION); };
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    int strip = first_strip + 8 * half + threadIdx.x % 32 / 4;
    if (STRIP_COUNT % 16 && strip >= STRIP_COUNT) continue;
    Cell* row = plane + strip_cell<PLAIN>(strip);
#pragma unroll
    for (int i = 0; i < FOLD * ROW_OCTETS[PLAIN]; ++i) {
      int fold = i % FOLD, octet = i / FOLD;
      const float* pair = sums[fold][octet] + 2 * half;
      ((Run<2>*)(row + fold * PHASE[PLAIN] + octet * OCTET_CELLS))[threadIdx.x % 4] =
          narrow_run<2>({finished(pair[0]), finished(pair[1])});
    }
  }
}

__device__ __forceinline__ void write_out(Stored* plain, Cell* cells, unsigned tile) {
  typedef Item<PLAIN> Own;
#pragma unroll
  for (int turn = 0; turn < Own::TURNS; ++turn) {
    Own item(turn);
    if (!item.real) break;
    Run<4> quads[ITEM_CHANNELS];
#pragma unroll
    for (int c = 0; c < ITEM_CHANNELS; ++c) quads[c] = item.quad(cells, c);
    item.each_run(tile, [&](int run, Offset offset, bool inside) {
      auto staged = [&](int i) {
        int e = run * Own::LENGTH + i;
        return 4 * Own::channel_of(e) + Own::shift_of(e);
      };
      if (inside) store_run<Own::LENGTH>(plain + offset, picked<Own::LENGTH>(quads, staged));
    });
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    multiply(const Stored* window, const Stored* filter, Stored* plain, const Stored* bias) {
  Cell* plain_cells = (Cell*)shared_memory();
  Cell* window_cells = plain_cells + TILE_CELLS[PLAIN];
  unsigned* table = (unsigned*)(window_cells + TILE_CELLS[WINDOW]);
  // In the loop, a bias would be loaded only after the next tile.
  float* biases = (float*)(table + 4 * TABLE_CELLS);
  int lane = threadIdx.x % 32, in_layer = blockIdx.x % JOBS * CHANNELS + threadIdx.x;
  Prefetched<WINDOW> next;
  next.load(window, blockIdx.x / JOBS);
  clear(window_cells, TILE_CELLS[WINDOW] + TABLE_CELLS);
  __syncthreads();
  fill_table(table, filter);
  if (threadIdx.x < CHANNELS) biases[threadIdx.x] = bias_at(bias, in_layer, in_layer < GROUPS);
#pragma unroll 1
  for (unsigned tile = blockIdx.x / JOBS; tile < volume(TILES); tile += JOB_BLOCKS) {
    next.store(window_cells);
    __syncthreads();
    next.load(window, tile + JOB_BLOCKS);
#pragma unroll 1
    for (unsigned work = threadIdx.x / 32; work < CHANNELS * STRIP_SETS; work += WARPS) {
      int channel = work / STRIP_SETS, first_strip = work % STRIP_SETS * 16;
      const Cell* rows = window_cells + plane_cell<WINDOW>(channel) +
                         strip_cell<WINDOW>(first_strip + lane % 16) +
                         row_cell<WINDOW>(0, 0, lane / 16);
      const unsigned* taps = table + channel * TABLE_WORDS + lane % 4 * (4 / ITEM) - lane / 4 + 7;
      Sums sums = {};
#pragma unroll 1
      for (unsigned i = 0; i < TAPS[D] * OCTET_CELLS; ++i) {
        int d = i / OCTET_CELLS, cell = i % OCTET_CELLS;
        multiply_pairs(sums, rows + d * PITCH[WINDOW][D] + cell,
                       taps + d * TABLE_ROWS * TABLE_PITCH + cell * CELL_ITEMS);
      }
      stage(plain_cells + plane_cell<PLAIN>(channel), sums, first_strip, biases[channel]);
    }
    __syncthreads();
    write_out(plain, plain_cells, tile);
  }
}
