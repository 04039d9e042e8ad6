// What follows a sum; see epilogue.py. As in PyTorch, a NaN stays a NaN.

enum Activation { NONE, RELU, RELU6, SIGMOID, TANH };

__device__ __forceinline__ float activate(float value, int activation) {
  switch (activation) {
    case RELU: return value < 0 ? 0 : value;
    case RELU6: return value < 0 ? 0 : value > 6 ? 6 : value;
    case SIGMOID: return 1 / (1 + expf(-value));
    case TANH: return tanhf(value);
    default: return value;
  }
}
