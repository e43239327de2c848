# Launch choices: no torch and no CUDA, so they are tested everywhere.
add_library(fuseserve_plans STATIC
  attention/plan.cc convolution/plan.cc norm/plan.cc product/plan.cc product/skinny_plan.cc
  softmax/plan.cc)

add_library(fuseserve_ops SHARED
  autocast.cc
  ops.cc
  schemas.cc
  attention/op.cc
  bias_relu/op.cc
  convolution/op.cc
  gated/op.cc
  linear/autograd.cc
  linear/internal_ops.cc
  linear/op.cc
  norm/op.cc
  resize/op.cc
  rotary/op.cc
  segment_sum/op.cc
  softmax/op.cc
  softplus/op.cc)
target_link_libraries(fuseserve_ops PRIVATE fuseserve::torch)
target_link_options(fuseserve_ops PRIVATE LINKER:--no-undefined)

if(FUSESERVE_WITH_CUDA)
  fuseserve_find_python_package(cutlass_library cutlass_package)

  # Kernels and their launchers: no torch.
  add_library(fuseserve_kernels STATIC
    attention/mma.cu
    attention/summary.cu
    attention/wgmma.cu
    bias_relu/kernel.cu
    common/gpu.cu
    convolution/global_pool.cu
    convolution/group_norm.cu
    convolution/implicit_gemm.cu
    convolution/kernel.cu
    gated/kernel.cu
    norm/kernel.cu
    product/cublaslt.cc
    product/gemv.cu
    product/mma_gemm.cu
    product/skinny_gemm.cu
    product/split.cu
    product/tail.cu
    product/wgmma_gemm.cu
    rotary/kernel.cu
    segment_sum/kernel.cu
    softmax/held.cu
    softmax/narrow.cu
    softmax/two_pass.cu
    softplus/kernel.cu)
  set_target_properties(fuseserve_kernels PROPERTIES UNITY_BUILD OFF)
  # The kernels that use mma.sync get PTX for sm_80 too, and so does the probe that reports it.
  set_source_files_properties(attention/mma.cu common/gpu.cu product/mma_gemm.cu PROPERTIES
    COMPILE_OPTIONS --generate-code=arch=compute_80,code=compute_80)
  target_include_directories(fuseserve_kernels SYSTEM PRIVATE ${cutlass_package}/source/include)
  target_compile_options(fuseserve_kernels PRIVATE
    $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  target_link_libraries(fuseserve_kernels PUBLIC fuseserve_plans CUDA::cudart CUDA::cublasLt)

  target_sources(fuseserve_ops PRIVATE
    attention/cuda.cc attention/own.cc bias_relu/cuda.cc
    convolution/cuda.cc convolution/cuda_reductions.cc convolution/cudnn.cc gated/cuda.cc
    linear/cuda.cc linear/cuda_low_precision.cc linear/cuda_product.cc linear/cuda_split.cc
    norm/cuda.cc rotary/cuda.cc segment_sum/cuda.cc softmax/cuda.cc softplus/cuda.cc)
  target_link_libraries(fuseserve_ops PRIVATE fuseserve_kernels)
endif()
