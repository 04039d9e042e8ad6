// A block whose first PRODUCERS warpgroups move tiles, while its CONSUMERS multiply; see wgmma.py.
//
// The product has ROW_BLOCKS blocks of 64 rows, which are dealt to the consumers in turn. Rows
// come from the window tile through registers, so any stride or tap is only a lane's address.

constexpr int BLOCK_THREADS = 128 * (PRODUCERS + CONSUMERS);
constexpr int CONSUMER_THREADS = 128 * CONSUMERS;
constexpr int MOST_BLOCKS = ceil_div(ROW_BLOCKS, CONSUMERS), FEWEST_BLOCKS = ROW_BLOCKS / CONSUMERS;
constexpr int WINDOW_CELLS = CELLS[WINDOW] * PLANE[WINDOW];

// One thread's place in a ring of buffers. A producer acquires, fills and commits each in turn,
// and a consumer waits for it and releases it. Every thread that touches a buffer arrives for
// itself, since racecheck reports races where one lane arrives for its warp.
template <int STAGES>
struct Pipeline {
  static constexpr int BARRIERS = 2 * STAGES;
  u64* barriers;
  int stage = 0, parity = 0;

  __device__ __forceinline__ void init(int commits, int releases) const {
    for (int i = 0; i < BARRIERS; ++i) init_barrier(barriers + i, i < STAGES ? commits : releases);
  }

  __device__ __forceinline__ u64* filled() const { return barriers + stage; }
  __device__ __forceinline__ u64* emptied() const { return barriers + STAGES + stage; }
  __device__ __forceinline__ void acquire() const { wait_for_phase(emptied(), parity ^ 1); }
  __device__ __forceinline__ void wait() const { wait_for_phase(filled(), parity); }
  __device__ __forceinline__ void commit() const { arrive(filled()); }
  __device__ __forceinline__ void release() const { arrive(emptied()); }

  __device__ __forceinline__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// Of a matrix that is not swizzled. Its pieces are 8 cells in a row, and the distances count cells:
// to the piece with a step's other terms, and to the one with the next 8 columns.
__device__ __forceinline__ u64 descriptor(const Cell* first, int to_terms, int to_columns) {
  return (u64)to_columns << 32 | (to_terms << 16 | shared_address(first) >> 4 & 0x3fff);
}

// Where this warp's 16 rows of the consumer's m-th block begin.
__device__ __forceinline__ int first_row_of(int consumer, int m) {
  return (m * CONSUMERS + consumer) * 64 + threadIdx.x / 32 % 4 * 16;
}

template <int BLOCKS>
__device__ __forceinline__ void pin_all(float (&sums)[BLOCKS][ROW_TILES][COLUMN_TILES][4]) {
#pragma unroll
  for (int i = 0; i < BLOCKS * COLUMN_TILES * 4; ++i)
    pin(sums[i / 4 / COLUMN_TILES][0][i / 4 % COLUMN_TILES][i % 4]);
}

// rows(step, m) loads a fragment, columns(step) gives a descriptor, and ended(step) is called
// when that step has read them. Rows load while the step before runs or, if PREFETCH, the two
// before. With more steps than one left pending, ptxas often runs them one by one.
template <bool TRANSPOSED, int STEPS, int BLOCKS, class Rows, class Columns, class Ended>
__device__ __forceinline__ void multiply_steps(float (&sums)[BLOCKS][ROW_TILES][COLUMN_TILES][4],
                                               Rows rows, Columns columns, Ended ended) {
  Cell fragments[STEPS][BLOCKS];
  pin_all(sums);
#pragma unroll
  for (int step = -PREFETCH; step < STEPS; ++step) {
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m)
      if (step + PREFETCH < STEPS) fragments[step + PREFETCH][m] = rows(step + PREFETCH, m);
    if (step < 0) continue;
    u64 matrix = columns(step);
    begin_products();
#pragma unroll
    for (int m = 0; m < BLOCKS; ++m)
      start_product<TRANSPOSED>(sums[m][0], fragments[step][m], matrix);
    commit_products();
    finish_products<1>();
    if (step) ended(step - 1);
  }
  finish_products<0>();
  pin_all(sums);
  ended(STEPS - 1);
}

// `Block` has init(), produce() and consume<BLOCKS>(consumer).
template <class Block>
__device__ __forceinline__ void run_block(Block& block) {
  if (threadIdx.x == 0) {
    block.init();
    fence_async_proxy();
  }
  __syncthreads();
  int consumer = warpgroup() - PRODUCERS;
  if (consumer < 0) {
    change_registers<LAUNCH_REGISTERS, PRODUCER_REGISTERS>();
    block.produce();
  } else {
    change_registers<LAUNCH_REGISTERS, CONSUMER_REGISTERS>();
    if (consumer < ROW_BLOCKS % CONSUMERS) block.template consume<MOST_BLOCKS>(consumer);
    else block.template consume<FEWEST_BLOCKS>(consumer);
  }
}
