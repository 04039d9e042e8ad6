// Tiles for a depthwise layer on tensor cores; see toeplitz.py.
//
// Along a row, a filter is a Toeplitz matrix, whose 8x8 blocks differ only by their diagonal. So a
// tile keeps each channel's rows apart, whatever the tensor's layout, in octets of 8 positions. A
// strip is FOLD rows of the plain tile, and a product takes 16 strips and a pair of window rows.
// Shared memory is counted in cells of 16 bytes, and each cell of an octet has its own product.

typedef Bits<16> Cell;

constexpr int CELL_ITEMS = 16 / ITEM, OCTET_CELLS = 8 / CELL_ITEMS;
constexpr int WARPS = THREADS / 32, JOBS = ceil_div(GROUPS, CHANNELS);
constexpr int STRIP_COUNT = volume(STRIPS), STRIP_SETS = ceil_div(STRIP_COUNT, 16);
// An item is 4 neighbouring positions of this many channels.
constexpr int ITEM_CHANNELS = CHANNELS < CELL_ITEMS ? CHANNELS : CELL_ITEMS;
constexpr int ITEM_GROUPS = CHANNELS / ITEM_CHANNELS;

template <int SIDE>
__device__ __forceinline__ int plane_cell(unsigned channel) {
  return channel * PLANE[SIDE] + channel / CELL_ITEMS * SKEW;
}

// Rows are sorted by their place in a strip, so that those of neighbouring strips are neighbours.
template <int SIDE>
__device__ __forceinline__ int row_cell(int n, int d, unsigned h) {
  return n * PITCH[SIDE][N] + d * PITCH[SIDE][D] + h / FOLD * PITCH[SIDE][H] +
         h % FOLD * PHASE[SIDE];
}

template <int SIDE>
__device__ __forceinline__ int strip_cell(int strip) {
  Point p = point_in(STRIPS, min(strip, STRIP_COUNT - 1));
  return row_cell<SIDE>(p[N], p[D], p[H] * FOLD);
}

// The plain octet that a window octet meets on this diagonal, or -1.
__device__ constexpr int plain_octet(int window_octet, int diagonal) {
  int octet = window_octet + FIRST_OCTET - diagonal;
  return octet >= 0 && octet < ROW_OCTETS[PLAIN] ? octet : -1;
}

// Padding that every tile has is never loaded, and stays as this leaves it.
__device__ __forceinline__ void clear(Cell* cells, int count) {
  for (int i = threadIdx.x; i < count; i += THREADS) cells[i] = {};
}

// COUNT elements of the runs as one run. number(i) counts through all the runs to its i-th.
template <int COUNT, int BYTES, int RUNS, class Number>
__device__ __forceinline__ Run<COUNT> picked(const Bits<BYTES> (&runs)[RUNS], Number number) {
  constexpr int LENGTH = BYTES / ITEM;
  auto word = [&](int e) { return runs[e / LENGTH].word[e % LENGTH * ITEM / 4]; };
  Run<COUNT> run;
#pragma unroll
  for (int i = 0; i < ceil_div(COUNT * ITEM, 4); ++i) {
    int low = number(i * 4 / ITEM), high = number((2 * i + 1) % COUNT);
    int low_half = low % LENGTH % 2, high_half = high % LENGTH % 2;
    bool is_word = ITEM == 4 || (LENGTH > 1 && high == low + 1 && !low_half);
    int halves = 0x5410 + 0x22 * low_half + 0x2200 * high_half;
    run.word[i] = is_word ? word(low) : __byte_perm(word(low), word(high), halves);
  }
  return run;
}

// Its elements are numbered in the tensor's own order, and move to and from there in RUNS runs.
template <int SIDE>
struct Item {
  static constexpr int COUNT = ITEM_GROUPS * volume(ITEMS[SIDE]), TURNS = ceil_div(COUNT, THREADS);
  static constexpr int LENGTH = RUN[SIDE], RUNS = 4 * ITEM_CHANNELS / LENGTH;
  Point in_tile;
  int channel;
  bool real;

