// The filter gradient on Hopper: mma_filter.cu's product, as a pipeline.
//
// wgmma reads the plain tile from shared memory. Unless PIXEL_CELLS, that is a tile like the
// window. Otherwise a cell holds pixels of one channel, which is how channels first has them, and
// the only way that wgmma takes TF32.

constexpr int STEPS = PIXEL_ROOM / STEP_PIXELS;

// Fills one piece of the plain tile: the first or second half of a step's pixels, in one channel.
__device__ __forceinline__ void store_pixels(Cell* tile, int piece, int channel, Cell cell) {
  if constexpr (ITEM == 2) {
    tile[piece * PLAIN_PITCH + channel] = cell;
  } else {
    // own_pixel() puts a step's even pixels in its first cell, and the odd ones in its second.
#pragma unroll
    for (int odd = 0; odd < 2; ++odd)
      ((Bits<8>*)(tile + (piece / 2 * 2 + odd) * PLAIN_PITCH + channel))[piece % 2] = {
          {round_to_tf32(cell.word[odd]), round_to_tf32(cell.word[2 + odd])}};
  }
}

// A thread keeps to one piece, so that it places its pixels once for all its channels.
__device__ __forceinline__ void load_pixel_cells(Cell* tile, const Stored* images, int channels,
                                                 const Point& start) {
  constexpr int PIECES = 2 * STEPS, LANES = THREADS / PIECES, RUNS = CELL_ITEMS / PIXEL_RUN;
  constexpr int TURNS = ceil_div(SUM_COLUMNS, LANES);
  constexpr int BURST = ceil_div(TURNS, ceil_div(TURNS, ITEM * PIXEL_RUN == 2 ? 4 : 8));
  if (threadIdx.x >= LANES * PIECES) return;
  int piece = PLANAR[PLAIN] ? threadIdx.x % PIECES : threadIdx.x / LANES;
  int lane = PLANAR[PLAIN] ? threadIdx.x / PIECES : threadIdx.x % LANES;
  Offset offsets[RUNS];
  bool inside[RUNS];
#pragma unroll
  for (int r = 0; r < RUNS; ++r) {
    int pixel = piece * CELL_ITEMS + r * PIXEL_RUN;
    Point p = point_in(TILE, min(pixel, PIXELS - 1));
    inside[r] = pixel < PIXELS;
#pragma unroll
    for (int axis = N; axis < AXES; ++axis)
      inside[r] &= (p[axis] += start[axis]) < SIZE[PLAIN][axis];
    offsets[r] = inside[r] ? offset_of<PLAIN>(p, 0) : 0;
  }
  auto offset = [&](int r, i64 channel) { return offsets[r] + channel * CHANNEL_STRIDE[PLAIN]; };
  if constexpr (ITEM == 2 && RUNS == 1) {
#pragma unroll 4
    for (int channel = lane; channel < SUM_COLUMNS; channel += LANES) {
      bool wanted = inside[0] && channel < channels;
      start_copy<true>(tile + piece * PLAIN_PITCH + channel,
                       images + (wanted ? offset(0, channel) : 0), wanted);
    }
  } else {
#pragma unroll 1
    for (int first = lane; first < SUM_COLUMNS; first += BURST * LANES) {
      Run<PIXEL_RUN> runs[BURST][RUNS];
#pragma unroll
      for (int i = 0; i < BURST * RUNS; ++i) {
        int channel = first + i / RUNS * LANES, r = i % RUNS;
        runs[i / RUNS][r] =
            load_run<PIXEL_RUN>(images + offset(r, channel), inside[r] && channel < channels);
      }
#pragma unroll
      for (int i = 0; i < BURST; ++i) {
        Cell cell;
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          int item = word * 4 / ITEM;
          cell.word[word] = runs[i][item / PIXEL_RUN].word[item % PIXEL_RUN * ITEM / 4];
          if constexpr (RUNS == 8) cell.word[word] |= runs[i][item + 1].word[0] << 16;
        }
        if (first + i * LANES < SUM_COLUMNS) store_pixels(tile, piece, first + i * LANES, cell);
      }
    }
  }
}

// A step's fragment of the window, for a lane with these cells and these of a step's pixels.
__device__ __forceinline__ Cell rows_at(const Cell* tile, const int (&cells)[PARTS],
                                        const int (&own)[PARTS], int step) {
  // Where no eight pixels wrap to another row, a step is mostly a constant offset.
  constexpr bool IN_EIGHTS = TILE[W] % 8 == 0;
  int first = step * STEP_PIXELS, start = pixel_cell(first), pixels[PARTS];
  int to_second = ITEM == 2 && first + 8 < PIXELS ? pixel_cell(first + 8) - start : 0;
#pragma unroll
  for (int part = 0; part < PARTS; ++part)
    pixels[part] = IN_EIGHTS ? own[part] + (own[part] >> 3) * (ITEM == 2) * (to_second - 8)
                             : pixel_cell(first + (own[part] & 15));
  return fragment_at(tile + (IN_EIGHTS ? start : 0), cells, pixels);
}

