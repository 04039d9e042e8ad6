// The last resort: any geometry, in either layout, deterministic and with no workspace.
// It is simple and slow, and answers the problems that cuDNN has no algorithm for.

constexpr int THREADS = 256;

// Element strides of the two tensors read and the one written. Mirrors cuda/direct.py.
struct Strides {
  i64 first[5], second[5], out[5];
};

struct Index {
  i64 at[5];
  __device__ i64 offset(const i64* strides) const {
    i64 total = 0;
    for (int axis = 0; axis < 5; ++axis) total += at[axis] * strides[axis];
    return total;
  }
};

__device__ inline Index unflatten(i64 flat, i64 n, i64 c, const i64* image) {
  i64 sizes[5] = {n, c, image[0], image[1], image[2]};
  Index index;
  for (int axis = 4; axis >= 0; --axis) {
    index.at[axis] = flat % sizes[axis];
    flat /= sizes[axis];
  }
  return index;
}

// Sets the input position that an output position meets at a tap; false if it is padding.
__device__ inline bool meet(const Shape& s, const Index& y, const Index& w, Index& x) {
  bool inside = true;
  for (int axis = 0; axis < 3; ++axis) {
    i64 at = y.at[2 + axis] * s.stride[axis] + w.at[2 + axis] * s.dilation[axis] - s.pad[axis];
    inside &= at >= 0 && at < s.x[2 + axis];
    x.at[2 + axis] = at;
  }
  return inside;
}

extern "C" __global__ void forward(Shape s, Strides strides, const Stored* x, const Stored* w,
                                   Stored* y, i64 count) {
  i64 taps = s.w[2] * s.w[3] * s.w[4];
  for (i64 i = thread_index(); i < count; i += thread_count()) {
    Index out = unflatten(i, s.y[0], s.y[1], s.y + 2);
    Index in = {{out.at[0], out.at[1] / (s.w[0] / s.groups) * s.w[1]}};
    Real sum = 0;
    for (i64 t = 0; t < taps; ++t) {
      Index tap = unflatten(t, 1, 1, s.w + 2);
      tap.at[0] = out.at[1];
      if (!meet(s, out, tap, in)) continue;
      const Stored *a = x + in.offset(strides.first), *b = w + tap.offset(strides.second);
      for (i64 c = 0; c < s.w[1]; ++c)
        sum += widen(a[c * strides.first[1]]) * widen(b[c * strides.second[1]]);
    }
    y[out.offset(strides.out)] = narrow(sum);
  }
}

extern "C" __global__ void backward_data(Shape s, Strides strides, const Stored* dy,
                                         const Stored* w, Stored* dx, i64 count) {
  i64 taps = s.w[2] * s.w[3] * s.w[4], outputs = s.w[0] / s.groups;
  for (i64 i = thread_index(); i < count; i += thread_count()) {
    Index out = unflatten(i, s.x[0], s.x[1], s.x + 2);
    Index in = {{out.at[0], out.at[1] / s.w[1] * outputs}};
    Real sum = 0;
    for (i64 t = 0; t < taps; ++t) {
      Index tap = unflatten(t, 1, 1, s.w + 2);
      tap.at[0] = in.at[1];
      tap.at[1] = out.at[1] % s.w[1];
      bool inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        i64 reach = out.at[2 + axis] + s.pad[axis] - tap.at[2 + axis] * s.dilation[axis];
        in.at[2 + axis] = reach / s.stride[axis];
        inside &= reach >= 0 && reach % s.stride[axis] == 0 && in.at[2 + axis] < s.y[2 + axis];
      }
      if (!inside) continue;
      const Stored *a = dy + in.offset(strides.first), *b = w + tap.offset(strides.second);
      for (i64 k = 0; k < outputs; ++k)
        sum += widen(a[k * strides.first[1]]) * widen(b[k * strides.second[0]]);
    }
    dx[out.offset(strides.out)] = narrow(sum);
  }
}

// One block for each output.
extern "C" __global__ void backward_filter(Shape s, Strides strides, const Stored* x,
                                           const Stored* dy, Stored* dw, i64 count) {
  __shared__ Real sums[THREADS];
  i64 positions = s.y[0] * s.y[2] * s.y[3] * s.y[4];
  for (i64 i = blockIdx.x; i < count; i += gridDim.x) {
    Index tap = unflatten(i, s.w[0], s.w[1], s.w + 2);
    Real sum = 0;
    for (i64 p = threadIdx.x; p < positions; p += THREADS) {
      Index out = unflatten(p, s.y[0], 1, s.y + 2);
      out.at[1] = tap.at[0];
      Index in = {{out.at[0], tap.at[0] / (s.w[0] / s.groups) * s.w[1] + tap.at[1]}};
      if (meet(s, out, tap, in))
        sum += widen(x[in.offset(strides.first)]) * widen(dy[out.offset(strides.second)]);
    }
    sums[threadIdx.x] = sum;
    for (int half = THREADS / 2; half; half /= 2) {
      __syncthreads();
      if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) dw[tap.offset(strides.out)] = narrow(sums[0]);
  }
}