  static __device__ constexpr int element_at(int channel, int shift) {
    return PLANAR[SIDE] ? 4 * channel + shift : ITEM_CHANNELS * shift + channel;
  }
  static __device__ constexpr int channel_of(int e) {
    return PLANAR[SIDE] ? e / 4 : e % ITEM_CHANNELS;
  }
  static __device__ constexpr int shift_of(int e) {
    return PLANAR[SIDE] ? e % 4 : e / ITEM_CHANNELS;
  }

  __device__ __forceinline__ Item(int turn) {
    unsigned number = turn * THREADS + threadIdx.x;
    real = (turn + 1) * THREADS <= COUNT || number < COUNT;
    int place = PLANAR[SIDE] ? take(number, volume(ITEMS[SIDE])) : number / ITEM_GROUPS;
    channel = number % ITEM_GROUPS * ITEM_CHANNELS;
    in_tile = point_in(ITEMS[SIDE], place);
    in_tile[W] *= 4;
#pragma unroll
    for (int axis = N; axis < AXES; ++axis) in_tile[axis] += FIRST_MOVED[SIDE][axis];
  }

  // The 4 positions of its c-th channel.
  __device__ __forceinline__ Run<4>& quad(Cell* cells, int c) const {
    cells += plane_cell<SIDE>(channel) + row_cell<SIDE>(in_tile[N], in_tile[D], in_tile[H]);
    return ((Run<4>*)(cells + c * PLANE[SIDE]))[(unsigned)in_tile[W] / 4];
  }

  // Calls visit(run, offset in the tensor, whether it is inside) for each of its runs.
  template <class Visit>
  __device__ __forceinline__ void each_run(unsigned tile, Visit visit) const {
    Point p = point_in(TILES, tile);
    bool inside = real;
#pragma unroll
    for (int axis = N; axis < AXES; ++axis) {
      p[axis] = p[axis] * TILE[axis] + ORIGIN[SIDE][axis] + in_tile[axis];
      if (axis < W && TILES[axis] > 1) inside &= (unsigned)p[axis] < SIZE[SIDE][axis];
    }
    int first = blockIdx.x % JOBS * CHANNELS + channel;
    Offset offset = offset_of<SIDE>(p, first);
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      int c = channel_of(run * LENGTH), shift = shift_of(run * LENGTH);
      visit(run, offset + offset_of<SIDE>({0, 0, 0, shift}, c),
            inside & (GROUPS % CHANNELS == 0 || first + c < GROUPS) &
                ((unsigned)(p[W] + shift) < SIZE[SIDE][W]));
    }
  }
};

// A thread's share of a tile, which is on its way while the block multiplies the tile before.
template <int SIDE>
struct Prefetched {
  typedef Item<SIDE> Own;
  Run<Own::LENGTH> runs[Own::TURNS][Own::RUNS];

  __device__ __forceinline__ void load(const Stored* images, unsigned tile) {
    if (tile >= volume(TILES)) return;
#pragma unroll
    for (int turn = 0; turn < Own::TURNS; ++turn)
      Own(turn).each_run(tile, [&](int run, Offset offset, bool inside) {
        runs[turn][run] = load_run<Own::LENGTH>(images + offset, inside);
      });
  }

  __device__ __forceinline__ void store(Cell* cells) const {
#pragma unroll
    for (int turn = 0; turn < Own::TURNS; ++turn) {
      Own item(turn);
#pragma unroll
      for (int c = 0; c < ITEM_CHANNELS; ++c) {
        Run<4> quad = picked<4>(runs[turn], [&](int shift) { return Own::element_at(c, shift); });
#pragma unroll
        for (int i = 0; i < 4 * (ITEM == 4); ++i) quad.word[i] = round_to_tf32(quad.word[i]);
        if (item.real) item.quad(cells, c) = quad;
      }
    }
  }
};
