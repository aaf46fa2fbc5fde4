// Stands in for the libcuda.so.1 of a driver from before CUDA 12.
int cuInit(unsigned flags) { return (void)flags, 0; }

int cuDriverGetVersion(int* version) {
  *version = 11040;
  return 0;
}
