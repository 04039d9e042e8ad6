// The forward pass and data gradient on Hopper: mma_images.cu's product, as a pipeline.
//
// A block stays for many tiles. THREADS producers load windows and write finished tiles out, in
// the tensor's own layout. The producers' last warp copies the filter, BATCH steps at a time; if
// the block KEEPS_FILTER, it all fits and is copied once.

constexpr int JOBS = BUNDLES * OUT_BLOCKS, WORK = JOBS * volume(TILES);
constexpr int STEP_CELLS = 2 * 8 * COLUMN_TILES, BATCHES = ceil_div(STEPS, BATCH);

// For each job, chunk and slot, a cell for every column.
extern "C" __global__ void __launch_bounds__(PACK_THREADS)
    pack_filter(const Stored* filter, unsigned* packed) {
  unsigned target = blockIdx.x * PACK_THREADS + threadIdx.x, number = target;
  int word = take(number, 4);
  Column column(take(number, 8 * COLUMN_TILES));
  int slot = take(number, 2 * STEPS), chunk = take(number, CHUNKS[WINDOW]);
  int out_block = take(number, OUT_BLOCKS), bundle = number;
  if (bundle >= BUNDLES) return;
  auto weight = [&](int item) {
    return weight_of(filter, bundle, out_block, chunk, slot, item, column);
  };
  if constexpr (ITEM == 4) packed[target] = round_to_tf32(weight(word));
  else packed[target] = weight(2 * word) | weight(2 * word + 1) << 16;
}

// One tile of one job. Neighbouring blocks take one tile's jobs, and share its window through L2.
struct Work {
  int job, bundle, channel, channels_left;
  Corner corner;
  __device__ __forceinline__ Work(unsigned number) : job(number % JOBS), corner(number / JOBS) {
    int first = job % OUT_BLOCKS * OUTS;
    bundle = job / OUT_BLOCKS;
    channel = bundle * BUNDLE_CHANNELS[PLAIN] + first;
    channels_left = BUNDLE_CHANNELS[PLAIN] - first;
  }
};

// What stage() does in far fewer stores, where 8 pixels or 8 channels make a cell.
__device__ __forceinline__ void stage_cells(Stored* staged, const Sums& sums, int first_row) {
  int lane = threadIdx.x % 32, first_pixel = first_row + lane / 8 % 2 * 8;
#pragma unroll
  for (int n = 0; n < COLUMN_TILES; n += 2) {
    Cell fragments;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = sums[0][n + i / 2] + i % 2 * 2;
      fragments.word[i] = narrow_pair(pair[0], pair[1]);
    }
    int pixel = first_pixel + (PLANAR[PLAIN] ? 0 : lane % 8);
    int channel = 8 * n + lane / 16 * 8 + (PLANAR[PLAIN] ? lane % 8 : 0);
    // Every lane must name a cell, so each has a spare one before the tile.
    bool real = (PIXELS == PIXEL_ROOM || pixel < PIXELS) &&
                (OUTS == 8 * COLUMN_TILES || channel < OUTS);
    int spare = -CELL_ITEMS * (BLOCK_THREADS - (int)threadIdx.x);
    int place = pixel * STAGE_PITCH[W] + channel * STAGE_CHANNEL_PITCH;
    store_matrices<PLANAR[PLAIN]>(staged + (real ? place : spare), fragments);
  }
}

struct ImagesBlock {
  const Stored* window;
  Stored* plain;
  const Cell* packed;
  const Stored* bias;

  Pipeline<FILTER_STAGES> filters{(u64*)shared_memory()};
  Pipeline<STAGES> windows{filters.barriers + filters.BARRIERS};
  Pipeline<1> outputs{windows.barriers + windows.BARRIERS};
  Cell* filter_cells = (Cell*)(shared_memory() + BARRIER_BYTES);
  Cell* window_cells = filter_cells + FILTER_STAGES * BATCH * STEP_CELLS;
  Stored* staged = (Stored*)(window_cells + STAGES * WINDOW_CELLS + SPARE_CELLS);

  __device__ __forceinline__ void init() const {
    filters.init(1, CONSUMER_THREADS / 32);
    windows.init(THREADS, CONSUMER_THREADS);
    outputs.init(CONSUMER_THREADS, THREADS);
  }

  __device__ __forceinline__ void produce() {
    if (threadIdx.x < THREADS) move_tiles();
    else if (threadIdx.x == THREADS) copy_filters();
  }

