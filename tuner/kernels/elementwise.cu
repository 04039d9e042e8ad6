// A bias and an activation over a whole tensor, in vectors. The output may be the input.
//
// A block covers STEPS x THREADS vectors of flat memory. A channel lasts CHANNEL_STRIDE elements,
// so a vector may span any number of channels; the two common cases need one load of the bias.

__device__ __forceinline__ float bias_of(const Stored* bias, unsigned channel) {
  return BIAS ? element(load_run<1>(bias + channel, true), 0) : 0;
}

__device__ __forceinline__ void load_biases(float (&biases)[VECTOR], const Stored* bias,
                                            Position first) {
  unsigned channel = first / CHANNEL_STRIDE % CHANNELS;
  if constexpr (CHANNEL_STRIDE == 1) {
    constexpr int RUN = CHANNELS % VECTOR ? CHANNELS & -CHANNELS : VECTOR;
#pragma unroll
    for (int i = 0; i < VECTOR; i += RUN) {
      auto run = load_run<RUN>(bias + channel, BIAS);
#pragma unroll
      for (int e = 0; e < RUN; ++e) biases[i + e] = element(run, e);
      channel = channel + RUN == CHANNELS ? 0 : channel + RUN;
    }
  } else if constexpr (CHANNEL_STRIDE >= VECTOR) {
    float own = bias_of(bias, channel);
    float next = CHANNEL_STRIDE % VECTOR ? bias_of(bias, (channel + 1) % CHANNELS) : own;
    Position left = CHANNEL_STRIDE - first % CHANNEL_STRIDE;
#pragma unroll
    for (unsigned e = 0; e < VECTOR; ++e) biases[e] = e < left ? own : next;
  } else {
    unsigned within = first % CHANNEL_STRIDE;
#pragma unroll
    for (unsigned e = 0; e < VECTOR; ++e)
      biases[e] = bias_of(bias, (channel + (within + e) / CHANNEL_STRIDE) % CHANNELS);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    elementwise(const Stored* x, const Stored* bias, Stored* y) {
  // Last to first: the end of a tensor that was just written is still in L2.
  Position base = (Position)(gridDim.x - 1 - blockIdx.x) * (STEPS * THREADS) + threadIdx.x;
  Run<VECTOR> runs[STEPS];
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    Position vector = base + step * THREADS;
    if ((i64)vector < VECTORS) runs[step] = read_run<VECTOR>(x + vector * VECTOR);
  }
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    Position vector = base + step * THREADS;
    if ((i64)vector >= VECTORS) break;
    float values[VECTOR];
    load_biases(values, bias, vector * VECTOR);
#pragma unroll
    for (int e = 0; e < VECTOR; ++e)
      values[e] = activate(element(runs[step], e) + values[e], ACTIVATION);
    store_run<VECTOR>(y + vector * VECTOR, narrow_run(values));
  }
  if (blockIdx.x == 0 && (int)threadIdx.x < TAIL) {
    Position at = VECTORS * VECTOR + threadIdx.x;
    float sum = widen(x[at]) + bias_of(bias, at / CHANNEL_STRIDE % CHANNELS);
    y[at] = narrow(activate(sum, ACTIVATION));
  }
}