struct FilterBlock {
  const Stored *window, *plain;
  float* parts;

  Pipeline<STAGES> tiles{(u64*)shared_memory()};
  Cell* plain_cells = (Cell*)(shared_memory() + BARRIER_BYTES);
  Cell* window_cells = plain_cells + STAGES * PLAIN_CELLS;

  __device__ __forceinline__ void init() const { tiles.init(THREADS, CONSUMER_THREADS); }

  __device__ __forceinline__ void produce() {
    unsigned split = blockIdx.x;
    int window_chunk = take(split, CHUNKS[WINDOW]), plain_chunk = take(split, CHUNKS[PLAIN]);
    int bundle = take(split, BUNDLES);
#pragma unroll 1
    for (unsigned tile = split; tile < volume(TILES); tile += SPLITS) {
      Corner corner(tile);
      tiles.acquire();
      // The plain tile is more often a copy that needs no register, and goes on behind the other.
      load_plain(plain_cells + tiles.stage * PLAIN_CELLS, bundle, plain_chunk, corner.plain);
      load_tile<WINDOW>(window_cells + tiles.stage * WINDOW_CELLS, window, bundle, window_chunk,
                        corner.window);
      finish_copies();
      fence_async_proxy();
      tiles.commit();
      tiles.advance();
    }
  }

  __device__ __forceinline__ void load_plain(Cell* tile, int bundle, int chunk,
                                             const Point& start) const {
    if constexpr (PIXEL_CELLS) {
      int first = chunk * SUM_COLUMNS;
      load_pixel_cells(tile, plain + offset_of<PLAIN>({}, bundle * BUNDLE_CHANNELS[PLAIN] + first),
                       min(SUM_COLUMNS, BUNDLE_CHANNELS[PLAIN] - first), start);
    } else {
      load_tile<PLAIN>(tile, plain, bundle, chunk, start);
      // The last step runs past the tile, and must add nothing.
      constexpr unsigned PLANES = CELLS[PLAIN];
      for (int i = threadIdx.x; i < CELLS[PLAIN] * (PIXEL_ROOM - PIXELS); i += THREADS)
        tile[i % PLANES * PLANE[PLAIN] + PIXELS + i / PLANES] = {};
    }
  }

  template <int BLOCKS>
  __device__ __forceinline__ void consume(int consumer) {
    int rows[BLOCKS][PARTS];
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m)
#pragma unroll
      for (int part = 0; part < PARTS; ++part)
        rows[m][part] = slot_cell(own_cell(first_row_of(consumer, m), part));
    Sums sums[BLOCKS] = {};
#pragma unroll 1
    for (unsigned tile = blockIdx.x / JOBS; tile < volume(TILES); tile += SPLITS)
      multiply_tile(sums, rows);
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m) write_part(sums[m], first_row_of(consumer, m));
  }

  template <int BLOCKS>
  __device__ __forceinline__ void multiply_tile(Sums (&sums)[BLOCKS],
                                                const int (&rows)[BLOCKS][PARTS]) {
    const Cell* tile = window_cells + tiles.stage * WINDOW_CELLS;
    constexpr int TO_TERMS = PIXEL_CELLS ? PLAIN_PITCH : 8;
    u64 first = descriptor(plain_cells + tiles.stage * PLAIN_CELLS, TO_TERMS,
                           PIXEL_CELLS ? 8 : PLANE[PLAIN]);
    // Pinned, or every step's addresses would be computed ahead and take the sums' registers.
    int own[PARTS];
#pragma unroll
    for (int part = 0; part < PARTS; ++part) pin(own[part] = own_pixel(part));
    tiles.wait();
    multiply_steps<!PIXEL_CELLS, STEPS>(
        sums, [&](int step, int m) { return rows_at(tile, rows[m], own, step); },
        [&](int step) { return first + 2 * step * TO_TERMS; }, [](int) {});
    tiles.release();
    tiles.advance();
  }

  __device__ __forceinline__ void write_part(const Sums& sums, int first_row) const {
    float* own = parts + (i64)blockIdx.x * ROWS * SUM_COLUMNS;
#pragma unroll
    for (int i = 0; i < 4 * COLUMN_TILES; ++i) {
      int row = first_row + i / 2 % 2 * 8 + threadIdx.x % 32 / 4;
      int column = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (row < ROWS && column < SUM_COLUMNS) own[column * ROWS + row] = sums[0][i / 4][i % 4];
    }
  }
};

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    multiply(const Stored* x, const Stored* dy, float* parts) {
  FilterBlock block{REVERSED ? dy : x, REVERSED ? x : dy, parts};
  run_block(block);
}