  __device__ __forceinline__ void copy_filters() {
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < (KEEPS_FILTER ? GRID : WORK); number += GRID) {
      const Cell* from = packed + number % JOBS * (CHUNKS[WINDOW] * STEPS * STEP_CELLS);
#pragma unroll 1
      for (int batch = 0; batch < CHUNKS[WINDOW] * BATCHES; ++batch) {
        int cells = min(BATCH, STEPS - batch % BATCHES * BATCH) * STEP_CELLS;
        filters.acquire();
        start_bulk_copy(filter_cells + filters.stage * BATCH * STEP_CELLS, from, 16 * cells,
                        filters.filled());
        filters.advance();
        from += cells;
      }
    }
  }

  // A tile is written out once the consumers have as much of the next as the ring holds.
  __device__ __forceinline__ void move_tiles() {
    constexpr int AHEAD = STAGES < CHUNKS[WINDOW] ? STAGES : CHUNKS[WINDOW];
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < WORK + GRID; number += GRID) {
#pragma unroll 1
      for (int chunk = 0; chunk < CHUNKS[WINDOW]; ++chunk) {
        if (number < WORK) load_window(Work(number), chunk);
        if (chunk == AHEAD - 1 && number >= GRID) write_tile(Work(number - GRID));
      }
    }
  }

  __device__ __forceinline__ void load_window(const Work& work, int chunk) {
    windows.acquire();
    load_tile<WINDOW>(window_cells + windows.stage * WINDOW_CELLS, window, work.bundle, chunk,
                      work.corner.window);
    finish_copies();
    windows.commit();
    windows.advance();
  }

  __device__ __forceinline__ void write_tile(const Work& work) {
    outputs.wait();
    write_out(plain + offset_of<PLAIN>(work.corner.plain, work.channel), staged, work.corner.plain,
              work.channels_left);
    outputs.release();
    outputs.advance();
  }

  template <int BLOCKS>
  __device__ __forceinline__ void consume(int consumer) {
    int rows[BLOCKS];
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m)
      rows[m] = pixel_cell(first_row_of(consumer, m) + threadIdx.x % 16);
#pragma unroll 1
    for (unsigned number = blockIdx.x; number < WORK; number += GRID) {
      Sums sums[BLOCKS] = {};
#pragma unroll 1
      for (int chunk = 0; chunk < CHUNKS[WINDOW]; ++chunk) multiply_chunk(sums, rows);
      // A kept filter stays in its first phase.
      if (KEEPS_FILTER) filters.parity = 0;
      stage_tile(sums, Work(number), consumer);
    }
  }

  template <int BLOCKS>
  __device__ __forceinline__ void multiply_chunk(Sums (&sums)[BLOCKS], const int (&rows)[BLOCKS]) {
    // Half the lanes name a step's second slot. It is mostly as far from the first as in step 0,
    // and then a row's address is one register and a constant.
    int second = threadIdx.x / 16 % 2, usual = slot_cell(1) - slot_cell(0);
    const Cell* tile = window_cells + windows.stage * WINDOW_CELLS + second * usual;
    const char* starts[BLOCKS];
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m) starts[m] = (const char*)(tile + rows[m]);
    auto load_rows = [&](int step, int m) {
      int first = slot_cell(2 * step), further = slot_cell(2 * step + 1) - first - usual;
      return load_matrices<false>(starts[m] + 16 * second * further + 16 * first);
    };
    auto unreleased = filters;
    u64 batch = 0;
    auto columns = [&](int step) {
      if (step % BATCH == 0) {
        filters.wait();
        batch = descriptor(filter_cells + filters.stage * BATCH * STEP_CELLS, STEP_CELLS / 2, 8);
        filters.advance();
      }
      return batch + step % BATCH * STEP_CELLS;
    };
    auto ended = [&](int step) {
      if (KEEPS_FILTER || (step + 1 < STEPS && (step + 1) % BATCH)) return;
      // Only the warp's products have read the batch, so one lane arrives for it.
      __syncwarp();
      if (threadIdx.x % 32 == 0) unreleased.release();
      unreleased.advance();
    };
    windows.wait();
    multiply_steps<false, STEPS>(sums, load_rows, columns, ended);
    windows.release();
    windows.advance();
  }

  template <int BLOCKS>
  __device__ __forceinline__ void stage_tile(Sums (&sums)[BLOCKS], const Work& work, int consumer) {
    constexpr bool AS_CELLS = ITEM == 2 && volume(FOLD) == 1 && (PLANAR[PLAIN] || OUTS % 8 == 0);
    outputs.acquire();
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m) {
      if constexpr (BIAS || ACTIVATION != NONE)
        finish(sums[m], bias + work.channel, 0, work.channels_left);
      // Pinned, or the addresses would be computed once for all tiles and take the rows' registers.
      int first_row = first_row_of(consumer, m);
      pin(first_row);
      if constexpr (AS_CELLS) stage_cells(staged, sums[m], first_row);
      else stage(staged, sums[m], first_row, 0);
    }
    outputs.commit();
    outputs.advance();
  }
};

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    multiply(const Stored* window, Stored* plain, const Cell* packed, const Stored* bias) {
  ImagesBlock block{window, plain, packed, bias};
  run_block(block);
}
